"""A TCP relay before the upstream, which holds or tears an answer at a marked word, or drops it.

Holding is what frees the proofs from timing: an answer is in flight until a proof lets it go.
"""

import asyncio
import socket
import struct
import time
from asyncio import StreamReader, StreamWriter
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from benchmarks.soak.questions import DROP_HEADER, HOLD, TEAR, TICKET

READ_BYTES = 1 << 16
IDLE_SECONDS = 1
_DROP, _HOLD, _TEAR = DROP_HEADER.encode(), HOLD.encode(), TEAR.encode()


class Valve:
    def __init__(self, upstream_port: int) -> None:
        self._upstream_port = upstream_port
        self._is_open = asyncio.Event()
        self._is_open.set()
        self._relays: set[asyncio.Task[None]] = set()
        self._last_active: dict[StreamWriter, float] = {}
        # By ticket: how often it was asked, and when the connection that last had it was closed.
        self.calls: Counter[int] = Counter()
        self.closed_at: dict[int, float] = {}

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=4096)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    @contextmanager
    def closed(self) -> Iterator[None]:
        self._is_open.clear()
        try:
            yield
        finally:
            self._is_open.set()

    def drop_idle(self) -> None:
        """Close kept-alive connections. A stalled answer is not idle: it sends comments."""
        for gateway, moment in self._last_active.items():
            if time.monotonic() - moment > IDLE_SECONDS:
                gateway.close()

    def _accept(self, requests: StreamReader, gateway: StreamWriter) -> None:
        relay = asyncio.create_task(self._relay(requests, gateway))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, requests: StreamReader, gateway: StreamWriter) -> None:
        answers, upstream = await asyncio.open_connection("127.0.0.1", self._upstream_port)
        answering = asyncio.create_task(self._pass_answers(answers, gateway))
        ticket = None
        try:
            with suppress(OSError):
                while data := await requests.read(READ_BYTES):
                    upstream.write(data)
                    if tickets := TICKET.findall(data):
                        ticket = int(tickets[-1])
                        self.calls[ticket] += 1
        finally:
            if ticket:
                self.closed_at[ticket] = time.monotonic()
            answering.cancel()
            self._last_active.pop(gateway, None)
            upstream.close()
            gateway.close()

    async def _pass_answers(self, answers: StreamReader, gateway: StreamWriter) -> None:
        with suppress(OSError):
            while data := await answers.read(READ_BYTES):
                self._last_active[gateway] = time.monotonic()
                if not data.endswith(b"\n"):
                    # Whole lines, so that no mark is split.
                    data += await answers.readline()
                if _DROP in data:
                    break
                if (mark := data.find(_TEAR)) >= 0:
                    gateway.write(data[:mark])
                    _reset(gateway)
                    return
                if (mark := data.find(_HOLD)) >= 0:
                    gateway.write(data[:mark])
                    data = data[mark:]
                    await self._is_open.wait()
                gateway.write(data)
                await gateway.drain()
        gateway.close()


def _reset(writer: StreamWriter) -> None:
    no_lingering = struct.pack("ii", 1, 0)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_lingering)
    writer.transport.abort()
