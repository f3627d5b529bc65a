"""A deadline that is cheap to move."""

import asyncio
from collections.abc import Callable
from math import inf


class Alarm:
    """Calls `ring` if it is still set when its time comes.

    Streams move their deadlines at every token, where a cancel scope would cost a new timer each
    time. This keeps one timer, and winds it up again only when it goes off early.
    """

    def __init__(self, ring: Callable[[], object]) -> None:
        self._ring = ring
        self._loop = asyncio.get_running_loop()
        self._due = inf
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = inf

    def set(self, seconds: float) -> None:
        self._due = self._loop.time() + seconds
        if self._due < self._timer_due:
            self._wind()

    def clear(self) -> None:
        self._due = inf

    def close(self) -> None:
        self._unwind()
        # The owner holds us, and a cycle would keep its whole request in memory.
        self._ring = _nothing

    def _unwind(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_due = None, inf

    def _wind(self) -> None:
        self._unwind()
        self._timer_due = self._due
        self._timer = self._loop.call_at(self._due, self._go_off)

    def _go_off(self) -> None:
        is_due = self._due <= self._timer_due
        self._unwind()
        if is_due:
            self._ring()
        elif self._due < inf:
            self._wind()


def _nothing() -> None:
    pass
