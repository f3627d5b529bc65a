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

from deepseek_asgi.state.redis.scripts import ADD_TO_METER
from deepseek_asgi.state.request_counter import RequestCounter
from deepseek_asgi.state.store import PERIOD_SECONDS, Meter, Reading, Window, stored_name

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
    """`Counters` that replicas share. `execute` runs a command."""

    def __init__(
        self, requests: RequestCounter, key_prefix: str, execute: Callable[..., Awaitable[Any]]
    ) -> None:
        self._requests = requests
        self._key_prefix = key_prefix
        self._execute = execute
        self._copies: dict[str, _Copy] = {}

    async def count_request(self, caller_id: str, per_minute: int) -> Window:
        return await self._requests.count(caller_id, per_minute)

    async def read(self, meter: Meter, *, is_ahead_of_charge: bool) -> Reading:
        return await self._add(meter, 0, needs_room=is_ahead_of_charge)

    async def add(self, meter: Meter, amount: int) -> Reading:
        return await self._add(meter, amount, needs_room=False)

    async def _add(self, meter: Meter, amount: int, *, needs_room: bool) -> Reading:
        key = self._key_of(meter)
        copy = self._copy_of(key)
        # Taken at once, so that no other request charges it too.
        amount += copy.uncharged
        copy.uncharged = 0
        _, seen, seen_end = copy.last_seen
        keys = (key, f"{self._key_prefix}:absent")
        arguments = (amount, PERIOD_SECONDS[meter.period] * 1000, seen, seen_end, int(needs_room))
        try:
            *fields, lost = await self._execute("EVAL", ADD_TO_METER, len(keys), *keys, *arguments)
        except BaseException:
            copy.uncharged += amount
            raise
        if lost:
            logger.warning("Redis had lost part of a count of %s. It is back.", meter.unit)
        # Replies may overtake each other.
        count = copy.last_seen = max(copy.last_seen, _Count(*fields))
        milliseconds_left = count.period_end_milliseconds - count.at_microseconds // 1000
        return Reading(count.spent, ceil(milliseconds_left / 1000))

    def _key_of(self, meter: Meter) -> str:
        """Return a meter's key, in the form that `limits` gives its own and format 1 has."""
        kind = f"account-{meter.unit}" if meter.is_account else meter.unit
        owner = stored_name(meter.owner)
        return f"{self._key_prefix}:LIMITER/{kind}/{owner}/{10**15}/1/{meter.period}"

    def _copy_of(self, key: str) -> _Copy:
        copy = self._copies.pop(key, None) or _Copy(_Count())
        self._copies[key] = copy
        if len(self._copies) > MAX_COPIES:
            del self._copies[next(iter(self._copies))]
        return copy
