"""`Connection`: our end of one HTTP request, which consumes one run."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress
from math import inf
from time import monotonic

import anyio
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from deepseek_asgi.asgi.conventions import OPENAI, Conventions
from deepseek_asgi.asgi.keepalive import KeepAlives
from deepseek_asgi.asgi.shutdown import TICK_SECONDS, Grace, shutting_down
from deepseek_asgi.asgi.sse import EventStream, Frame
from deepseek_asgi.errors import CLIENT_GONE, GatewayError, client_left
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.pipeline.buffers import Buffers
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.settings import Settings

# How long a client gets to take an error.
ERROR_SEND_SECONDS = 2.0


def client_stalled() -> GatewayError:
    """Make the error that records a client's taking nothing for `send_timeout`."""
    return GatewayError(CLIENT_GONE, "The client stopped reading.", code="client_stalled")


def upload_timed_out(seconds: float) -> GatewayError:
    """Make the error for a body that is not whole after `upload_timeout`."""
    message = f"The body did not arrive within {seconds:g} seconds."
    return GatewayError(408, message, code="upload_timeout", headers={"connection": "close"})


class Connection:
    """Reads the request's body, and sends the reply.

    It cancels the run if the client leaves or stalls, or if a shutdown's grace period ends.
    """

    def __init__(
        self,
        run: Run,
        scope: Scope,
        receive: Receive,
        send: Send,
        settings: Settings,
        path_params: tuple[str, ...],
        conventions: Conventions = OPENAI,
    ) -> None:
        self.run = run
        self.request = Request(scope)
        # What the path names, such as a model or a response.
        self.path_params = path_params
        # Whether the status line has gone.
        self.has_started = False
        # Whether the client has been sent all of a successful reply.
        self.is_delivered = False
        self._receive = receive
        self._send = send
        self._settings = settings
        self._conventions = conventions
        self._loop = asyncio.get_running_loop()
        # One timer looks at all the deadlines, so that a send needs none of its own.
        first_tick = min(TICK_SECONDS, settings.ping_interval)
        self._timer = self._loop.call_later(first_tick, self._check_deadlines)
        self._has_whole_body = False
        self._upload_deadline = inf
        self._send_deadline = inf
        self._grace = Grace(settings.shutdown_grace)
        # A keep-alive is a ping in a stream, and a blank line ahead of a slow whole reply.
        self._keepalives = KeepAlives()
        # The task that waits for the client to leave.
        self._listener: asyncio.Task[None] | None = None
        # From the reply's last message on, a "disconnect" is only the server's word for the end.
        self._is_last_message = False
        # The `http.response.start` message, until the first piece of the body goes with it.
        self._held_start: Message = {}
        self._error_headers: Mapping[str, str] = {}
        self._has_finished = False
        # Set if the reply is a stream: makes the events that end it in an error.
        self._stream_ending: Callable[[GatewayError], bytes] | None = None
        # The headers of a run that has been given away.
        self._kept_headers: Mapping[str, str] = {}

    def close(self) -> None:
        """Stop watching the deadlines and the client."""
        self._timer.cancel()
        self._keepalives.cancel_sending()
        if self._listener:
            self._listener.cancel()

    def turn_to(self, run: Run) -> None:
        """Leave the run to another consumer, and have this one. The reply's headers stay."""
        self._kept_headers = self._run_headers()
        self.run = run

    # Receiving.

    async def read_body(self, buffers: Buffers) -> bytes:
        """Return the body. Its bytes are counted as they arrive."""
        declared_size = self.request.headers.get("content-length", "")
        if declared_size.isdecimal():
            buffers.check_size(int(declared_size))
        pieces = []
        while not self._has_whole_body:
            piece = await self._next_piece()
            self.run.reserve(len(piece))
            pieces.append(piece)
        return b"".join(pieces)

    async def body_pieces(self) -> AsyncGenerator[bytes, None]:
        """Yield the body as it arrives. The reader bounds its size."""
        while not self._has_whole_body:
            yield await self._next_piece()

    async def _next_piece(self) -> bytes:
        """Return the body's next piece. All of them must come within `upload_timeout`."""
        if self._upload_deadline == inf:
            self._upload_deadline = monotonic() + self._settings.upload_timeout
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise client_left()
        if not message.get("more_body"):
            self._has_whole_body = True
            self._upload_deadline = inf
        piece: bytes = message.get("body", b"")
        return piece

    def watch_client(self) -> None:
        """Cancel the run if the client leaves. Nothing may read the body after this.

        Servers don't cancel a handler whose client has left: only `receive()` tells. One task
        listens until `close`, since gunicorn takes a cancelled `receive()` for a disconnect.
        """
        if self._listener is None:
            self._listener = self._loop.create_task(self._listen())

    async def _listen(self) -> None:
        try:
            # Middleware that has read the body may repeat it for ever in place of waiting.
            while (await self._receive())["type"] != "http.disconnect":
                await anyio.sleep(TICK_SECONDS)
        except Exception:
            # Or it may fail, which says nothing of the client.
            await anyio.sleep_forever()
        if not self._is_last_message:
            self.run.cancel(client_left())

    # Sending.

    async def send_result(self, reshape: Callable[[JSON], JSON] | None = None) -> None:
        """Send the run's whole reply. While a slow one is made, blank lines keep the client."""
        after = self._settings.keepalive_after or inf
        self._keepalives.start(after, min(after, self._settings.ping_interval))
        self.watch_client()
        try:
            reply = await self.run.result()
        finally:
            self._keepalives.stop()
        await self.send_json(reshape(reply) if reshape else reply)

    async def send_json(self, reply: JSON) -> None:
        """Send a whole reply."""
        await self.send_body("application/json", encode(reply))

    async def send_body(self, content_type: str, body: bytes) -> None:
        """Send a whole reply of any type."""
        await self._send_whole(200, content_type, body)
        self.is_delivered = True

    async def send_stream(self, format: Format) -> None:
        """Send the run's events as they come."""
        await self.send_frames(
            self._frames_of_run(format), lambda error: format.frame(self.run.error_events(error))
        )

    async def send_frames(
        self, frames: AsyncGenerator[Frame, None], ending: Callable[[GatewayError], bytes]
    ) -> None:
        """Send whole, encoded events as they come. `ending` makes the last ones after an error."""
        self._stream_ending = ending
        self._keepalives.start(self._settings.ping_interval, self._settings.ping_interval)
        self.watch_client()
        try:
            async with aclosing(frames):
                await EventStream(frames)(self.request.scope, self._receive, self._send_streamed)
        finally:
            self._keepalives.stop()

    async def _send_streamed(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            # Held until the first event or ping, so that an early failure gets a real status.
            self._held_start = message
            return
        # All the frames have gone once only the body's empty end is left.
        self.is_delivered = not message["more_body"]
        if self._keepalives.have_begun:
            await self._keepalives.wait()
        await self._send_body(message)

    async def send_error(self, error: GatewayError) -> None:
        """Send an error: as the reply if none has begun, else as the stream's last event."""
        # A client that has left gets a status all the same, or the host's middleware logs an error.
        if self._has_finished or (error.status == CLIENT_GONE and self.has_started):
            return
        error = self._conventions.restate(error, self.request.headers, self.run.id)
        with anyio.move_on_after(ERROR_SEND_SECONDS), suppress(OSError, GatewayError):
            await self._keepalives.wait()
            if self._keepalives.have_begun and not self._stream_ending:
                await self._send_late_error(error)
                return
            if not self.has_started:
                self._error_headers = error.headers
                await self._send_whole(error.status, "application/json", encode(error.envelope()))
                return
            ending = b""
            if self._stream_ending and not self.is_delivered:
                ending = self._stream_ending(error)
            await self._send({"type": "http.response.body", "body": ending})

    async def _send_late_error(self, error: GatewayError) -> None:
        """Fail a whole reply whose 200 has gone. An SDK would take any JSON for an answer."""
        not_json = f"Error {error.status} ({error.code}) after the status line:\n".encode()
        # SDKs repeat a call whose body breaks off, and don't repeat one whose body they can't read.
        # The server breaks off a body whose end it isn't given.
        body = not_json + encode(error.envelope())
        await self._send_body(_body_message(body, has_more=error.invites_retry()))

    async def _frames_of_run(self, format: Format) -> AsyncGenerator[Frame, None]:
        async for events in self.run.events():
            end = format.end_of_stream if self.run.is_complete else b""
            yield Frame(format.frame(events) + end)

    async def _send_whole(self, status: int, content_type: str, body: bytes) -> None:
        if self._keepalives.have_begun:
            await self._keepalives.wait()
        if not self.has_started:
            length = b"%d" % len(body)
            headers = [(b"content-type", content_type.encode()), (b"content-length", length)]
            self._held_start = _start_message(status, headers)
        await self._send_body(_body_message(body, has_more=False))

    async def _send_keepalive(self) -> None:
        if not (self._stream_ending or self.has_started):
            # The second header stops nginx from holding the blank lines back.
            headers = [(b"content-type", b"application/json"), (b"x-accel-buffering", b"no")]
            self._held_start = _start_message(200, headers)
        filler = self._conventions.ping if self._stream_ending else b"\n"
        try:
            await self._send_body(_body_message(filler, has_more=True))
        except Exception as error:
            # No one awaits this task, so the run must carry a failure of the host's `send` too.
            self.run.cancel(self.run.explain(error))

    async def _send_body(self, message: Message) -> None:
        """Send a piece of the body, and before it the status line if that is still held."""
        self._send_deadline = monotonic() + self._settings.send_timeout
        self._is_last_message = not message.get("more_body")
        try:
            if self._held_start:
                start, self._held_start = self._held_start, {}
                self.has_started = True
                self.run.mark_headers_sent()
                await self._send({**start, "headers": start["headers"] + self._own_headers()})
            await self._send(message)
        except OSError:
            # Some servers say so when the client has left.
            raise client_left() from None
        self._send_deadline = inf
        self._has_finished = self._is_last_message

    def _own_headers(self) -> list[tuple[bytes, bytes]]:
        headers = {**(self._kept_headers or self._run_headers()), **self._error_headers}
        return [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]

    def _run_headers(self) -> dict[str, str]:
        run = self.run
        headers = {**dict.fromkeys(self._conventions.id_headers, run.id), **run.quota.headers}
        changes = run.changes()
        if changes:
            headers["x-deepseek-asgi-changes"] = ", ".join(changes)
        if run.usage_is_estimated():
            headers["x-deepseek-asgi-usage"] = "estimated"
        return headers

    # Deadlines.

    def _check_deadlines(self) -> None:
        now = monotonic()
        is_line_free = self._send_deadline == inf and not self._has_finished
        self._keepalives.send_if_due(
            self._send_keepalive, is_line_free=is_line_free, has_status_gone=self.has_started
        )
        next_tick = min(TICK_SECONDS, self._settings.ping_interval, self._keepalives.due - now)
        self._timer = self._loop.call_later(next_tick, self._check_deadlines)
        if now >= self._send_deadline:
            self.run.cancel(client_stalled())
        elif now >= self._upload_deadline:
            self.run.cancel(upload_timed_out(self._settings.upload_timeout))
        elif self._grace.is_over():
            self.run.cancel(shutting_down())


def _start_message(status: int, headers: list[tuple[bytes, bytes]]) -> Message:
    return {"type": "http.response.start", "status": status, "headers": headers}


def _body_message(body: bytes, has_more: bool) -> Message:
    return {"type": "http.response.body", "body": body, "more_body": has_more}
