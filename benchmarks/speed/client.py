"""The driver's HTTP client: a bare protocol, so that it keeps ahead of the server under test."""

import asyncio
import itertools
from dataclasses import dataclass

import httptools
import msgspec

from benchmarks.speed import KEY, BenchmarkError
from benchmarks.speed.prompts import Order, request_body
from benchmarks.speed.readers import Reader

_request_ids = map(str, itertools.count())


@dataclass(frozen=True)
class Endpoint:
    port: int
    headers: dict[str, str]
    reader_type: type[Reader]
    stores_conversations: bool


class Dropped(BenchmarkError):
    """The server closed the connection before the reply's end."""


class Client(asyncio.Protocol):
    """One connection to loopback, kept alive, with one request at a time."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._transport: asyncio.Transport | None = None
        headers = {
            "host": f"127.0.0.1:{endpoint.port}",
            "content-type": "application/json",
            "authorization": f"Bearer {KEY}",
            **endpoint.headers,
        }
        lines = [f"POST {endpoint.reader_type.path} HTTP/1.1", *map(": ".join, headers.items())]
        self._head = "\r\n".join(lines).encode()

    async def call(self, order: Order) -> None:
        """Send a request, and raise unless the reply is right."""
        request_id = await self._send(order)
        await self._done.wait()
        self._raise_failure()
        self._reader.verify(order, request_id, self._endpoint.stores_conversations)
        if not self._keeps_alive:
            self.close()
            while self._transport:
                await asyncio.sleep(0)

    async def open_stream(self, order: Order) -> None:
        """Start a stream that is not to end, and wait for its first text."""
        await self._send(order)
        while not self._reader.texts and not self._done.is_set():
            await asyncio.sleep(0.001)
        self.check_open()

    def check_open(self) -> None:
        self._raise_failure()
        if self._done.is_set():
            raise BenchmarkError("A stream that was to stay open has ended.")

    def stop_reading(self) -> None:
        self._transport.pause_reading()

    def close(self) -> None:
        if self._transport:
            self._transport.close()

    async def _send(self, order: Order) -> str:
        request_id = next(_request_ids)
        self._reader = self._endpoint.reader_type()
        self._is_stream = order.is_stream
        self._parts: list[bytes] = []
        self._failure: BenchmarkError | None = None
        self._done = asyncio.Event()
        if self._transport is None:
            loop = asyncio.get_running_loop()
            await loop.create_connection(lambda: self, "127.0.0.1", self._endpoint.port)
        body = request_body(self._reader.path, order, request_id)
        self._transport.write(b"%s\r\ncontent-length: %d\r\n\r\n%s" % (self._head, len(body), body))
        return request_id

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _fail(self, failure: BenchmarkError) -> None:
        self._failure = self._failure or failure
        self._done.set()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._parser = httptools.HttpResponseParser(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        if not self._done.is_set():
            self._fail(Dropped("The connection closed before the reply's end."))

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)
        status, is_complete = self._parser.get_status_code(), self._done.is_set()
        try:
            if status == 200 and self._is_stream:
                self._read_events()
            elif status == 200 and is_complete:
                self._reader.read_whole(b"".join(self._parts))
            elif is_complete:
                self._fail(BenchmarkError(f"HTTP {status}: {b''.join(self._parts)[:300]!r}"))
        except msgspec.MsgspecError as error:
            self._fail(BenchmarkError(f"The reply has the wrong shape: {error}."))

    def _read_events(self) -> None:
        *events, rest = b"".join(self._parts).replace(b"\r\n", b"\n").split(b"\n\n")
        self._parts = [rest]
        for event in events:
            last_line = event.rpartition(b"\n")[2]
            if last_line.startswith(b"data:"):
                self._reader.read_event(last_line[5:].strip())

    def on_body(self, data: bytes) -> None:
        self._parts.append(data)

    def on_message_complete(self) -> None:
        self._keeps_alive = self._parser.should_keep_alive()
        self._done.set()
