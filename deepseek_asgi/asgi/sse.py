"""A run's events as a response of sse-starlette.

Backpressure is by pull: the next frame is asked for, and so the upstream is read, only once the
last has been written.
"""

from collections.abc import AsyncIterator
from math import inf

from sse_starlette import EventSourceResponse, ServerSentEvent

from deepseek_asgi.formats.sse import PING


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


def event_stream(frames: AsyncIterator[Frame], ping_interval: float) -> EventSourceResponse:
    """Return a response that sends the frames, and pings.

    It has no send timeout and ignores a shutdown. sse-starlette would end the stream quietly, which
    an SDK takes for a whole answer, so `Connection` sees to both and sends an error event.
    """
    return EventSourceResponse(
        frames,
        ping=ping_interval,
        ping_message_factory=lambda: Frame(PING),
        shutdown_grace_period=inf,
    )
