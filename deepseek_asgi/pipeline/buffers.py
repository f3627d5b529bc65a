"""The bound on the request bodies and recalled histories that are in memory at once."""

import sys

from deepseek_asgi.errors import ConfigurationError, GatewayError, overloaded

# An ordinary request takes less than this many times its bytes once it is decoded.
DECODED_GROWTH = 2


class Buffers:
    """Counts the bytes that all runs hold. One caller may hold half of `max_total`."""

    def __init__(self, max_per_run: int = sys.maxsize, max_total: int = sys.maxsize) -> None:
        if max_total < max_per_run:
            raise ConfigurationError("Raise max_buffered_bytes to at least max_body_bytes.")
        self.total = 0
        self._max_per_run = max_per_run
        self.max_per_caller = max(max_total // 2, max_per_run)
        self._max_total = max_total
        self._by_caller: dict[str, int] = {}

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
        held = self._by_caller.get(caller_id, 0) + size
        if self.total + size > self._max_total or held > self.max_per_caller:
            raise overloaded("The gateway holds too many large requests just now.")
        self.total += size
        self._by_caller[caller_id] = held

    def release(self, caller_id: str, size: int) -> None:
        """Stop counting bytes that were reserved."""
        self.total -= size
        held = self._by_caller.pop(caller_id, 0) - size
        if held:
            self._by_caller[caller_id] = held


class RequestBuffer:
    """What one run holds of the buffers: its request's bytes, or more if it takes more memory."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._caller_id = ""
        self._request_bytes = 0
        self.held = 0

    def add(self, caller_id: str, size: int) -> None:
        """Count further bytes of the request."""
        self._request_bytes += size
        self._buffers.check_size(self._request_bytes)
        self._hold(caller_id, self._request_bytes)

    def cover(self, caller_id: str, memory: int) -> None:
        """Hold enough for a request that takes this much memory once it is decoded."""
        # Never more than a caller's share, so that a request that is alone can always be served.
        self._hold(caller_id, min(memory // DECODED_GROWTH, self._buffers.max_per_caller))

    def release(self) -> None:
        """Give back all that is held."""
        if self.held:
            self._buffers.release(self._caller_id, self.held)
            self.held = 0

    def _hold(self, caller_id: str, total: int) -> None:
        if total > self.held:
            self._buffers.reserve(caller_id, total - self.held)
            self._caller_id = caller_id
            self.held = total
