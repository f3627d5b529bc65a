"""`Handler`, which gives a request a run and sees it to its end.

The middleware, the FastAPI router and the in-process client differ in how they find a request's
route and its caller. From there on they all come here, and so does each turn on a WebSocket.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol, TypeAlias

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from deepseek_asgi.asgi.client_errors import with_alias_hint
from deepseek_asgi.asgi.connection import Connection
from deepseek_asgi.asgi.routing import Match, Route
from deepseek_asgi.asgi.shutdown import (
    ForcedExit,
    SigtermWatch,
    server_is_stopping,
    shutting_down,
    wait_at_shutdown,
)
from deepseek_asgi.caller import Caller
from deepseek_asgi.core import Core
from deepseek_asgi.errors import CLIENT_GONE, GatewayError
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.settings import Settings

Identify: TypeAlias = Callable[[Request], Awaitable[Caller]]


class Consumer(Protocol):
    """Our end of one request: a `Connection`, or a turn on a WebSocket."""

    run: Run
    # Whether the client has been sent the start of a reply, and all of a successful one.
    has_started: bool
    is_delivered: bool

    async def send_error(self, error: GatewayError) -> None:
        """Tell the client of a failure, if it can still be told."""

    def close(self) -> None:
        """Clean up, ahead of the run's end."""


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
        if core.totals:
            core.totals.on_task = wait_at_shutdown

    async def handle(
        self, match: Match, identify: Identify, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Answer one HTTP request."""
        route, path_params = match
        run = self.start(route.name, scope, is_observed=route.is_observed)
        connection = Connection(
            run, scope, receive, send, self._settings, path_params, route.conventions
        )
        await self.serve(connection, partial(self._call_endpoint, route, identify, connection))

    def watch_signals(self) -> None:
        """Begin to watch for a shutdown. No lifespan does that for an app under a `Mount`."""
        self.forced_exit.watch()
        if not (self._has_served or self._is_in_process):
            # Not sooner, since a server may set its handlers after the lifespan's start.
            SigtermWatch.install()
            self._has_served = True

    def is_stopping(self) -> bool:
        """Return whether the server has been told to stop."""
        return self.forced_exit.has_begun or server_is_stopping()

    def start(self, route: str, scope: Scope, *, is_observed: bool = True) -> Run:
        """Begin a run for a request or a socket's turn. `serve` must then end it."""
        self.watch_signals()
        user_agent = Headers(scope=scope).get("user-agent", "")
        run = self._core.pipeline.start(route, is_observed=is_observed, user_agent=user_agent)
        if self.forced_exit.has_begun:
            run.cancel(shutting_down())
        return run

    async def serve(self, consumer: Consumer, answer: Callable[[], Awaitable[None]]) -> None:
        """Await `answer`, send the client any error that it raises, and end the consumer's run."""
        try:
            await self._serve(consumer, answer)
        except asyncio.CancelledError:
            # The run has ended. A server that is stopping would only log a traceback.
            if not self.is_stopping():
                raise

    async def _call_endpoint(
        self, route: Route, identify: Identify, connection: Connection
    ) -> None:
        run = connection.run
        with run.cancellable():
            if route.is_guarded:
                caller = await identify(connection.request)
                await run.admit(caller, generates=route.generates)
            continuation = await route.endpoint(self._core, run, connection)
        if continuation:
            # The run is a background task's now, which neither a disconnect nor we may end.
            run = self._core.pipeline.start(route.name, is_observed=False, caller=run.caller)
            connection.turn_to(run)
            with run.cancellable():
                await continuation(self._core, run, connection)

    async def _serve(self, consumer: Consumer, answer: Callable[[], Awaitable[None]]) -> None:
        error = None
        try:
            await answer()
        except Exception as raised:
            error = _explain(raised, consumer.run)
            await consumer.run.fail(error)
            await self._send_error(error, consumer)
        except asyncio.CancelledError:
            # Any other cancellation is the host's, which may have a reply of its own to send.
            if self.is_stopping():
                error = shutting_down()
                await self._send_error(error, consumer)
            raise
        finally:
            consumer.close()
            if consumer.is_delivered:
                error = None
            elif error is None:
                error = GatewayError(503, "The server cancelled the request.", code="cancelled")
            await consumer.run.end(error)

    async def _send_error(self, error: GatewayError, consumer: Consumer) -> None:
        if consumer.has_started and error.status != CLIENT_GONE and not self._is_in_process:
            # The host's instrumentation has seen a 200, and ends its span with our last message.
            self._core.traces.mark_request_failed(error)
        await consumer.send_error(error)


def _explain(raised: Exception, run: Run) -> GatewayError:
    if isinstance(raised, HTTPException):
        # From the owner's `auth`, or from the host's own limit on bodies.
        return GatewayError(raised.status_code, str(raised.detail), headers=raised.headers)
    error = run.explain(raised)
    if run.draft:
        error = with_alias_hint(error, run.draft.body["model"])
    # The frames hold the request, and would keep it alive in a cycle.
    error.__context__ = None
    error.__cause__ = None
    return error.with_traceback(None)
