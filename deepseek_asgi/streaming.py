"""Streams, through sse-starlette.

Backpressure is by pull: the next frames are asked for, and so the upstream is read, only once the
last have been written. Disconnects, the send deadline and shutdown are the `Responder`'s, since
they apply to every request and must end a stream with an error event, not quietly.
"""

from collections.abc import AsyncGenerator
from math import inf
from typing import TypeAlias

import anyio
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.types import Message, Scope, Send

from deepseek_asgi.settings import Settings
from deepseek_asgi.wire.sse import PING

Frames: TypeAlias = AsyncGenerator["Frame", None]


class Frame(ServerSentEvent):
    """Events that we have framed. Always whole ones, since a ping can fall between any two."""

    def __init__(self, framed: bytes) -> None:
        self._framed = _Unlogged(framed)

    def encode(self) -> bytes:
        return self._framed


class _Unlogged(bytes):
    """Stays out of sse-starlette's debug log, which prints all that it sends."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<{len(self)} bytes>"

    __str__ = __repr__


async def stream(frames: Frames, scope: Scope, send: Send, settings: Settings) -> None:
    response = EventSourceResponse(
        frames, ping=settings.ping_interval, ping_message_factory=_ping, shutdown_grace_period=inf
    )
    await response(scope, _never, send)


def _ping() -> Frame:
    return Frame(PING)


async def _never() -> Message:
    await anyio.sleep_forever()
    raise AssertionError
