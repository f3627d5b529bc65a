"""The request for a summary, and what is taken from its answer."""

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.endings import FILTERED
from deepseek_asgi.formats.responses import RESPONSES, output
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.items import is_openai_search
from deepseek_asgi.repairs.summaries import summary_request


def request_for(draft: Draft) -> Draft:
    """Return the request for a summary: the turn's own plus one message, so the cache hits."""
    draft = draft.with_history([*draft.history, summary_request()])
    # These were meant for the answer, and would cut the summary or bend it into another form.
    text = without(draft.body.get("text") or {}, "format")
    draft = draft.edit(max_output_tokens=None, text=text or None)

    return _without_forced_call(draft)


def _without_forced_call(draft: Draft) -> Draft:
    """Let the model answer in text, and keep the prompt's start as a forced call has it."""
    choice = draft.body.get("tool_choice")
    if isinstance(choice, dict) and choice["type"] == "allowed_tools":
        mode = choice.get("mode")
        free_choice = {**choice, "mode": "auto"}
    else:
        mode = choice
        free_choice = None
    # DeepSeek's search is only ever asked for, in a message that belongs to the prefix.
    if mode in (None, "auto", "none") or all(map(is_openai_search, draft.tools)):
        return draft
    # DeepSeek doesn't think ahead of a forced call, and the prompt begins by saying whether to.
    draft = draft.replace(body=RESPONSES.without_thinking(draft.body))
    return draft.edit(tool_choice=free_choice)


def text_in(response: JSON) -> str | None:
    """Return the summary, or None if the model called a tool. One that is unusable raises."""
    reason = output.finish_reason(response)
    if reason == "tool_calls":
        return None
    if reason == FILTERED:
        raise GatewayError(400, "The upstream's safety check refused the summary.", code=FILTERED)
    text = output.final_text(response)
    if text is None:
        raise failed("was cut off")
    if not text.strip():
        raise failed("wrote nothing")
    return text.strip()


def failed(what_it_did: str) -> GatewayError:
    """Make the error for a summary that can't stand for the history."""
    message = f"Nothing was compacted: asked for a summary, the model {what_it_did}."
    return GatewayError(502, message, code="compaction_failed").forbid_retry()
