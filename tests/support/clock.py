"""A clock for tests whose deadlines are shorter than the pauses of a busy machine."""

import threading
import time
from contextlib import contextmanager
from time import monotonic as real_time

TICK_SECONDS = 0.005
# The most that a pause of the whole process counts for.
MAX_STEP_SECONDS = 0.02


class SteadyClock:
    """`time.monotonic`, less the time for which this process did not get to run."""

    def __init__(self):
        self._stopped = threading.Event()
        # The real time of the last tick, and ours. One value, since other threads read it.
        self._tick = (real_time(), real_time())

    def __call__(self):
        return real_time() if self._stopped.is_set() else self._read()[1]

    @contextmanager
    def running(self):
        """Run for the block. Afterwards it gives the real time, to whatever still holds it."""
        thread = threading.Thread(target=self._keep_ticking, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self._stopped.set()
            thread.join()

    def _read(self):
        ticked_at, ours = self._tick
        now = real_time()
        return now, ours + min(now - ticked_at, MAX_STEP_SECONDS)

    def _keep_ticking(self):
        while not self._stopped.is_set():
            self._tick = self._read()
            time.sleep(TICK_SECONDS)
