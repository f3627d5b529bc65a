"""`TimeBudget`, the limit on validating what a model has written."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# The length of one step of a validation.
SLICE_SECONDS = 0.005


class TimeBudget:
    """CPU time that is spent in slices.

    The longest slice is free. A library's first use may have fallen in it, or a collection of the
    host's garbage.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._spent = 0.0
        self._longest = 0.0

    def is_spent(self) -> bool:
        """Return whether there is no time for another slice."""
        return self._spent - self._longest >= self._seconds

    @contextmanager
    def slice(self) -> Iterator[None]:
        """Count the CPU time of a block."""
        started = time.thread_time()
        try:
            yield
        finally:
            elapsed = time.thread_time() - started
            self._spent += elapsed
            self._longest = max(self._longest, elapsed)
