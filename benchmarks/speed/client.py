"""The driver's HTTP client: a bare protocol, so that it keeps ahead of the server under test."""

import asyncio
import itertools
from dataclasses import dataclass

import httptools
import msgspec

from benchmarks.speed import KEY, BenchmarkError
from benchmarks.speed.prompts import Delivery, Order, request_body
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
        self._headers = "\r\n".join(map(": ".join, headers.items())).encode()

    async def call(self, order: Order) -> None:
        """Send a request, and raise unless the reply is right."""
        request_id = await self._ask(order)
        await self._wait_for_end()
        self._reader.verify(order, request_id, self._endpoint.stores_conversations)

    async def start_in_background(self, order: Order) -> str:
        """Return the id of a new background response, and leave its events unread."""
        await self._ask(order, Delivery(is_stream=False, is_background=True))
        await self._wait_for_end()
        return self._reader.response_id

    async def follow(self, response_id: str, order: Order) -> list[float]:
        """Read a background response's events, and if they are right, return their delays."""
        target = f"GET {self._endpoint.reader_type.path}/{response_id}?stream=true"
        await self._send(target, b"", is_stream=True)
        await self._wait_for_end()
        self._reader.verify(order, response_id, self._endpoint.stores_conversations)
        return self._reader.delays

    async def open_stream(self, order: Order) -> None:
        """Start a stream that is not to end, and wait for its first text."""
        await self._ask(order)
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

    async def _ask(self, order: Order, delivery: Delivery | None = None) -> str:
        request_id, kind = next(_request_ids), self._endpoint.reader_type
        delivery = delivery or Delivery(order.is_stream, order.is_stream and kind.is_background)
        body = request_body(kind.path, order, request_id, delivery)
        await self._send(f"POST {kind.path}", body, delivery.is_stream)
        return request_id

    async def _send(self, target: str, body: bytes, is_stream: bool) -> None:
        self._reader = self._endpoint.reader_type()
        self._is_stream = is_stream
        self._parts: list[bytes] = []
        self._failure: BenchmarkError | None = None
        self._done = asyncio.Event()
        if self._transport is None:
            loop = asyncio.get_running_loop()
            await loop.create_connection(lambda: self, "127.0.0.1", self._endpoint.port)
        fields = (target.encode(), self._headers, len(body), body)
        self._transport.write(b"%s HTTP/1.1\r\n%s\r\ncontent-length: %d\r\n\r\n%s" % fields)

    async def _wait_for_end(self) -> None:
        await self._done.wait()
        self._raise_failure()
        if not self._keeps_alive:
            self.close()
            while self._transport:
                await asyncio.sleep(0)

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
