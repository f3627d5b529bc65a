"""A run's events as a response of sse-starlette.

Backpressure is by pull: the next frame is asked for, and so the upstream is read, only once the
last has been written.
"""

import asyncio
from collections.abc import AsyncIterator
from math import inf
from typing import Any

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.types import Message, Send


class Frame(ServerSentEvent):
    """Events that we have encoded. Always whole ones, since a ping can fall between any two."""

    def __init__(self, encoded: bytes) -> None:
        self._encoded = _Unlogged(encoded)

    def encode(self) -> bytes:
        return self._encoded


class _Unlogged(bytes):
    """Bytes that stay out of sse-starlette's debug log, which prints all that it sends."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<{len(self)} bytes>"

    __str__ = __repr__


class EventStream(EventSourceResponse):
    """A response that sends frames until they end or the client leaves.

    It has no send timeout and ignores a shutdown. sse-starlette would end the stream quietly, which
    an SDK takes for a whole answer, so `Connection` sees to both and sends an error event. The
    timer that it has for that also sends the pings, which saves a task for each stream.

    The arguments alone give that behaviour. The two overrides of private methods only skip work
    that is then of no use. docs/performance.md has their gain, and setup.cfg the upper bound on
    sse-starlette that they need.
    """

    def __init__(self, frames: AsyncIterator[Frame]) -> None:
        super().__init__(frames, ping=0, shutdown_grace_period=inf)

    def _send_with_timeout(self, send: Send, message: Message) -> Any:
        # Skips a cancel scope for each send, and a guard that only a synchronous iterator needs.
        return send(message)

    def _listen_for_exit_signal_with_grace(self) -> Any:
        # Skips a task that would poll in the host's event loop for as long as that runs.
        return asyncio.get_running_loop().create_future()
