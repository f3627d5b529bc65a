"""The ASGI app: it takes the requests that are ours, and passes all else to the host."""

import asyncio
import sys
from functools import cached_property

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deepseek_asgi.asgi import host_first
from deepseek_asgi.asgi.access import AccessControl
from deepseek_asgi.asgi.handler import Handler
from deepseek_asgi.asgi.handshake import http_scope, no_websocket, refusing_send
from deepseek_asgi.asgi.lifespan import share_lifespan
from deepseek_asgi.asgi.routing import RouteTable
from deepseek_asgi.core import Core
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.ids import new_request_id
from deepseek_asgi.settings import Settings


class GatewayApp:
    """Serves a gateway over HTTP and WebSocket, in front of a host app or of `no_host`.

    `settings` are the core's own, unless this app has another prefix or other routes.
    """

    def __init__(
        self, host: ASGIApp, core: Core, access: AccessControl, settings: Settings
    ) -> None:
        self.core = core
        self.access = access
        self._host = host
        self._settings = settings
        self._routes = RouteTable(settings, has_host=host is not no_host)
        self._handler = Handler(core, settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._share_lifespan(scope, receive, send)
            return
        if scope["type"] == "websocket" and self._routes.takes_websocket(scope):
            await self._websocket_app(scope, receive, send)
            return
        match = self._routes.match(scope) if scope["type"] == "http" else None
        if match is None:
            await self._host(scope, receive, send)
            return
        if match[0].yields_to_host:
            limit = self.core.settings.max_body_bytes
            receive_anew = await host_first.offer(self._host, scope, receive, send, limit)
            if receive_anew is None:
                return
            receive = receive_anew
        await self._handler.handle(match, self.access.identify, scope, receive, send)

    @cached_property
    def _websocket_app(self) -> ASGIApp:
        from deepseek_asgi.asgi.websocket import WebSocketApp

        return WebSocketApp(self.core, self._settings, self._handler, self.access.identify)

    async def _share_lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run the lifespan. A server that stops may cancel it, which is no failure to log.

        uvicorn does so at a forced exit, and older ones at a signal during the start-up.
        """
        forced_exit = self._handler.forced_exit
        forced_exit.watch()

        async def send_unless_cancelled(message: Message) -> None:
            # Starlette reports its own cancellation, with a traceback as the message.
            is_cancelled = isinstance(sys.exception(), asyncio.CancelledError)
            if not (is_cancelled and forced_exit.is_server_stopping):
                await send(message)

        try:
            await share_lifespan(self._host, self.core, scope, receive, send_unless_cancelled)
        except asyncio.CancelledError:
            if not forced_exit.is_server_stopping:
                raise


async def no_host(scope: Scope, receive: Receive, send: Send) -> None:
    """Stand in for the host app when the gateway is alone."""
    if scope["type"] == "websocket":
        await receive()
        error = no_websocket("There is no WebSocket route at this path.")
        scope, send = http_scope(scope), refusing_send(scope, send)
    elif scope["type"] == "http":
        error = _no_route(scope["method"], scope["path"])
    else:
        return
    headers = {"x-request-id": new_request_id()}
    await JSONResponse(error.envelope(), error.status, headers)(scope, receive, send)


def _no_route(method: str, path: str) -> GatewayError:
    if path.rstrip("/").endswith("/embeddings"):
        advice = "DeepSeek has no embeddings. Give your client another provider for those."
    elif path.startswith("/v1/v1/"):
        advice = "Your client adds /v1 itself, as Anthropic's do, so leave it out of the base URL."
    else:
        advice = (
            "This gateway has chat/completions, responses, conversations, completions, messages, "
            "files and models, under its prefix (usually /v1), unless its `routes` leave some out."
        )
    message = f"There is no route {method} {path[:200]}. {advice}"
    return GatewayError(404, message, code="unknown_url")
