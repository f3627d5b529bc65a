"""The records of a run and of each of its attempts."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from deepseek_asgi.formats.tokens import Tokens

Outcome = Literal["completed", "failed", "cancelled", "refused"]
PromptPart = Literal["model", "user", "effort", "instructions", "tools", "format", "message"]


class AttemptRecord(Struct, frozen=True, kw_only=True):
    """What came of one request to one upstream."""

    # The upstream's place in the failover order, from 0.
    upstream: int
    # The name of its profile.
    provider: str
    base_url: str
    path: str
    is_stream: bool
    changes: tuple[str, ...]
    # The model as the upstream was asked for it, which is the name that has a price.
    model: str | None
    # The error's code, or "cancelled". None if the attempt has not failed.
    error: str | None
    is_billed: bool
    tokens: Tokens
    is_estimated: bool
    trace_id: str | None
    thread_id: object
    finish_reasons: tuple[str, ...]
    time_to_first_chunk: float | None
    duration: float


class CacheMiss(Struct, frozen=True, kw_only=True):
    """The first thing in which a prompt differs from that of the turn which it continues."""

    changed: PromptPart
    # For a message: its position in the history that the upstream got.
    index: int | None
    description: str
    # Estimates of the tokens that could have hit the cache, and of what that would have saved.
    tokens: int
    cost: float | None


class Usage(Struct, frozen=True, kw_only=True):
    """The record of one request, as `on_usage` gets it: how it ended, and what it used.

    Times are in seconds. Cache hits are part of the prompt, and reasoning of the completion.
    """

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
    # The program that sent the request, such as "codex". None if its User-Agent names none.
    client: str | None = None
    # Only the inspector has requests compared.
    cache_miss: CacheMiss | None = None
