"""`WatchedProtocol`: what the command's HTTP and WebSocket connections have in common."""

import asyncio
import socket
import struct
import sys
from abc import ABC, abstractmethod
from contextlib import suppress
from time import monotonic
from typing import Any

from deepseek_asgi.settings import CommandSettings

# How many times a connection is checked within the shorter of its two timeouts.
CHECKS_PER_TIMEOUT = 10
# The shortest time between two checks.
MIN_CHECK_SECONDS = 0.05

# `struct linger`, switched on with no time: closing then discards what the kernel holds.
_NO_LINGER = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)


class WatchedProtocol(asyncio.Protocol, ABC):
    """A mixin for uvicorn's protocols that checks a connection's deadlines on one timer.

    It resets the connection once the client has read nothing for `send_timeout`. A subclass
    extends `_check_deadlines` with deadlines of its own.
    """

    # Set by uvicorn's protocol.
    loop: asyncio.AbstractEventLoop
    transport: asyncio.Transport

    def __init__(self, settings: CommandSettings, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._settings = settings
        shorter_timeout = min(settings.header_timeout, settings.send_timeout)
        self._check_interval = max(shorter_timeout / CHECKS_PER_TIMEOUT, MIN_CHECK_SECONDS)
        self._unsent_bytes = 0
        self._last_sent_at = monotonic()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._schedule_check()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    @abstractmethod
    def idle_seconds(self) -> float:
        """Return how long the connection has been without work, or 0 if it has some."""

    @abstractmethod
    def _is_serving(self) -> bool:
        """Return whether the gateway is answering a request on this connection."""

    def _schedule_check(self) -> None:
        self._timer = self.loop.call_later(self._check_interval, self._check_deadlines)

    def _check_deadlines(self) -> None:
        self._schedule_check()
        now = monotonic()
        unsent_bytes = self.transport.get_write_buffer_size()
        if not unsent_bytes or unsent_bytes != self._unsent_bytes:
            self._unsent_bytes = unsent_bytes
            self._last_sent_at = now
        if now - self._last_sent_at >= self._send_timeout():
            self._reset()

    def _send_timeout(self) -> float:
        if self._is_serving() and not self.transport.is_closing():
            # The gateway's own deadline goes first, so that its record says `client_stalled`.
            # That starts with its next send, which may be a ping, and is looked at twice a second.
            return self._settings.send_timeout + self._settings.ping_interval + 1
        return self._settings.send_timeout

    def _reset(self) -> None:
        """Drop the connection with all that is unsent, which `close` would wait for without end."""
        with suppress(OSError):
            connection = self.transport.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
        self.transport.abort()
