"""A pipeline's list of observers."""

import logging
from collections.abc import Iterable

from deepseek_asgi.usage.observer import Observer
from deepseek_asgi.usage.record import AttemptRecord, Usage

logger = logging.getLogger("deepseek_asgi")


class Observers:
    """Tells each observer in turn. One that raises harms neither the run nor the others."""

    def __init__(self, observers: Iterable[Observer] = ()) -> None:
        self._all: list[Observer] = []
        # Most observers want only a run's end, so the other calls go to those that define them.
        self._of_starts: list[Observer] = []
        self._of_attempts: list[Observer] = []
        self._settling: list[Observer] = []
        for observer in observers:
            self.append(observer)

    def __len__(self) -> int:
        return len(self._all)

    def append(self, observer: Observer) -> None:
        """Add an observer, which is told after the others."""
        kind = type(observer)
        self._all.append(observer)
        if kind.run_started is not Observer.run_started:
            self._of_starts.append(observer)
        if kind.attempt_ended is not Observer.attempt_ended:
            self._of_attempts.append(observer)
        if kind.settle is not Observer.settle:
            self._settling.append(observer)

    def run_started(self, run_id: str) -> None:
        for observer in self._of_starts:
            try:
                observer.run_started(run_id)
            except Exception:
                _log_failure(observer, run_id)

    def attempt_ended(self, run_id: str, attempt: AttemptRecord) -> None:
        for observer in self._of_attempts:
            try:
                observer.attempt_ended(run_id, attempt)
            except Exception:
                _log_failure(observer, run_id)

    def run_ended(self, usage: Usage) -> None:
        for observer in self._all:
            try:
                observer.run_ended(usage)
            except Exception:
                _log_failure(observer, usage.request_id)

    async def settle(self, run_id: str) -> None:
        for observer in self._settling:
            await observer.settle(run_id)

    async def aclose(self) -> None:
        for observer in self._all:
            await observer.aclose()


def _log_failure(observer: Observer, run_id: str) -> None:
    logger.exception("%s: %s failed", run_id, type(observer).__name__)
