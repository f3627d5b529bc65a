"""uvicorn's HTTP protocol, with deadlines for the times when no request is being served.

uvicorn's one deadline is for a connection that is silent after a reply, and any byte ends it. An
ASGI app sees no connection until a request's headers are whole, and can't close one. So the
command closes a connection whose client:

- has not sent whole headers `header_timeout` after connecting, or after its first byte since a
  reply. That covers the rest of a body that has been refused, too;
- sends more than `MAX_HEADER_BYTES` of headers, or `MAX_PIPELINED` requests ahead of their turn;
- has read nothing of what was written to it for `send_timeout`.
"""

from importlib.util import find_spec
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, Any

from deepseek_asgi.cli.watch import WatchedProtocol
from deepseek_asgi.settings import CommandSettings

if TYPE_CHECKING or not find_spec("httptools"):
    from uvicorn.protocols.http.h11_impl import H11Protocol as UvicornProtocol
else:
    from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol as UvicornProtocol

# With httptools, uvicorn bounds neither. Each is checked after a read, so it is not exact.
MAX_HEADER_BYTES = 64 << 10
MAX_PIPELINED = 1000


class DeadlineProtocol(WatchedProtocol, UvicornProtocol):
    """One client's HTTP connection. Its timer covers all its requests, so a request needs none."""

    def __init__(self, settings: CommandSettings, **arguments: Any) -> None:
        super().__init__(settings, **arguments)
        self._last_served_at = monotonic()
        self._header_deadline = monotonic() + settings.header_timeout
        self._header_bytes = 0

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
        if self._is_serving() or self.transport.is_closing():
            return 0
        if self.transport.get_write_buffer_size():
            return 0
        return monotonic() - self._last_served_at

    def _is_serving(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _check_deadlines(self) -> None:
        super()._check_deadlines()
        if monotonic() >= self._header_deadline:
            self.transport.close()
