"""`Socket`: our end of one WebSocket, which answers its messages one at a time."""

import asyncio
from contextlib import suppress
from math import inf
from time import monotonic
from typing import NamedTuple

import anyio
from starlette import status
from starlette.types import Message, Send

from deepseek_asgi.asgi.connection import ERROR_SEND_SECONDS, client_stalled, upload_timed_out
from deepseek_asgi.asgi.handler import Handler
from deepseek_asgi.asgi.handshake import ACTIVITY_EXTENSION
from deepseek_asgi.asgi.shutdown import TICK_SECONDS, Grace, shutting_down
from deepseek_asgi.asgi.websocket.events import error_event
from deepseek_asgi.asgi.websocket.exchange import Client, Exchange
from deepseek_asgi.asgi.websocket.inbox import ClientMessage, Inbox
from deepseek_asgi.errors import GatewayError, bad_request, client_left
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.settings import Settings

# OpenAI's limit, at which its clients know to connect anew.
MAX_AGE_SECONDS = 3600


class Closing(NamedTuple):
    """How a socket is closed: with which code, and after which error, if any."""

    code: int
    error: GatewayError | None = None


class Socket:
    """Serves one WebSocket, from accepting it to closing it.

    A turn is cancelled if the client leaves or stalls, or if a shutdown's grace period ends. Any
    other reason to close waits for the turn's end.
    """

    def __init__(
        self, handler: Handler, settings: Settings, client: Client, inbox: Inbox, send: Send
    ) -> None:
        self._handler = handler
        self._settings = settings
        self._client = client
        self._inbox = inbox
        self._send = send
        extensions = client.handshake.scope.get("extensions") or {}
        self._activity: dict[str, float] = extensions.get(ACTIVITY_EXTENSION, {})
        self._expires_at = monotonic() + MAX_AGE_SECONDS
        self._send_deadline = inf
        self._grace = Grace(settings.shutdown_grace)
        self._closing: Closing | None = None
        # What there is to interrupt: a turn's run, or else the wait for a message.
        self._run: Run | None = None
        self._wait = anyio.CancelScope()

    async def serve(self) -> None:
        """Answer messages until there is a reason to close."""
        try:
            await self._send_message({"type": "websocket.accept"})
        except GatewayError:
            return
        try:
            async with asyncio.TaskGroup() as tasks:
                listening = tasks.create_task(self._listen())
                watching = tasks.create_task(self._watch_deadlines())
                while message := await self._next_message():
                    await self._answer(message, tasks)
                await self._close()
                listening.cancel()
                watching.cancel()
        except asyncio.CancelledError:
            # Any turn has ended. A server that is stopping would only log a traceback.
            if not self._handler.is_stopping():
                raise

    async def _next_message(self) -> ClientMessage | None:
        """Wait for a message. Return None once the socket is to be closed."""
        self._check_between_turns()
        if self._closing:
            return None
        self._activity["idle_since"] = monotonic()
        with anyio.CancelScope() as self._wait:
            message = await self._inbox.get()
            self._activity.clear()
            return message
        return None

    async def _answer(self, message: ClientMessage, tasks: asyncio.TaskGroup) -> None:
        if self._closing:
            message.release()
            return
        run = self._handler.start(RESPONSES.name, self._client.handshake.scope)
        self._run = run
        exchange = Exchange(run, self._client, message, self._send_event)
        # In a task of its own, so that the next turn need not wait for this one's `on_usage`.
        tasks.create_task(self._handler.serve(exchange, exchange.answer))
        await run.ended.wait()
        self._run = None
        if not run.is_admitted:
            self._begin_closing(Closing(status.WS_1008_POLICY_VIOLATION))

    # Sending.

    async def _send_event(self, event: JSON) -> None:
        await self._send_message({"type": "websocket.send", "text": encode(event).decode()})

    async def _send_message(self, message: Message) -> None:
        self._send_deadline = monotonic() + self._settings.send_timeout
        try:
            await self._send(message)
        except (OSError, RuntimeError):
            # Servers raise either for a socket that is closed.
            self._begin_closing(Closing(status.WS_1001_GOING_AWAY))
            raise client_left() from None
        except asyncio.CancelledError:
            # The event is lost, and the client might wait for it without end.
            self._begin_closing(Closing(status.WS_1011_INTERNAL_ERROR))
            raise
        finally:
            self._send_deadline = inf

    async def _close(self) -> None:
        assert self._closing
        code, error = self._closing
        with anyio.move_on_after(ERROR_SEND_SECONDS), suppress(GatewayError):
            if error:
                await self._send_event(error_event(error))
            await self._send_message({"type": "websocket.close", "code": code})

    # Reasons to close.

    async def _listen(self) -> None:
        try:
            code = await self._inbox.listen()
        except GatewayError as error:
            self._begin_closing(Closing(status.WS_1008_POLICY_VIOLATION, error))
            return
        # uvicorn closes a host app's sockets with this code as soon as it is told to stop.
        is_shutdown = code == status.WS_1012_SERVICE_RESTART
        self._abort(shutting_down() if is_shutdown else client_left(), status.WS_1001_GOING_AWAY)

    async def _watch_deadlines(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if monotonic() >= self._send_deadline:
                self._abort(client_stalled(), status.WS_1008_POLICY_VIOLATION)
            elif self._grace.is_over():
                self._abort(shutting_down(), status.WS_1012_SERVICE_RESTART)
            elif self._run is None:
                self._check_between_turns()

    def _check_between_turns(self) -> None:
        if self._handler.is_stopping():
            self._begin_closing(Closing(status.WS_1012_SERVICE_RESTART))
        elif monotonic() >= self._expires_at:
            self._begin_closing(Closing(status.WS_1000_NORMAL_CLOSURE, _too_old()))
        elif monotonic() >= self._inbox.upload_deadline:
            error = upload_timed_out(self._settings.upload_timeout)
            self._begin_closing(Closing(status.WS_1008_POLICY_VIOLATION, error))

    def _abort(self, error: GatewayError, code: int) -> None:
        self._begin_closing(Closing(code))
        if self._run:
            self._run.cancel(error)

    def _begin_closing(self, closing: Closing) -> None:
        self._closing = self._closing or closing
        self._wait.cancel()


def _too_old() -> GatewayError:
    message = f"This socket has reached its limit of {MAX_AGE_SECONDS // 60} minutes. Open another."
    return bad_request(message, None, "websocket_connection_limit_reached")
