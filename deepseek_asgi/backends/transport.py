"""One attempt at one request over HTTP. No other module of the library knows aiohttp."""

import asyncio
import os
import re
import time
from contextlib import closing, suppress
from typing import BinaryIO

import aiohttp
import anyio
from aiohttp.abc import AbstractStreamWriter
from aiohttp.connector import Connection

from deepseek_asgi.backends import descriptors
from deepseek_asgi.backends.base import Batches, UpstreamRequest, UpstreamResponse
from deepseek_asgi.backends.deadline import Deadline
from deepseek_asgi.backends.decoder import Decoder
from deepseek_asgi.backends.endpoint import Endpoint
from deepseek_asgi.backends.timeouts import Timeouts
from deepseek_asgi.backends.upstream_errors import ErrorReader
from deepseek_asgi.errors import RetryableError, closed, cut_short, malformed_answer, timed_out
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.events import has_progress
from deepseek_asgi.per_loop import PerLoop

# Larger reads cost less CPU, but a client that has stopped reading must cost under 1 MiB.
READ_BYTES = 32 << 10
WRITE_BYTES = 256 << 10
MAX_REPLY_BYTES = 256 << 20
MAX_ERROR_BYTES = 64 << 10
MAX_STREAM_BYTES = 1 << 30
DRAIN_SECONDS = 0.05
GET_SECONDS = 30.0
# DeepSeek allows 120 seconds for a file to arrive, and as many to parse it.
UPLOAD_SECONDS = 270.0

# What would end a file's name in its header, or start another header.
_UNSAFE_IN_FILENAME = re.compile(r'[\x00-\x1f\x7f"\\]')


class _ClientResponse(aiohttp.ClientResponse):
    """A response whose connection is not used again if the server is about to close it.

    llama.cpp closes it after each stream, although its headers promise to keep it. A request that
    took it from the pool in that instant would fail, be counted, and perhaps start a failover.
    """

    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        protocol = connection.protocol
        await super().start(connection)
        is_from_llama_cpp = self.headers.get("server") == "llama.cpp"
        if is_from_llama_cpp and self.content_type == "text/event-stream" and protocol is not None:
            if self.connection is None:
                # The whole stream came with the headers, so the pool has the connection already.
                protocol.close()
            else:
                protocol.force_close()
        return self


class _LargePayload(aiohttp.Payload):
    """A body that is written in pieces. aiohttp's `BytesIOPayload` would first copy all of it."""

    def __init__(self, encoded: bytes) -> None:
        super().__init__(encoded)
        self._size = len(encoded)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise NotImplementedError("aiohttp demands this method, and never calls it")

    async def write(self, writer: AbstractStreamWriter) -> None:
        for start in range(0, len(self._value), WRITE_BYTES):
            await writer.write(self._value[start : start + WRITE_BYTES])
            await asyncio.sleep(0)


