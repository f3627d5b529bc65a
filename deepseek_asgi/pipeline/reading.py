"""The memory bound on stored responses that are read without being sent upstream.

A response's input and output together may be larger than any request. So the bound here is the
caller's share of `max_buffered_bytes`, and not `max_body_bytes`.
"""

from typing import Self

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.pipeline.buffers import Buffers


class ReadBuffer:
    """Counts what is read from the store against a caller's share, until `with` ends."""

    def __init__(self, buffers: Buffers, caller_id: str) -> None:
        self._buffers = buffers
        self._caller_id = caller_id
        self._held = 0
        self._used = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._buffers.release(self._caller_id, self._held)

    def expect(self, size: int) -> None:
        """Make room for bytes before they are fetched, so that a refusal costs no memory."""
        self._hold(self._used + size)

    def reserve(self, size: int) -> None:
        """Count JSON that is about to be decoded. It takes up any room that was made for it."""
        self._used += size
        self._hold(self._used)

    def _hold(self, total: int) -> None:
        if total > self._buffers.max_per_caller:
            message = (
                "The stored data is over the gateway's limit of "
                f"{self._buffers.max_per_caller} bytes for one caller (max_buffered_bytes)."
            )
            raise GatewayError(413, message, code="request_too_large")
        if total > self._held:
            self._buffers.reserve(self._caller_id, total - self._held)
            self._held = total
