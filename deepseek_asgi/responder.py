"""Our end of one client's connection: what it sends and gets, and whether it is still there."""

import asyncio
import signal
from contextlib import suppress
from typing import NamedTuple

import anyio
from sse_starlette.sse import AppStatus
from starlette.types import Message, Receive, Send

from deepseek_asgi.alarm import Alarm
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.exchange import Exchange
from deepseek_asgi.settings import Settings
from deepseek_asgi.streaming import Frames, stream
from deepseek_asgi.wire import sse
from deepseek_asgi.wire.codec import JSON, encode

CLIENT_GONE = 499
SHUTDOWN_POLL_SECONDS = 0.5
FAREWELL_SECONDS = 2.0


class Document(NamedTuple):
    content_type: str
    body: bytes


class Responder:
    """Work for the request runs in `cancel_scope`. Whatever cancels it leaves an `interruption`."""

    def __init__(
        self, exchange: Exchange, receive: Receive, send: Send, settings: Settings
    ) -> None:
        self.cancel_scope = anyio.CancelScope()
        self.interruption: GatewayError | None = None
        self._exchange = exchange
        self._receive = receive
        self._send = send
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._alarm = Alarm(self._client_too_slow)
        self._shutdown_timer = self._loop.call_later(SHUTDOWN_POLL_SECONDS, self._poll_shutdown)
        self._listener: asyncio.Task[None] | None = None
        self._stream_start: Message = {}
        self._is_sending = False
        self._is_complete = False

    async def read_body(self) -> bytes:
        share = self._exchange.share
        declared = self._exchange.http.headers.get("content-length", "")
        if declared.isdecimal():
            share.check_limit(int(declared))
        pieces, more = [], True
        self._alarm.set(self._settings.upload_timeout)
        while more:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise _client_left()
            pieces.append(message.get("body", b""))
            share.take(len(pieces[-1]))
            more = message.get("more_body", False)
        self._alarm.clear()
        return b"".join(pieces)

    def listen_for_disconnect(self) -> None:
        # Servers don't cancel a handler whose client has left: only `receive()` tells.
        self._listener = self._loop.create_task(self._listen())

    async def send_reply(self, reply: JSON | Document | Frames) -> None:
        if isinstance(reply, dict):
            await self._send_whole(200, Document("application/json", encode(reply)), {})
        elif isinstance(reply, Document):
            await self._send_whole(200, reply, {})
        else:
            await stream(reply, self._exchange.http.scope, self._send_streamed, self._settings)

    async def send_error(self, error: GatewayError) -> None:
        """The one place that renders an error: as a response if it still can, else an event."""
        exchange = self._exchange
        if self._is_complete or error.status == CLIENT_GONE:
            return
        with anyio.move_on_after(FAREWELL_SECONDS), suppress(OSError):
            if not exchange.context.has_answered:
                document = Document("application/json", encode(error.envelope()))
                await self._send_whole(error.status, document, error.headers)
                return
            farewell = b""
            if exchange.relays and not exchange.is_delivered:
                answer = exchange.relays[-1].answer
                farewell = answer.frame([answer.error_event(error)])
            await self._send({"type": "http.response.body", "body": farewell})

    def close(self) -> None:
        self._alarm.close()
        self._shutdown_timer.cancel()
        self._stop_listening()

    async def _send_whole(self, status: int, document: Document, headers: dict[str, str]) -> None:
        describing = {
            "content-type": document.content_type,
            "content-length": str(len(document.body)),
        }
        start = {"type": "http.response.start", "status": status, "headers": []}
        self._stop_listening()
        await self._start(start, headers | describing)
        await self._send_in_time({"type": "http.response.body", "body": document.body})
        self._is_complete = True
        self._exchange.is_delivered = status == 200

    async def _send_streamed(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            # Held until the first event or ping, so that an early failure gets a real status.
            self._stream_start = message
            return
        if self._is_sending and message["body"] == sse.PING:
            return
        if not self._exchange.context.has_answered:
            await self._start(self._stream_start, {})
        if not message["more_body"]:
            self._stop_listening()
        await self._send_in_time(message)
        self._is_complete = not message["more_body"]

    async def _start(self, message: Message, headers: dict[str, str]) -> None:
        self._exchange.context.has_answered = True
        headers = self._exchange.headers() | headers
        encoded = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
        await self._send_in_time({**message, "headers": [*message["headers"], *encoded]})

    async def _send_in_time(self, message: Message) -> None:
        self._is_sending = True
        self._alarm.set(self._settings.send_timeout)
        try:
            await self._send(message)
        except OSError:
            # Some servers say so when the client has left.
            raise _client_left() from None
        self._alarm.clear()
        self._is_sending = False

    async def _listen(self) -> None:
        with suppress(Exception):
            while (await self._receive())["type"] != "http.disconnect":
                await anyio.lowlevel.checkpoint()
            self._interrupt(_client_left())

    def _stop_listening(self) -> None:
        if self._listener is not None:
            self._listener.cancel()
            self._listener = None

    def _interrupt(self, error: GatewayError) -> None:
        self.interruption = self.interruption or error
        self.cancel_scope.cancel()

    def _client_too_slow(self) -> None:
        if self._is_sending:
            error = GatewayError(CLIENT_GONE, "The client stopped reading.", code="client_stalled")
        else:
            message = f"The body did not arrive within {self._settings.upload_timeout:g} seconds."
            error = GatewayError(
                408, message, code="upload_timeout", headers={"connection": "close"}
            )
        self._interrupt(error)

    def _poll_shutdown(self) -> None:
        if _server_is_stopping():
            message = "The gateway is shutting down, and the answer was not finished in time."
            error = GatewayError(503, message, code="shutting_down")
            timer = self._loop.call_later(self._settings.shutdown_grace, self._interrupt, error)
        else:
            timer = self._loop.call_later(SHUTDOWN_POLL_SECONDS, self._poll_shutdown)
        self._shutdown_timer = timer


def _server_is_stopping() -> bool:
    # ASGI has no word for this. sse-starlette's flag is set only if it was imported before uvicorn
    # took the signal, so ask the server that owns the signal's handler too.
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return bool(getattr(server, "should_exit", AppStatus.should_exit))


def _client_left() -> GatewayError:
    return GatewayError(CLIENT_GONE, "The client left before the answer's end.", code="client_left")
