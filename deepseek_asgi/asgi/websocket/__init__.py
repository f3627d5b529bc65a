"""WebSocket mode of the Responses API. It is imported at the first handshake.

WebSocketApp   admits a handshake, and bounds the sockets
  Socket       one connection: takes its messages in turn, keeps its deadlines, and closes it
    Inbox      reads the client's messages, and counts their memory
    Exchange   one message and its answer. It consumes a run, as `Connection` does over HTTP
"""

from collections import Counter

from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from deepseek_asgi.asgi.connection import Connection
from deepseek_asgi.asgi.handler import Handler, Identify
from deepseek_asgi.asgi.handshake import http_scope, no_websocket, refusing_send
from deepseek_asgi.asgi.websocket.exchange import Client
from deepseek_asgi.asgi.websocket.inbox import Inbox
from deepseek_asgi.asgi.websocket.socket import Socket
from deepseek_asgi.caller import Caller
from deepseek_asgi.core import Core
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.pipeline.buffers import Buffers
from deepseek_asgi.pipeline.history.lanes import Lanes
from deepseek_asgi.settings import Settings

MAX_SOCKETS = 4000
MAX_SOCKETS_PER_CALLER = 1000
# The histories that sockets keep may take this share of `max_buffered_bytes`, on top of it. They
# are counted apart, so that idle sockets can't leave requests without room.
HISTORY_SHARE = 0.25


class WebSocketApp:
    """The ASGI app for the WebSockets of one mount."""

    def __init__(
        self, core: Core, settings: Settings, handler: Handler, identify: Identify
    ) -> None:
        self._buffers = core.pipeline.buffers
        self._settings = settings
        self._handler = handler
        self._identify = identify
        self._sockets_by_caller: Counter[str] = Counter()
        room = max(int(settings.max_buffered_bytes * HISTORY_SHARE), settings.max_body_bytes)
        self._history_buffers = Buffers(settings.max_body_bytes, room)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (await receive())["type"] != "websocket.connect":
            return
        self._handler.watch_signals()
        request = Request(http_scope(scope))
        try:
            caller = await self._identify(request)
            self._check_room(caller)
        except Exception as error:
            await self._refuse(error, request, receive, refusing_send(scope, send))
            return

        self._sockets_by_caller[caller.id] += 1
        lanes = Lanes(self._history_buffers, caller.id)
        client = Client(request, caller.id, self._identify, lanes)
        inbox = Inbox(receive, self._buffers, caller.id, self._settings.upload_timeout)
        try:
            await Socket(self._handler, self._settings, client, inbox, send).serve()
        finally:
            inbox.clear()
            lanes.clear()
            self._sockets_by_caller[caller.id] -= 1
            if not self._sockets_by_caller[caller.id]:
                del self._sockets_by_caller[caller.id]

    def _check_room(self, caller: Caller) -> None:
        if self._sockets_by_caller[caller.id] >= MAX_SOCKETS_PER_CALLER:
            raise _too_many(f"You have {MAX_SOCKETS_PER_CALLER} WebSockets open already.")
        if self._sockets_by_caller.total() >= MAX_SOCKETS:
            raise _too_many("The gateway has too many WebSockets open just now.")

    async def _refuse(
        self, error: Exception, request: Request, receive: Receive, send: Send
    ) -> None:
        """Answer and log a handshake as any refused request. One that is accepted has no run."""

        async def fail() -> None:
            raise error

        run = self._handler.start("websocket", request.scope)
        connection = Connection(run, request.scope, receive, send, self._settings, ())
        await self._handler.serve(connection, fail)


def _too_many(cause: str) -> GatewayError:
    return no_websocket(cause, "too_many_websockets")
