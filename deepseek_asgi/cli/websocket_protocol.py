"""uvicorn's WebSocket protocol, changed so that a turn has the limits of an HTTP request.

- A message is passed on in pieces, so that the gateway counts it from its first byte. uvicorn
  would gather it unseen, and in older versions without a bound.
- A shutdown leaves the socket to the gateway, which gives a turn its grace. uvicorn would close it.
- A client that has read nothing for `send_timeout` is reset, and any other is pinged.
"""

from time import monotonic
from typing import Any, cast

from uvicorn.protocols.websockets.wsproto_impl import WSProtocol
from wsproto import events
from wsproto.connection import ConnectionState

from deepseek_asgi.asgi.handshake import ACTIVITY_EXTENSION
from deepseek_asgi.cli.watch import WatchedProtocol
from deepseek_asgi.settings import CommandSettings

# How long a client gets to answer our closing frame. A shutdown waits for that.
CLOSE_SECONDS = 1.0

_BAD_REQUEST = b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class WebSocketProtocol(WatchedProtocol, WSProtocol):
    """One client's connection, from its upgrade on."""

    def __init__(self, settings: CommandSettings, **arguments: Any) -> None:
        super().__init__(settings, **arguments)
        self.close_timeout = CLOSE_SECONDS
        self._check_interval = min(self._check_interval, settings.ping_interval)
        self._next_ping = monotonic() + settings.ping_interval
        self._activity: dict[str, float] = {}
        self._is_mid_message = False

    def data_received(self, data: bytes) -> None:
        try:
            super().data_received(data)
        except UnicodeError:
            # wsproto lets this out for a handshake's bad headers, and the loop would log it.
            self.transport.write(_BAD_REQUEST)
            self.transport.close()

    def handle_connect(self, event: events.Request) -> None:
        super().handle_connect(event)
        extensions = cast(dict[str, object], self.scope["extensions"])
        extensions[ACTIVITY_EXTENSION] = self._activity

    def handle_message(self, event: events.TextMessage | events.BytesMessage) -> None:
        piece = event.data.encode() if isinstance(event.data, str) else event.data
        self._is_mid_message = not event.message_finished
        message = {"type": "websocket.receive", "bytes": piece, "more_body": self._is_mid_message}
        self.queue.put_nowait(cast(Any, message))
        # uvicorn reads on once the queue is empty.
        if not self.read_paused:
            self.read_paused = True
            self.transport.pause_reading()

    # Its names in older uvicorns.
    handle_text = handle_bytes = handle_message

    def handle_ping(self, event: events.Ping) -> None:
        # Or pongs would pile up for a client that pings and never reads.
        if self._can_write():
            super().handle_ping(event)

    def shutdown(self) -> None:
        """Do nothing. The gateway closes the socket, and the server's own timeout bounds that."""

    def idle_seconds(self) -> float:
        if self._is_mid_message or self.transport.get_write_buffer_size():
            return 0
        if self.transport.is_closing() or self._is_serving():
            return 0
        return monotonic() - self._activity["idle_since"]

    def _is_serving(self) -> bool:
        return "idle_since" not in self._activity

    def _can_write(self) -> bool:
        is_open = self.conn.state is ConnectionState.OPEN and not self.transport.is_closing()
        return is_open and self.writable.is_set()

    def _check_deadlines(self) -> None:
        super()._check_deadlines()
        # Pings keep proxies from closing a silent socket. Behind unsent bytes, one would look
        # like progress.
        is_due = monotonic() >= self._next_ping
        if is_due and self._can_write() and not self.transport.get_write_buffer_size():
            self._next_ping = monotonic() + self._settings.ping_interval
            self.transport.write(self.conn.send(events.Ping()))
