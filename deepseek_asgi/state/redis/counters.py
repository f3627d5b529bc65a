"""Counters on a Redis server, which may be full, be down for a while, or lose keys.

A budget is checked before a call and charged after it. Three things keep the two together:

- The check is a write, so it fails wherever the charge would.
- The charge goes through even if the server has filled up since the check.
- Each process keeps what it last saw of a counter, and anything that it could not charge. With
  the caller's next request it puts back what the server lacks.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

from deepseek_asgi.state.redis.scripts import ADD_TO_METER, COUNT_REQUEST
from deepseek_asgi.state.store import (
    PERIOD_SECONDS,
    WINDOW_SECONDS,
    Meter,
    Reading,
    Window,
    stored_name,
)

logger = logging.getLogger("deepseek_asgi")

# A process keeps its copy of this many counters, the most recently used.
MAX_COPIES = 50_000
# What stands for the limit in a meter's key, since a changed budget keeps its count.
_NO_LIMIT = 10**15


class _Count(NamedTuple):
    """A counter at one moment, by the server's clock. A later count compares as greater."""

    at_microseconds: int = 0
    spent: int = 0
    period_end_milliseconds: int = 0


@dataclass(slots=True)
class _Copy:
    """What this process knows of a meter."""

    last_seen: _Count
    uncharged: int = 0


class RedisCounters:
    """`Counters` that replicas share. `execute` runs a command."""

    def __init__(self, key_prefix: str, execute: Callable[..., Awaitable[Any]]) -> None:
        self._key_prefix = key_prefix
        self._execute = execute
        self._copies: dict[str, _Copy] = {}

    async def count_request(self, caller_id: str, per_minute: int) -> Window:
        key = self._key("requests", caller_id, per_minute, "minute")
        is_allowed, count, seconds_left = await self._run(
            COUNT_REQUEST, key, per_minute, WINDOW_SECONDS
        )
        return Window(bool(is_allowed), per_minute - count, seconds_left)

    async def read(self, meter: Meter, *, is_ahead_of_charge: bool) -> Reading:
        return await self._add(meter, 0, needs_room=is_ahead_of_charge)

    async def add(self, meter: Meter, amount: int) -> Reading:
        return await self._add(meter, amount, needs_room=False)

    async def _add(self, meter: Meter, amount: int, *, needs_room: bool) -> Reading:
        kind = f"account-{meter.unit}" if meter.is_account else meter.unit
        key = self._key(kind, meter.owner, _NO_LIMIT, meter.period)
        copy = self._copy_of(key)
        # Taken at once, so that no other request charges it too.
        amount += copy.uncharged
        copy.uncharged = 0
        _, seen, seen_end = copy.last_seen
        arguments = (amount, PERIOD_SECONDS[meter.period] * 1000, seen, seen_end, int(needs_room))
        try:
            *fields, lost = await self._run(ADD_TO_METER, key, *arguments)
        except BaseException:
            copy.uncharged += amount
            raise
        if lost:
            logger.warning("Redis had lost part of a count of %s. It is back.", meter.unit)
        # Replies may overtake each other.
        count = max(copy.last_seen, _Count(*fields))
        copy.last_seen = count
        milliseconds_left = count.period_end_milliseconds - count.at_microseconds // 1000
        return Reading(count.spent, ceil(milliseconds_left / 1000))

    async def _run(self, script: str, key: str, *arguments: int) -> Any:
        keys = (key, f"{self._key_prefix}:absent")
        return await self._execute("EVAL", script, len(keys), *keys, *arguments)

    def _key(self, kind: str, owner: str, limit: int, period: str) -> str:
        """Return a counter's key, in the form that format 1 has."""
        return f"{self._key_prefix}:LIMITER/{kind}/{stored_name(owner)}/{limit}/1/{period}"

    def _copy_of(self, key: str) -> _Copy:
        copy = self._copies.pop(key, None) or _Copy(_Count())
        self._copies[key] = copy
        if len(self._copies) > MAX_COPIES:
            del self._copies[next(iter(self._copies))]
        return copy
