"""A run's events as a response of sse-starlette.

Backpressure is by pull: the next frame is asked for, and so the upstream is read, only once the
last has been written.
"""

from typing import Any

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.types import Message, Receive, Scope, Send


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
    """A response that sends frames until they end, in the task that calls it.

    sse-starlette would race it against three more tasks: for pings, a disconnect and a shutdown.
    `Connection` sees to those and to the send timeout, as it must for a whole reply anyway. It also
    ends a stream with an error event, where a quiet end would look like a whole answer to an SDK.

    This takes two private methods, so setup.cfg has an upper bound on sse-starlette.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._stream_response(send)

    def _send_with_timeout(self, send: Send, message: Message) -> Any:
        # Skips a cancel scope for each send.
        return send(message)
