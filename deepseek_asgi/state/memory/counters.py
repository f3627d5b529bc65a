"""Counters that live in this process, for `MemoryStore` and for stores that keep none."""

import time
from collections import deque
from math import ceil
from typing import NamedTuple

from deepseek_asgi.state.store import PERIOD_SECONDS, WINDOW_SECONDS, Meter, Reading, Window

# Windows and counts that have ended are dropped whenever their number has doubled.
FIRST_SWEEP = 1024


class _Count(NamedTuple):
    spent: int
    period_end: float


class ProcessCounters:
    """`Counters` in memory. Nothing is dropped before it ends, since that would lift a limit."""

    def __init__(self) -> None:
        # By caller and limit: when each request in the window was made, the oldest first.
        self._windows: dict[tuple[str, int], deque[float]] = {}
        self._counts: dict[Meter, _Count] = {}
        self._next_sweep = FIRST_SWEEP

    async def count_request(self, caller_id: str, per_minute: int) -> Window:
        now = time.time()
        window = self._windows.setdefault((caller_id, per_minute), deque())
        while window and now - window[0] >= WINDOW_SECONDS:
            window.popleft()
        is_allowed = len(window) < per_minute
        if is_allowed:
            window.append(now)
        self._sweep_if_grown(now)
        seconds_left = ceil(WINDOW_SECONDS - (now - window[0]))
        return Window(is_allowed, per_minute - len(window), seconds_left)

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
        count = _Count(count.spent + amount, count.period_end)
        self._counts[meter] = count
        self._sweep_if_grown(now)
        return Reading(count.spent, ceil(count.period_end - now))

    def _sweep_if_grown(self, now: float) -> None:
        if len(self._windows) + len(self._counts) < self._next_sweep:
            return
        self._windows = {
            key: times for key, times in self._windows.items() if now - times[-1] < WINDOW_SECONDS
        }
        self._counts = {key: each for key, each in self._counts.items() if each.period_end > now}
        self._next_sweep = max(FIRST_SWEEP, 2 * (len(self._windows) + len(self._counts)))
