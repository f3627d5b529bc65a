"""A pipeline's list of observers."""

import logging

from deepseek_asgi.usage.observer import Observer
from deepseek_asgi.usage.record import AttemptRecord, Usage

logger = logging.getLogger("deepseek_asgi")


class Observers(list[Observer]):
    """Tells each observer in turn. One that raises harms neither the run nor the others."""

    def run_started(self, run_id: str) -> None:
        for observer in self:
            try:
                observer.run_started(run_id)
            except Exception:
                _log_failure(observer, run_id)

    def attempt_ended(self, run_id: str, attempt: AttemptRecord) -> None:
        for observer in self:
            try:
                observer.attempt_ended(run_id, attempt)
            except Exception:
                _log_failure(observer, run_id)

    def run_ended(self, usage: Usage) -> None:
        for observer in self:
            try:
                observer.run_ended(usage)
            except Exception:
                _log_failure(observer, usage.request_id)

    async def settle(self, run_id: str) -> None:
        for observer in self:
            await observer.settle(run_id)

    async def aclose(self) -> None:
        for observer in self:
            await observer.aclose()


def _log_failure(observer: Observer, run_id: str) -> None:
    logger.exception("%s: %s failed", run_id, type(observer).__name__)
