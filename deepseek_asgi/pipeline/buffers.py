"""The bound on the request bodies and recalled histories that are in memory at once."""

import sys
from collections import Counter

from deepseek_asgi.errors import ConfigurationError, GatewayError, overloaded


class Buffers:
    """Counts the bytes that all runs hold. One caller may hold half of `max_total`."""

    def __init__(self, max_per_run: int = sys.maxsize, max_total: int = sys.maxsize) -> None:
        if max_total < max_per_run:
            raise ConfigurationError("Raise max_buffered_bytes to at least max_body_bytes.")
        self.total = 0
        self._max_per_run = max_per_run
        self.max_per_caller = max(max_total // 2, max_per_run)
        self._max_total = max_total
        self._by_caller: Counter[str] = Counter()

    def check_size(self, size: int) -> None:
        """Raise if no run may ever hold this many bytes."""
        if size > self._max_per_run:
            message = (
                "The request, with any history that it resumes, is over the gateway's limit of "
                f"{self._max_per_run} bytes (max_body_bytes)."
            )
            raise GatewayError(413, message, code="request_too_large")

    def reserve(self, caller_id: str, size: int) -> None:
        """Count more bytes, or raise if there is no room for them just now."""
        is_full = self.total + size > self._max_total
        if is_full or self._by_caller[caller_id] + size > self.max_per_caller:
            raise overloaded("The gateway holds too many large requests just now.")
        self.total += size
        self._by_caller[caller_id] += size

    def release(self, caller_id: str, size: int) -> None:
        """Stop counting bytes that were reserved."""
        self.total -= size
        self._by_caller[caller_id] -= size
        if not self._by_caller[caller_id]:
            del self._by_caller[caller_id]
