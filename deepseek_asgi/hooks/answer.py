"""`Answer`: what the model wrote, as `after` sees it in every format."""

from dataclasses import dataclass, field
from typing import NamedTuple

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.chat.tool_calls import arguments_text
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.formats.endings import FILTERED
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.formats.responses.output import CALL_TYPES
from deepseek_asgi.usage.record import Outcome, Usage


class ToolCall(NamedTuple):
    """A call that the model made. `arguments` is JSON text, or a custom tool's input."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What the model wrote for one choice. Unless `outcome` is `completed`, it may be partial.

    `refused` means that the upstream's safety check refused it, or one of the caller's limits the
    request. `usage` is the whole request's record so far, so `n` answers share it.
    """

    text: str = field(repr=False)
    reasoning: str = field(repr=False)
    tool_calls: list[ToolCall] = field(repr=False)
    outcome: Outcome
    finish_reason: str | None
    error: GatewayError | None
    usage: Usage


def answers_of(
    reply: ReplyBuilder | None, usage: Usage, error: GatewayError | None
) -> list[Answer]:
    """Return an answer for each choice that has begun, or an empty one if none has."""
    choices = list(zip(reply.outputs(), reply.finish_reasons(), strict=True)) if reply else []
    answers = []
    for items, reason in choices or [([], None)]:
        is_filtered = FILTERED in (reason, error and error.code)
        answer = Answer(
            text="".join(map(_text_in, items)),
            reasoning="".join(map(_reasoning_in, items)),
            tool_calls=[call for item in items for call in _calls_in(item)],
            outcome="refused" if is_filtered else usage.outcome,
            finish_reason=reason,
            error=error,
            usage=usage,
        )
        answers.append(answer)
    return answers


# Each of these takes a chat message, or an item of a response.


def _text_in(item: JSON) -> str:
    if item.get("type") != "message" and "role" not in item:
        return ""
    return text_of(item.get("content"), "")


def _reasoning_in(item: JSON) -> str:
    if item.get("type") == "reasoning":
        return text_of(item.get("content"), "")
    return item.get("reasoning_content") or ""


def _calls_in(item: JSON) -> list[ToolCall]:
    if item.get("type") in CALL_TYPES:
        return [_call(item.get("call_id"), item)]
    if isinstance(item.get("function_call"), dict):
        return [_call(None, item["function_call"])]
    calls = item.get("tool_calls") or ()
    return [_call(call["id"], call.get("custom") or call["function"]) for call in calls]


def _call(call_id: str | None, call: JSON) -> ToolCall:
    arguments = call["input"] if "input" in call else call.get("arguments")
    # A tool search has no name, and its arguments are an object.
    name = call.get("name") or "tool_search"
    return ToolCall(call_id or "", name, arguments_text(arguments) if arguments else "")
