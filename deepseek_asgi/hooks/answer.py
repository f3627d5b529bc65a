"""`Answer`: what the model wrote, as `after` sees it in every format."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.base import Format, ToolCall
from deepseek_asgi.formats.endings import FILTERED
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.usage.record import Outcome, Usage


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What the model wrote for one choice. Unless `outcome` is `completed`, it may be partial.

    `filtered` means that the upstream's safety check refused the input or the answer. `usage` is
    the whole request's record so far, so `n` answers share it.
    """

    text: str = field(repr=False)
    reasoning: str = field(repr=False)
    tool_calls: list[ToolCall] = field(repr=False)
    outcome: Outcome | Literal["filtered"]
    finish_reason: str | None
    error: GatewayError | None
    usage: Usage


def answers_of(
    format: Format, reply: ReplyBuilder | None, usage: Usage, error: GatewayError | None
) -> Iterator[Answer]:
    """Yield an answer for each choice that has begun, or an empty one if none has."""
    choices = list(zip(reply.written(), reply.finish_reasons(), strict=True)) if reply else []
    for items, reason in choices or [([], None)]:
        text, reasoning, calls = format.read_output(items)
        is_filtered = FILTERED in (reason, error and error.code)
        yield Answer(
            text=text,
            reasoning=reasoning,
            tool_calls=calls,
            outcome="filtered" if is_filtered else usage.outcome,
            finish_reason=reason,
            error=error,
            usage=usage,
        )
