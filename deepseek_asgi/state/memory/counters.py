"""Counters that live in this process, for `MemoryStore` and for stores that keep none."""

import time
from functools import cached_property
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

from deepseek_asgi.state.store import PERIOD_SECONDS, Meter, Reading, Window

if TYPE_CHECKING:
    from deepseek_asgi.state.request_counter import RequestCounter

# Counts whose period has ended are dropped whenever the number of counts has doubled.
FIRST_SWEEP = 1024


class _Count(NamedTuple):
    spent: int
    period_end: float


class ProcessCounters:
    """`Counters` in memory. No count is dropped before its period ends, or it would be free."""

    def __init__(self) -> None:
        self._counts: dict[Meter, _Count] = {}
        self._next_sweep = FIRST_SWEEP

    async def count_request(self, caller_id: str, per_minute: int) -> Window:
        return await self._requests.count(caller_id, per_minute)

    async def read(self, meter: Meter, *, is_ahead_of_charge: bool) -> Reading:
        now = time.time()
        count = self._counts.get(meter)
        if count is None or count.period_end <= now:
            return Reading(0, 0)
        return Reading(count.spent, ceil(count.period_end - now))

    async def add(self, meter: Meter, amount: int) -> Reading:
        now = time.time()
        count = self._counts.get(meter)
        if count is None or count.period_end <= now:
            count = _Count(0, now + PERIOD_SECONDS[meter.period])
        count = self._counts[meter] = _Count(count.spent + amount, count.period_end)
        if len(self._counts) >= self._next_sweep:
            self._counts = {
                key: each for key, each in self._counts.items() if each.period_end > now
            }
            self._next_sweep = max(FIRST_SWEEP, 2 * len(self._counts))
        return Reading(count.spent, ceil(count.period_end - now))

    @cached_property
    def _requests(self) -> "RequestCounter":
        from deepseek_asgi.state.request_counter import memory_request_counter

        return memory_request_counter()