class _FilePayload(aiohttp.Payload):
    """A file that is written from its start. aiohttp's own payloads close it, ahead of a retry."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, content_type="application/octet-stream")
        self._size = file.seek(0, os.SEEK_END)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise NotImplementedError("aiohttp demands this method, and never calls it")

    async def write(self, writer: AbstractStreamWriter) -> None:
        self._value.seek(0)
        while piece := await anyio.to_thread.run_sync(self._value.read, WRITE_BYTES):
            await writer.write(piece)


class _Pool:
    """One event loop's connections, and the responses that are being read from them."""

    def __init__(self, connect_timeout: float) -> None:
        self.closed = asyncio.Event()
        self.responses: set[aiohttp.ClientResponse] = set()
        self.session = aiohttp.ClientSession(
            # The default pool would queue the 101st stream in silence.
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(connect=connect_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=READ_BYTES,
            response_class=_ClientResponse,
            headers={"content-type": "application/json", "user-agent": "deepseek-asgi"},
        )

    async def aclose(self) -> None:
        self.closed.set()
        # aiohttp would close their connections and leave the readers waiting.
        for response in self.responses:
            response.content.set_exception(closed())
        await self.session.close()


class Transport:
    """The connections to one endpoint."""

    def __init__(self, endpoint: Endpoint, timeouts: Timeouts) -> None:
        self.endpoint = endpoint
        self.timeouts = timeouts
        self.pools = PerLoop(lambda: _Pool(timeouts.connect))
        self.shortage_warning = descriptors.ShortageWarning("the upstream can't be called")

    def send(self, request: UpstreamRequest) -> UpstreamResponse:
        """Begin one attempt."""
        return _HTTPResponse(self, request)

    async def pause(self, seconds: float) -> None:
        """Sleep, or raise as soon as the transport is closed."""
        pool = await self.pools.get()
        with anyio.move_on_after(seconds):
            await pool.closed.wait()
            raise closed()

    async def aclose(self) -> None:
        """Close the connections, and end the requests that are using them."""
        await self.pools.aclose()


class _HTTPResponse(UpstreamResponse):
    """Sends one request, and reads its answer within the deadlines."""

    def __init__(self, transport: Transport, request: UpstreamRequest) -> None:
        self._transport = transport
        self._request = request
        self._key = request.api_key or transport.endpoint.api_key
        self.batches = self._read()

    async def _read(self) -> Batches:
        timeouts = self._transport.timeouts
        timeout = self._first_timeout()
        pool = await self._transport.pools.get()
        errors = ErrorReader(self._key, is_callers_key=self._request.api_key is not None)
        # Not an attribute, since it refers to this object.
        decoder = Decoder(self._request, self, errors)
        started = time.monotonic()
        response = None
        try:
            async with asyncio.timeout(timeout):
                response = await self._open(pool)
                pool.responses.add(response)
                if pool.closed.is_set():
                    raise closed()
                reply = await self._read_unless_stream(response, decoder)
            if reply is not None:
                yield [reply]
                return

            content = response.content
            with closing(Deadline(lambda: content.set_exception(TimeoutError()))) as deadline:
                deadline.set(timeout - (time.monotonic() - started))
                while True:
                    events = decoder.events(await content.read(READ_BYTES))
                    if has_progress(events):
                        seconds_left = timeout = timeouts.between_tokens
                    else:
                        seconds_left = deadline.seconds_left()
                    # Waiting for our own client is not the upstream's delay.
                    deadline.clear()
                    if events:
                        yield events
                    if decoder.has_ended:
                        break
                    if seconds_left <= 0:
                        raise TimeoutError
                    deadline.set(seconds_left)
                    if content.total_bytes > MAX_STREAM_BYTES:
                        raise malformed_answer("the stream does not end")
            decoder.check_ending()
            if not content.at_eof():
                await _drain(response)
        except aiohttp.ClientError:
            raise cut_short() from None
        except TimeoutError:
            raise timed_out(timeout) from None
        finally:
            decoder.close()
            if response is not None:
                pool.responses.discard(response)
                # This keeps the connection only if the body was read to its end.
                response.release()

    def _first_timeout(self) -> float:
        timeouts = self._transport.timeouts
        if self._request.is_stream:
            return timeouts.first_token
        if self._request.body is None:
            return min(timeouts.total, GET_SECONDS)
        if self._request.upload is not None:
            return min(timeouts.total, UPLOAD_SECONDS)
        return timeouts.total

    async def _open(self, pool: _Pool) -> aiohttp.ClientResponse:
        """Send the request, and wait for the response's headers."""
        request = self._request
        endpoint = self._transport.endpoint
        headers = {"authorization": f"Bearer {self._key}"} if self._key else {}
        method, payload = request.method, None
        if request.body is not None:
            method = "POST"
            self.is_billed = True
            if request.upload is None:
                payload = _payload(request.encode_body(request.body))
            else:
                payload = _form(request.body, request.upload)
                headers["content-type"] = payload.content_type
        try:
            response = await pool.session.request(
                method,
                endpoint.url(request.path, request.beta),
                data=payload,
                headers=headers,
                proxy=endpoint.proxy,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError) as error:
            if pool.closed.is_set():
                raise closed() from None
            self.is_billed = self.is_billed and _was_connected(error)
            # A name's lookup that fails for lack of a descriptor may not say so.
            if descriptors.is_shortage(error) or descriptors.are_exhausted():
                self._transport.shortage_warning.log()
                raise descriptors.shortage_error() from None
            # Neither chained nor quoted: the repr of some of aiohttp's errors holds the key.
            message = f"The gateway can't reach its upstream ({type(error).__name__})."
            raise RetryableError(502, message, code="upstream_unreachable") from None
        self.trace_id = response.headers.get("x-ds-trace-id")
        return response

    async def _read_unless_stream(
        self, response: aiohttp.ClientResponse, decoder: Decoder
    ) -> JSON | None:
        """Return the whole reply, or None if a stream follows. An error reply raises."""
        if response.status != 200:
            self.is_billed = False
            body = await _read_body(response, MAX_ERROR_BYTES)
            raise decoder.error(response.status, response.headers, body)
        if self._request.is_stream and "json" not in response.headers.get("content-type", ""):
            return None
        body = await _read_body(response, MAX_REPLY_BYTES)
        if len(body) > MAX_REPLY_BYTES:
            raise malformed_answer(f"it is longer than {MAX_REPLY_BYTES} bytes")
        return decoder.reply(body)


def _was_connected(error: Exception) -> bool:
    """Return whether the upstream had a connection to drop, and so may have read the prompt."""
    is_drop = isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientOSError)
    return is_drop and not isinstance(error, aiohttp.ClientConnectorError)


def _payload(encoded: bytes) -> aiohttp.Payload:
    # aiohttp warns of large `bytes`, which it would write in one go.
    if len(encoded) > 1 << 20:
        return _LargePayload(encoded)
    return aiohttp.BytesPayload(encoded)


def _form(fields: JSON, file: BinaryIO) -> aiohttp.Payload:
    """Make a form whose file comes last, as DeepSeek needs."""
    form = aiohttp.MultipartWriter("form-data")
    for name, value in without(fields, "file").items():
        form.append(value).set_content_disposition("form-data", quote_fields=False, name=name)
    filename = _UNSAFE_IN_FILENAME.sub("_", fields["file"])
    part = form.append_payload(_FilePayload(file))
    # As browsers do, we send the name in UTF-8. Quoted, it would reach the model so.
    part.set_content_disposition("form-data", quote_fields=False, name="file", filename=filename)
    return form


async def _read_body(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """Return the body, or a little more than `limit` bytes of it."""
    pieces = []
    size = 0
    while size <= limit and (piece := await response.content.readany()):
        pieces.append(piece)
        size += len(piece)
    return b"".join(pieces)


async def _drain(response: aiohttp.ClientResponse) -> None:
    """Wait a moment for the body's end, so that the connection can be used again."""
    with anyio.move_on_after(DRAIN_SECONDS), suppress(aiohttp.ClientError):
        await _read_body(response, READ_BYTES)
