"""The host's additions to a request: hidden instructions, and retrieved context.

A draft carries them beside the client's history, which is what is stored and shown. They become
messages only in the copy that goes upstream.
"""

import re
from itertools import takewhile

from deepseek_asgi.errors import GatewayError, Restated, unsupported
from deepseek_asgi.formats.base import Context
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.trail import HOOK, SUMMARY

# With these, DeepSeek, vLLM or llama.cpp sends the prompt back, or renders it as the client likes.
_REVEALING_FIELDS = (
    "echo",
    "prompt_logprobs",
    "return_token_ids",
    "return_prompt_text",
    "verbose",
    "chat_template",
)
# A message that has this many of an addition's letters in a row is taken to quote it.
_QUOTE_LENGTH = 24
_CONTEXT_TAG = "<context>\n"
_NOT_LETTERS = re.compile(r"\\[nrt]|\W")


def with_context(draft: Draft, text: str) -> Draft:
    """Add context at the end of a recalled history, where it shifts nothing that came before."""
    if not text:
        return draft
    position = 0
    if draft.format.history_field:
        has_new_question = draft.last_user_position >= draft.recalled_count
        if draft.contexts and draft.contexts[-1].text == text and not has_new_question:
            # Each step of a stored tool loop would add it again.
            return draft
        # What the model is to go on with, such as a prefix, stays last.
        closing_items = takewhile(
            draft.dialect.is_by_model, reversed(draft.history[draft.recalled_count :])
        )
        position = len(draft.history) - len(list(closing_items))
    return draft.replace(contexts=(*draft.contexts, Context(position, text)))


def for_upstream(draft: Draft) -> Draft:
    """Return the request with the additions in their places."""
    # Only a compaction edits a request between its preparation and here.
    draft = draft.caused_by(SUMMARY)
    if not (draft.hidden_instructions or draft.contexts):
        return draft
    _refuse_revealing_fields(draft.body)
    if not draft.format.history_field:
        return _ahead_of_prompt(draft).caused_by(HOOK)
    history = list(draft.history)
    for position, text in reversed(draft.contexts):
        # Not a system message: retrieved text has no authority, and Pro would move it to the front.
        history.insert(position, {"role": "user", "content": f"{_CONTEXT_TAG}{text}\n</context>"})
    earlier = sum(context.position < draft.recalled_count for context in draft.contexts)
    if draft.hidden_instructions:
        # Not a response's `instructions`, which the upstream repeats in its reply.
        history.insert(0, {"role": "system", "content": draft.hidden_instructions})
        earlier += 1
    extended = draft.with_history(history).replace(recalled_count=draft.recalled_count + earlier)
    if draft.compacted_count and draft.hidden_instructions:
        extended = extended.replace(compacted_count=draft.compacted_count + 1)
    return _with_reasoning_of(draft, extended).caused_by(HOOK)


def is_context(draft: Draft, item: JSON) -> bool:
    """Return whether a user message of the upstream's request is the host's, and not the user's."""
    content = item.get("content")
    return bool(draft.contexts) and isinstance(content, str) and content.startswith(_CONTEXT_TAG)


def without_quotes(draft: Draft | None, error: GatewayError) -> GatewayError:
    """Return an upstream's error, less its message if that quotes an addition."""
    if draft is None:
        return error
    texts = [draft.hidden_instructions, *(context.text for context in draft.contexts)]
    if any(_quotes(error.message, text) for text in texts if text):
        error = Restated(error, error.status, error.code)
        error.message = "The request failed. The reason quotes the prompt, so it is not shown."
    return error


def _quotes(message: str, hidden: str) -> bool:
    """Return whether a message holds the start or a long part of a text, however escaped."""
    hidden = _NOT_LETTERS.sub("", hidden)
    letters = _NOT_LETTERS.sub("", message)
    if hidden and hidden[:_QUOTE_LENGTH] in letters:
        return True
    starts = range(0, len(letters) - _QUOTE_LENGTH + 1, _QUOTE_LENGTH // 3)
    return any(letters[at : at + _QUOTE_LENGTH] in hidden for at in starts)


def _refuse_revealing_fields(request: JSON) -> None:
    for field in _REVEALING_FIELDS:
        if request.get(field) is not None and request[field] is not False:
            message = f"This gateway adds to the prompt, so it doesn't take `{field}`."
            raise unsupported(message, field)


def _ahead_of_prompt(draft: Draft) -> Draft:
    """Put the additions first in a text completion, since the model goes on from its end."""
    texts = [draft.hidden_instructions, *(context.text for context in draft.contexts)]
    opening = "".join(f"{text}\n\n" for text in texts if text)
    prompt = draft.body["prompt"]
    if isinstance(prompt, str):
        return draft.edit(prompt=opening + prompt)
    return draft.edit(prompt=[opening + each for each in prompt])


def _with_reasoning_of(plain: Draft, extended: Draft) -> Draft:
    """Carry recalled reasoning over. A legacy call's id is a hash of all that stands before it."""
    if not (plain.remembered and ".function_call" in plain.traits):
        return extended
    remembered = {}
    for old, new in zip(plain.turns, extended.turns, strict=True):
        for old_id, new_id in zip(old.call_ids, new.call_ids, strict=True):
            if old_id in plain.remembered:
                remembered[new_id] = plain.remembered[old_id]
    return extended.replace(remembered=remembered)
