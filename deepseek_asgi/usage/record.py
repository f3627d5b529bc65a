"""The record of one request."""

import re
from datetime import datetime
from typing import Literal

from msgspec import Struct

from deepseek_asgi.formats.codec import encode

Outcome = Literal["completed", "failed", "cancelled", "refused"]


class Usage(Struct, frozen=True, kw_only=True):
    request_id: str
    # DeepSeek's `x-ds-trace-id`, which its support asks for.
    trace_id: str | None
    ended_at: datetime
    caller: str
    route: str
    model: str | None
    outcome: Outcome
    # What ended the request, even if a stream's status line had already said 200.
    status: int
    error: str | None
    attempts: int
    changes: tuple[str, ...]
    time_to_first_token: float | None
    duration: float
    prompt_tokens: int
    cache_hit_tokens: int
    completion_tokens: int
    reasoning_tokens: int
    estimated: bool
    cost: float | None
    currency: str


def as_line(usage: Usage) -> str:
    words = [f"{usage.status} {usage.outcome}", usage.route]
    if usage.error:
        words.append(f"error={_word(usage.error)}")
    if usage.model:
        words.append(f"model={_word(usage.model)}")
    if usage.time_to_first_token is not None:
        words.append(f"ttft={usage.time_to_first_token:.2f}s")
    words.append(f"time={usage.duration:.2f}s")
    if usage.prompt_tokens:
        about = "~" if usage.estimated else ""
        words.append(f"tokens={about}{usage.prompt_tokens}+{usage.completion_tokens}")
        words.append(f"cached={usage.cache_hit_tokens / usage.prompt_tokens:.0%}")
    if usage.cost:
        words.append(f"cost={usage.cost:.6f}{usage.currency}")
    if usage.changes:
        words.append(f"changes={','.join(usage.changes)}")
    words.append(f"caller={_word(usage.caller)} id={usage.request_id}")
    if usage.trace_id:
        words.append(f"trace={_word(usage.trace_id)}")
    return " ".join(words)


def as_json(usage: Usage) -> str:
    return encode(usage).decode()


_PLAIN_WORD = re.compile(r"[\w.:/@-]{1,200}", re.ASCII)


def _word(text: str) -> str:
    """Text from outside, quoted if need be, so that it can't forge a field or a line."""
    return text if _PLAIN_WORD.fullmatch(text) else repr(text[:200])
