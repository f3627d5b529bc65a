"""`Handler`, which gives a request a run and sees it to its end.

The middleware, the FastAPI router and the in-process client differ in how they find a request's
route and its caller. From there on they all come here.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from deepseek_asgi.asgi.connection import Connection
from deepseek_asgi.asgi.routing import Match, Route
from deepseek_asgi.asgi.shutdown import ForcedExit, SigtermWatch, server_is_stopping, shutting_down
from deepseek_asgi.caller import Caller
from deepseek_asgi.core import Core
from deepseek_asgi.errors import CLIENT_GONE, GatewayError
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.settings import Settings

Identify: TypeAlias = Callable[[Request], Awaitable[Caller]]


class Handler:
    """Serves requests whose route is known.

    `is_in_process` says that they are calls from the host's own code, and not a server's requests.
    """

    def __init__(self, core: Core, settings: Settings, *, is_in_process: bool = False) -> None:
        self.forced_exit = ForcedExit(core.aclose)
        self._core = core
        self._settings = settings
        self._is_in_process = is_in_process
        self._has_served = False

    async def handle(
        self, match: Match, identify: Identify, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Answer one request."""
        route, path_params = match
        # Here too, since no lifespan reaches an app under a `Mount`.
        self.forced_exit.watch()
        if not (self._has_served or self._is_in_process):
            # Not sooner, since a server may set its handlers after the lifespan's start.
            SigtermWatch.install()
            self._has_served = True
        run = self._core.pipeline.start(route.name, is_observed=route.is_observed)
        connection = Connection(run, scope, receive, send, self._settings, path_params)
        if self.forced_exit.has_begun:
            run.cancel(shutting_down())
        try:
            await self._serve(route, identify, run, connection)
        except asyncio.CancelledError:
            # The run has ended. A server that is stopping would only log a traceback.
            if not self._is_stopping():
                raise

    def _is_stopping(self) -> bool:
        return self.forced_exit.has_begun or server_is_stopping()

    async def _serve(
        self, route: Route, identify: Identify, run: Run, connection: Connection
    ) -> None:
        error = None
        try:
            with run.cancellable():
                if route.is_guarded:
                    caller = await identify(connection.request)
                    await run.admit(caller, generates=route.generates)
                sequel = await route.endpoint(self._core, run, connection)
            if sequel:
                # The run is a background task's now, which neither a disconnect nor we may end.
                run = self._core.pipeline.start(route.name, is_observed=False, caller=run.caller)
                connection.turn_to(run)
                with run.cancellable():
                    await sequel(self._core, run, connection)
        except Exception as raised:
            error = _explain(raised, run)
            await run.fail(error)
            await self._send_error(error, connection)
        except asyncio.CancelledError:
            # Any other cancellation is the host's, which may have a reply of its own to send.
            if self._is_stopping():
                error = shutting_down()
                await self._send_error(error, connection)
            raise
        finally:
            connection.close()
            if connection.is_delivered:
                error = None
            elif error is None:
                error = GatewayError(503, "The server cancelled the request.", code="cancelled")
            await run.end(error)

    async def _send_error(self, error: GatewayError, connection: Connection) -> None:
        if connection.has_started and error.status != CLIENT_GONE and not self._is_in_process:
            # The host's instrumentation has seen a 200, and ends its span with our last message.
            self._core.traces.mark_request_failed(error)
        await connection.send_error(error)


def _explain(raised: Exception, run: Run) -> GatewayError:
    if isinstance(raised, HTTPException):
        # From the owner's `auth`, or from the host's own limit on bodies.
        return GatewayError(raised.status_code, str(raised.detail), headers=raised.headers)
    error = run.explain(raised)
    # The frames hold the request, and would keep it alive in a cycle.
    error.__context__ = None
    error.__cause__ = None
    return error.with_traceback(None)
