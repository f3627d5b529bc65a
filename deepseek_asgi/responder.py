"""Our end of one client's connection: what it sends and gets, and whether it is still there."""

import asyncio
import signal
from collections.abc import Awaitable
from contextlib import suppress
from math import inf
from time import monotonic
from types import AsyncGeneratorType
from typing import NamedTuple, TypeAlias, cast

import anyio
from sse_starlette.sse import AppStatus
from starlette.types import Message, Receive, Send

from deepseek_asgi.errors import CLIENT_GONE, GatewayError
from deepseek_asgi.exchange import Exchange
from deepseek_asgi.formats import sse
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.settings import Settings
from deepseek_asgi.streaming import EventStream, Frames

TICK_SECONDS = 0.5
FAREWELL_SECONDS = 2.0

_JSON_TYPE = "application/json"


class Document(NamedTuple):
    content_type: str
    body: bytes


# A route leaves its wait for the upstream to be awaited here, where the client is watched.
Reply: TypeAlias = JSON | Document | Awaitable[JSON] | Frames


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
        # One timer looks at all the deadlines, so that a send needs none of its own.
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)
        self._upload_due = self._send_due = self._shutdown_due = inf
        self._held_start: Message = {}
        self._starting = asyncio.Lock()
        self._is_complete = False

    async def read_body(self) -> bytes:
        share = self._exchange.share
        declared = self._exchange.http.headers.get("content-length", "")
        if declared.isdecimal():
            share.check_limit(int(declared))
        pieces, more = [], True
        self._upload_due = monotonic() + self._settings.upload_timeout
        while more:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise _client_left()
            pieces.append(message.get("body", b""))
            share.take(len(pieces[-1]))
            more = message.get("more_body", False)
        self._upload_due = inf
        return b"".join(pieces)

    async def send_reply(self, reply: Reply) -> None:
        if isinstance(reply, AsyncGeneratorType):
            response = EventStream(reply, self._settings.ping_interval)
            await response(self._exchange.http.scope, self._until_disconnect, self._send_part)
            if not self._is_complete:
                raise _client_left()
            return
        if not isinstance(reply, dict | Document):
            # Servers don't cancel a handler whose client has left: only `receive()` tells.
            listener = self._loop.create_task(self._listen())
            try:
                reply = await cast(Awaitable[JSON], reply)
            finally:
                listener.cancel()
        document = reply if isinstance(reply, Document) else Document(_JSON_TYPE, encode(reply))
        await self._send_whole(200, document, {})
        self._exchange.is_delivered = True

    async def send_error(self, error: GatewayError) -> None:
        """The one place that renders an error: as a response if it still can, else an event."""
        exchange = self._exchange
        if self._is_complete or error.status == CLIENT_GONE:
            return
        with anyio.move_on_after(FAREWELL_SECONDS), suppress(OSError):
            if not exchange.context.has_answered:
                document = Document(_JSON_TYPE, encode(error.envelope()))
                await self._send_whole(error.status, document, error.headers)
                return
            farewell = b""
            if exchange.relays and not exchange.is_delivered:
                answer = exchange.relays[-1].answer
                farewell = answer.frame([answer.error_event(error)])
            await self._send({"type": "http.response.body", "body": farewell})

    def close(self) -> None:
        self._timer.cancel()

    async def _send_whole(self, status: int, document: Document, headers: dict[str, str]) -> None:
        describing = [
            (b"content-type", document.content_type.encode()),
            (b"content-length", b"%d" % len(document.body)),
        ]
        self._held_start = {"type": "http.response.start", "status": status, "headers": describing}
        self._exchange.reply_headers |= headers
        await self._send_part({"type": "http.response.body", "body": document.body})

    async def _send_part(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            # Held until the first event or ping, so that an early failure gets a real status.
            self._held_start = message
            return
        if self._send_due < inf and message["body"] == sse.PING:
            return
        self._send_due = monotonic() + self._settings.send_timeout
        try:
            if self._held_start:
                await self._release_start()
            await self._send(message)
        except OSError:
            # Some servers say so when the client has left.
            raise _client_left() from None
        self._send_due = inf
        self._is_complete = not message.get("more_body")

    async def _release_start(self) -> None:
        # A ping and the first event may both get here, and neither must overtake the status line.
        async with self._starting:
            if start := self._held_start:
                self._exchange.context.has_answered = True
                headers = self._exchange.headers().items()
                encoded = [(name.encode(), value.encode("latin-1")) for name, value in headers]
                await self._send({**start, "headers": start["headers"] + encoded})
                self._held_start = {}

    async def _until_disconnect(self) -> Message:
        # Middleware that has read the body may repeat it for ever, or fail, in place of waiting.
        with suppress(Exception):
            while (message := await self._receive())["type"] != "http.disconnect":
                await anyio.sleep(TICK_SECONDS)
            return message
        await anyio.sleep_forever()
        raise AssertionError

    async def _listen(self) -> None:
        await self._until_disconnect()
        self._interrupt(_client_left())

    def _tick(self) -> None:
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)
        now = monotonic()
        if self._shutdown_due == inf and _server_is_stopping():
            self._shutdown_due = now + self._settings.shutdown_grace
        if now >= self._send_due:
            message = "The client stopped reading."
            self._interrupt(GatewayError(CLIENT_GONE, message, code="client_stalled"))
        elif now >= self._upload_due:
            message = f"The body did not arrive within {self._settings.upload_timeout:g} seconds."
            closing = {"connection": "close"}
            self._interrupt(GatewayError(408, message, code="upload_timeout", headers=closing))
        elif now >= self._shutdown_due:
            message = "The gateway is shutting down, and the answer was not finished in time."
            self._interrupt(GatewayError(503, message, code="shutting_down"))

    def _interrupt(self, error: GatewayError) -> None:
        self.interruption = self.interruption or error
        self.cancel_scope.cancel()


def _server_is_stopping() -> bool:
    # ASGI has no word for this. sse-starlette's flag is set only if it was imported before uvicorn
    # took the signal, so ask the server that owns the signal's handler too.
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return bool(getattr(server, "should_exit", AppStatus.should_exit))


def _client_left() -> GatewayError:
    return GatewayError(CLIENT_GONE, "The client left before the answer's end.", code="client_left")
