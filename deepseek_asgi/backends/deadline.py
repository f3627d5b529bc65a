"""A deadline that is cheap to move."""

import asyncio
from collections.abc import Callable
from math import inf


class Deadline:
    """Calls `on_expiry` if it is still set when its time comes.

    Streams move their deadlines at every token, where a cancel scope would cost a new timer each
    time. This keeps one timer, and schedules another only when that one fires too early.
    """

    def __init__(self, on_expiry: Callable[[], object]) -> None:
        self._on_expiry: Callable[[], object] | None = on_expiry
        self._loop = asyncio.get_running_loop()
        self._due = inf
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = inf

    def set(self, seconds: float) -> None:
        """Expire this long from now."""
        self._due = self._loop.time() + seconds
        if self._due < self._timer_due:
            self._schedule()

    def clear(self) -> None:
        """Don't expire until `set` is called again."""
        self._due = inf

    def seconds_left(self) -> float:
        """Return how long it is until the expiry."""
        return self._due - self._loop.time()

    def close(self) -> None:
        """Never expire."""
        self._cancel_timer()
        # The owner holds us, and a cycle would keep its whole request in memory.
        self._on_expiry = None

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None
        self._timer_due = inf

    def _schedule(self) -> None:
        self._cancel_timer()
        self._timer_due = self._due
        self._timer = self._loop.call_at(self._due, self._fire)

    def _fire(self) -> None:
        is_due = self._due <= self._timer_due
        self._cancel_timer()
        if is_due and self._on_expiry:
            self._on_expiry()
        elif self._due < inf:
            self._schedule()
