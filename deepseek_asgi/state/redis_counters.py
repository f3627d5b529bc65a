"""Counters on a Redis server, which may be full, be down for a while, or lose keys.

A budget is checked before a call and charged after it. Three things keep the two together:

- The check is a write, so it fails wherever the charge would.
- The charge goes through even if the server has filled up since the check.
- Each process keeps what it last saw of a counter, and any tokens that it could not charge. With
  the caller's next request it puts back what the server lacks.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

from deepseek_asgi.state.counters import token_key
from deepseek_asgi.state.redis_scripts import COUNT_TOKENS
from deepseek_asgi.state.store import Counters, Window

logger = logging.getLogger("deepseek_asgi")

# A process keeps its copy of this many counters, the most recently used.
MAX_COPIES = 50_000


class _Count(NamedTuple):
    """A counter at one moment, by the server's clock. A later count compares as greater."""

    at_microseconds: int = 0
    spent: int = 0
    period_end_milliseconds: int = 0


@dataclass(slots=True)
class _Copy:
    last_seen: _Count
    uncharged: int = 0


class RedisCounters:
    """`Counters` that replicas share. `requests` counts the requests, and `execute` runs a command.

    The keys are those that `limits` would use.
    """

    def __init__(
        self, requests: Counters, key_prefix: str, execute: Callable[..., Awaitable[Any]]
    ) -> None:
        self._requests = requests
        self._key_prefix = key_prefix
        self._execute = execute
        self._copies: dict[str, _Copy] = {}

    async def count_request(self, caller_id: str, per_minute: int) -> Window:
        return await self._requests.count_request(caller_id, per_minute)

    async def tokens_left(self, caller_id: str, budget: int, period: str) -> Window:
        count = await self._add(caller_id, period, 0, needs_room=True)
        left = max(0, budget - count.spent)
        milliseconds_left = count.period_end_milliseconds - count.at_microseconds // 1000
        return Window(left > 0, budget, left, ceil(milliseconds_left / 1000))

    async def count_tokens(self, caller_id: str, period: str, tokens: int) -> None:
        await self._add(caller_id, period, tokens, needs_room=False)

    async def _add(self, caller_id: str, period: str, tokens: int, *, needs_room: bool) -> _Count:
        meter, *names = token_key(caller_id, period)
        key = f"{self._key_prefix}:{meter.key_for(*names)}"
        copy = self._copy_of(key)
        # Taken at once, so that no other request charges them too.
        tokens += copy.uncharged
        copy.uncharged = 0
        _, seen, seen_end = copy.last_seen
        keys = (key, f"{self._key_prefix}:absent")
        arguments = (tokens, meter.get_expiry() * 1000, seen, seen_end, int(needs_room))
        try:
            *fields, lost = await self._execute("EVAL", COUNT_TOKENS, len(keys), *keys, *arguments)
        except BaseException:
            copy.uncharged += tokens
            raise
        if lost:
            logger.warning("Redis had lost %d tokens of a budget's count. They are back.", lost)
        count = _Count(*fields)
        # Replies may overtake each other.
        copy.last_seen = max(copy.last_seen, count)
        return count

    def _copy_of(self, key: str) -> _Copy:
        copy = self._copies.pop(key, None) or _Copy(_Count())
        self._copies[key] = copy
        if len(self._copies) > MAX_COPIES:
            del self._copies[next(iter(self._copies))]
        return copy
