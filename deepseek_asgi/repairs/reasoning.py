"""Repairs that put back the reasoning that a client dropped. DeepSeek wants it while thinking."""

import re
from collections import Counter
from itertools import takewhile

import msgspec

from deepseek_asgi.formats.base import AssistantTurn
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.chat.reasoning import with_reasoning_content
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.rule import ASK, a_call_item, a_calling_turn, a_result, rule
from deepseek_asgi.repairs.web_search import has_only_server_tools

# DeepSeek marks the calls of a turn in which the model didn't reason.
_NO_REASONING_MARK = re.compile(r"call_\d+_ET_")

_WITHOUT_REASONING = {"messages": [ASK, a_calling_turn("a", reasoning=None), a_result("a")]}
_SUMMARY = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look."}]}
_REASONING = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Look."}]}


def _turns_without_reasoning(draft: Draft) -> list[AssistantTurn]:
    if not draft.thinks:
        return []
    return [turn for turn in draft.turns if turn.reasoning is None]


def _with_reasoning(draft: Draft, texts: dict[int, str]) -> Draft:
    if not texts:
        return draft
    return draft.with_history(draft.dialect.with_reasoning(draft.history, texts))


@rule(
    "reasoning-field",
    "Sends a message's `reasoning`, as vLLM and OpenRouter name it, as `reasoning_content`.",
    formats=(CHAT,),
    when=".reasoning",
    example={
        "messages": [
            ASK,
            a_calling_turn("a", reasoning=None) | {"reasoning": "Look."},
            a_result("a"),
        ]
    },
    refusal="must be passed back",
)
def reasoning_field(draft: Draft) -> Draft:
    return draft.edit_items(with_reasoning_content)


@rule(
    "reasoning-restored",
    "Puts back the real reasoning of a tool-calling turn, from this caller's short-lived memory.",
    when=".tool_calls .call_id",
)
def reasoning_restored(draft: Draft) -> Draft:
    if not draft.remembered:
        return draft
    texts = {}
    for turn in _turns_without_reasoning(draft):
        for call_id in turn.call_ids:
            if call_id in draft.remembered:
                texts[turn.start] = draft.remembered[call_id].text
                break
    for text, times in Counter(texts.values()).items():
        if times > 1:
            # Many turns may name one call. The first copy was counted when it was recalled.
            draft.reserve(len(encode(text)) * (times - 1))
    return _with_reasoning(draft, texts)


@rule(
    "reasoning-summary",
    "Sends the summary of a turn's reasoning where that is all that is left of it.",
    formats=(RESPONSES,),
    when=".summary",
    example={"input": [ASK, _SUMMARY, a_call_item("a"), RESPONSES.result("a", "Noon.")]},
    refusal="must be passed back",
)
def reasoning_summary(draft: Draft) -> Draft:
    texts = {}
    for turn in _turns_without_reasoning(draft):
        # A turn opens with several reasoning items if the model was asked again within a stream.
        positions = range(turn.start, len(draft.history))
        items = takewhile(_is_reasoning, (draft.history[position] for position in positions))
        text = "\n".join(filter(None, (text_of(item.get("summary")) for item in items)))
        if text:
            texts[turn.start] = text
    return _with_reasoning(draft, texts)


def _is_reasoning(item: JSON) -> bool:
    return item.get("type") == "reasoning"


@rule(
    "repeated-summary",
    "With the generic profile only: leaves out a summary that repeats the reasoning beside it.",
    formats=(RESPONSES,),
    when=".summary",
)
def repeated_summary(draft: Draft) -> Draft:
    def once(item: JSON) -> JSON:
        summary = item.get("summary")
        if summary and text_of(summary) == text_of(item.get("content"), ""):
            return {**item, "summary": []}
        return item

    return draft.edit_items(once)


@rule(
    "reasoning-as-summary",
    "Gives the whole reasoning as the summary that was asked for, since DeepSeek writes none.",
    formats=(RESPONSES,),
    when="reasoning",
    example={"reasoning": {"summary": "auto"}},
)
def reasoning_as_summary(draft: Draft) -> Draft:
    reasoning = draft.body["reasoning"]
    if not (reasoning.get("summary") or reasoning.get("generate_summary")):
        return draft
    view = msgspec.structs.replace(draft.tool_view, reasoning_as_summary=True)
    return draft.replace(tool_view=view)


@rule(
    "encrypted-reasoning",
    "Reports that the model doesn't see a turn's reasoning, which came back only encrypted.",
    formats=(RESPONSES,),
    when=".encrypted_content",
    example={"input": [ASK, {"type": "reasoning", "encrypted_content": "a"}, ASK]},
)
def encrypted_reasoning(draft: Draft) -> Draft:
    firsts = (draft.history[turn.start] for turn in draft.turns if turn.reasoning is None)
    return draft.report_if(any(item.get("encrypted_content") for item in firsts))


@rule(
    "unread-reasoning",
    "Reports earlier reasoning that DeepSeek leaves out: with thinking off, or without functions.",
    formats=(RESPONSES,),
    when=".type",
    example={"input": [ASK, _REASONING, {"role": "assistant", "content": "Noon."}, ASK]},
)
def unread_reasoning(draft: Draft) -> Draft:
    if not draft.thinks:
        read_from = len(draft.history)
    elif has_only_server_tools(draft):
        read_from = draft.last_user_position
    elif draft.body.get("tools") and draft.body.get("tool_choice") != "none":
        return draft
    else:
        read_from = draft.last_user_position
    unread = (
        text_of(item.get("content"))
        for item in draft.history[: max(read_from, 0)]
        if _is_reasoning(item)
    )
    return draft.report_if(any(text and not text.isspace() for text in unread))


@rule(
    "reasoning-missing",
    "Sends blank reasoning for a turn whose own is lost. The model would imitate a filler.",
    when="role:assistant .type",
    example=_WITHOUT_REASONING,
    refusal="must be passed back",
)
def reasoning_missing(draft: Draft) -> Draft:
    turns = _turns_without_reasoning(draft)
    if not turns:
        return draft
    has_tools = bool(draft.body.get("tools"))

    def is_needed(turn: AssistantTurn) -> bool:
        if any(map(_NO_REASONING_MARK.match, turn.call_ids)):
            return False
        if turn.start > draft.last_user_position:
            return has_tools or bool(turn.call_ids)
        # Not enforced, but this turn was sent so while it was new, and the history must not shift.
        return has_tools and bool(turn.call_ids)

    blank = draft.dialect.blank_reasoning
    return _with_reasoning(draft, {turn.start: blank for turn in turns if is_needed(turn)})
