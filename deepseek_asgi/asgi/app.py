"""The ASGI app: it gives each request of ours a run, and passes all else to the host."""

import asyncio
import sys

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deepseek_asgi.asgi.access import AccessControl
from deepseek_asgi.asgi.connection import Connection
from deepseek_asgi.asgi.lifespan import share_lifespan
from deepseek_asgi.asgi.routing import Route, Router
from deepseek_asgi.asgi.shutdown import ForcedExit, server_is_stopping, shutting_down
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.gateway import Gateway
from deepseek_asgi.pipeline.run import Run, new_request_id


class GatewayApp:
    """Serves a gateway over HTTP, in front of a host app or of `no_host`."""

    def __init__(self, host: ASGIApp, gateway: Gateway, access: AccessControl) -> None:
        access.check_caller_ids(gateway.settings.callers)
        self.gateway = gateway
        self.access = access
        self._host = host
        self._router = Router(gateway.settings, has_host=host is not no_host)
        self._forced_exit = ForcedExit(gateway.aclose)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._share_lifespan(scope, receive, send)
            return
        match = self._router.match(scope) if scope["type"] == "http" else None
        if match is None:
            await self._host(scope, receive, send)
            return
        route, path_param = match
        # Here too, since no lifespan reaches an app under a `Mount`.
        self._forced_exit.watch()
        run = self.gateway.pipeline.start(route.name, is_observed=route.is_observed)
        connection = Connection(run, scope, receive, send, self.gateway.settings, path_param)
        if self._forced_exit.has_begun:
            run.cancel(shutting_down())
        try:
            await self._serve(route, run, connection)
        except asyncio.CancelledError:
            # The run has ended. A server that is stopping would only log a traceback.
            if not self._is_stopping():
                raise

    async def _share_lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run the lifespan, which a forced exit cancels. That is no failure, and is not logged."""
        self._forced_exit.watch()

        async def send_unless_cancelled(message: Message) -> None:
            # Starlette reports its own cancellation, with a traceback as the message.
            is_cancelled = isinstance(sys.exception(), asyncio.CancelledError)
            if not (is_cancelled and self._forced_exit.has_begun):
                await send(message)

        try:
            await share_lifespan(self._host, self.gateway, scope, receive, send_unless_cancelled)
        except asyncio.CancelledError:
            if not self._forced_exit.has_begun:
                raise

    def _is_stopping(self) -> bool:
        return self._forced_exit.has_begun or server_is_stopping()

    async def _serve(self, route: Route, run: Run, connection: Connection) -> None:
        error = None
        try:
            with run.cancellable():
                if route.is_guarded:
                    caller = await self.access.identify(connection.request)
                    await run.admit(caller, generates=route.generates)
                await route.endpoint(self.gateway, run, connection)
        except Exception as raised:
            error = _explain(raised, run)
            await connection.send_error(error)
        except asyncio.CancelledError:
            # Any other cancellation is the host's, which may have a reply of its own to send.
            if self._is_stopping():
                error = shutting_down()
                await connection.send_error(error)
            raise
        finally:
            connection.close()
            if connection.is_delivered:
                error = None
            elif error is None:
                error = GatewayError(503, "The server cancelled the request.", code="cancelled")
            await run.end(error)


def _explain(raised: Exception, run: Run) -> GatewayError:
    if isinstance(raised, HTTPException):
        # From the owner's `auth`, or from the host's own limit on bodies.
        return GatewayError(raised.status_code, str(raised.detail), headers=raised.headers)
    error = run.explain(raised)
    # The frames hold the request, and would keep it alive in a cycle.
    error.__context__ = None
    error.__cause__ = None
    return error.with_traceback(None)


async def no_host(scope: Scope, receive: Receive, send: Send) -> None:
    """Stand in for the host app when the gateway is alone."""
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
    elif scope["type"] == "http":
        message = (
            f"There is no route {scope['method']} {scope['path'][:200]}. This gateway serves "
            "chat/completions, responses, completions and models, under its prefix (usually /v1)."
        )
        error = GatewayError(404, message, code="unknown_url")
        headers = {"x-request-id": new_request_id()}
        await JSONResponse(error.envelope(), 404, headers)(scope, receive, send)
