"""uvicorn's HTTP protocol, with deadlines for the times when no request is being served.

uvicorn's one deadline is for a connection that is silent after a reply, and any byte ends it. An
ASGI app sees no connection until a request's headers are whole, and can't close one. So the
command closes a connection whose client:

- has not sent whole headers `header_timeout` after connecting, or after its first byte since a
  reply. That covers the rest of a body that has been refused, too;
- sends more than `MAX_HEADER_BYTES` of headers, or `MAX_PIPELINED` requests ahead of their turn;
- has taken nothing of what was written to it for `send_timeout`.
"""

import asyncio
import socket
import struct
import sys
from contextlib import suppress
from importlib.util import find_spec
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, Any

from deepseek_asgi.settings import CommandSettings

if TYPE_CHECKING or not find_spec("httptools"):
    from uvicorn.protocols.http.h11_impl import H11Protocol as UvicornProtocol
else:
    from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol as UvicornProtocol

# With httptools, uvicorn bounds neither. A read or two may come on top of each.
MAX_HEADER_BYTES = 64 << 10
MAX_PIPELINED = 1000
# How often in the shorter of the two timeouts a connection is looked at, and at most how often.
CHECKS_PER_TIMEOUT = 10
MIN_CHECK_SECONDS = 0.05

# `struct linger`, switched on with no time: closing then discards what the kernel holds.
_NO_LINGER = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)


def check_interval(settings: CommandSettings) -> float:
    """Return how often a connection's deadlines are looked at."""
    shorter_timeout = min(settings.header_timeout, settings.send_timeout)
    return max(shorter_timeout / CHECKS_PER_TIMEOUT, MIN_CHECK_SECONDS)


class SendWatch:
    """Resets a connection whose client has stopped taking what is written to it."""

    def __init__(self, transport: asyncio.Transport, settings: CommandSettings) -> None:
        self._transport = transport
        self._settings = settings
        self._unsent_bytes = 0
        self._last_sent_at = monotonic()

    def check(self, is_serving: bool) -> None:
        """Note any progress, and reset the connection if there has been none for too long."""
        now = monotonic()
        unsent_bytes = self._transport.get_write_buffer_size()
        if not unsent_bytes or unsent_bytes != self._unsent_bytes:
            self._unsent_bytes = unsent_bytes
            self._last_sent_at = now
        if now - self._last_sent_at >= self._timeout(is_serving):
            self._reset()

    def _timeout(self, is_serving: bool) -> float:
        if is_serving and not self._transport.is_closing():
            # The gateway's own deadline goes first, so that its record says `client_stalled`.
            # That starts with its next send, which may be a ping, and is looked at twice a second.
            return self._settings.send_timeout + self._settings.ping_interval + 1
        return self._settings.send_timeout

    def _reset(self) -> None:
        """Drop the connection with all that is unsent, which `close` would wait for without end."""
        with suppress(OSError):
            connection = self._transport.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
        self._transport.abort()


class DeadlineProtocol(UvicornProtocol):
    """One client's connection. One timer looks at its deadlines, so a request needs none."""

    def __init__(self, settings: CommandSettings, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._settings = settings
        self._check_interval = check_interval(settings)
        self._last_served_at = monotonic()
        self._header_deadline = monotonic() + settings.header_timeout
        self._header_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._send_watch = SendWatch(transport, self._settings)
        self._timer = self.loop.call_later(self._check_interval, self._check_deadlines)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        scope_before = self.scope
        super().data_received(data)
        if self._is_serving():
            self._header_deadline = inf
        elif self._header_deadline == inf:
            self._header_deadline = monotonic() + self._settings.header_timeout

        # With httptools a request has a scope from its first byte, and a cycle after its headers.
        has_whole_headers = self.cycle is not None and self.cycle.scope is self.scope
        if has_whole_headers or self.scope is not scope_before:
            self._header_bytes = 0
        else:
            self._header_bytes += len(data)
        pipelined = getattr(self, "pipeline", ())
        if self._header_bytes > MAX_HEADER_BYTES or len(pipelined) > MAX_PIPELINED:
            self.transport.abort()

    def handle_websocket_upgrade(self, *arguments: Any) -> None:
        # The connection goes to another protocol, which has deadlines of its own.
        self._timer.cancel()
        super().handle_websocket_upgrade(*arguments)

    def on_response_complete(self) -> None:
        self._last_served_at = monotonic()
        super().on_response_complete()  # type: ignore[no-untyped-call,unused-ignore]

    def idle_seconds(self) -> float:
        """Return how long this connection has been without a request, or 0 if it has work."""
        if self._is_serving() or self.transport.is_closing():
            return 0
        if self.transport.get_write_buffer_size():
            return 0
        return monotonic() - self._last_served_at

    def _is_serving(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _check_deadlines(self) -> None:
        self._timer = self.loop.call_later(self._check_interval, self._check_deadlines)
        self._send_watch.check(self._is_serving())
        if monotonic() >= self._header_deadline:
            self.transport.close()
