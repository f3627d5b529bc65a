"""Streams, through sse-starlette.

Backpressure is by pull: the next frames are asked for, and so the upstream is read, only once the
last have been written. The send deadline and shutdown are the `Responder`'s, since they apply to
every request and must end a stream with an error event, not quietly.
"""

import asyncio
from collections.abc import AsyncGenerator
from math import inf
from typing import Any, TypeAlias

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.types import Message, Send

from deepseek_asgi.formats.sse import PING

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


class EventStream(EventSourceResponse):
    """Less the send deadline and the watch for shutdown, which are the `Responder`'s.

    The two overrides of private methods save the cost of that work. If they were no longer called,
    the result would be the same, given these arguments. We also lose a guard against sending after
    a cancellation, which only a synchronous iterator needs.
    """

    def __init__(self, frames: Frames, ping_interval: float) -> None:
        super().__init__(
            frames, ping=ping_interval, ping_message_factory=_ping, shutdown_grace_period=inf
        )

    def _send_with_timeout(self, send: Send, message: Message) -> Any:
        return send(message)

    def _listen_for_exit_signal_with_grace(self) -> Any:
        return asyncio.get_running_loop().create_future()


def _ping() -> Frame:
    return Frame(PING)
