"""The workloads. Each gives the server's CPU time, in µs, for one request or one event."""

import asyncio
import gc
import itertools
import time
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.speed.client import Client
from benchmarks.speed.prompts import HUGE_TURNS, LARGE_TURNS, Order
from benchmarks.speed.rig import Server

WARM_UP_SECONDS = 0.4
TURN_SECONDS = 0.15
JIT_CALLS_PER_CLIENT = 80
# No multiple of the gap, so that paced streams are spread evenly over it.
RAMP_SECONDS = 0.213
# After so many requests an agent turns to a history that no server has seen, at its full size.
REQUESTS_IN_A_CONVERSATION = 20

_conversations = itertools.count(1)


@dataclass(frozen=True)
class Workload:
    name: str
    label: str
    clients: int
    order: Order
    # How many requests share a history. It grows by a turn with each, and `order` has the mean.
    conversation_length: int = 1

    def orders(self, position: int) -> Iterator[Order]:
        """Return what one of the clients asks. They are spread over a conversation's length."""
        if not self.order.turns:
            return itertools.repeat(self.order)
        shortest = self.order.turns - self.conversation_length // 2
        orders = (
            self.order._replace(turns=shortest + added, conversation=conversation)
            for conversation in _conversations
            for added in range(self.conversation_length)
        )
        return itertools.islice(orders, position * self.conversation_length // self.clients, None)


@contextmanager
def without_collector() -> Iterator[None]:
    """Keep the garbage collector from pausing the driver."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class Sample:
    """One server's cost for one workload, added up over its turns."""

    def __init__(self, workload: Workload, server: Server, clients: list[Client]) -> None:
        self._order = workload.order
        self._process = server.process
        self._database = server.database
        self._clients = clients
        self._orders = {client: workload.orders(at) for at, client in enumerate(clients)}
        self._cpu_seconds = self._database_seconds = self._units = 0
        self.seconds = 0

    @property
    def microseconds_per_unit(self) -> float:
        return self._cpu_seconds / self._units * 1e6

    @property
    def database_microseconds_per_unit(self) -> float:
        return self._database_seconds / self._units * 1e6

    async def take_turn(self) -> None:
        # A pause of the driver would let events pile up, and the server handle them more cheaply.
        with without_collector():
            if self._order.mode == "paced":
                await self._meter(self._once(position) for position in range(len(self._clients)))
                return
            if not self._units:
                await asyncio.gather(*(self._repeat(c, WARM_UP_SECONDS) for c in self._clients))
                await self._process.wait_for_rest()
            await self._meter(self._repeat(client, TURN_SECONDS) for client in self._clients)

    async def _meter(self, jobs: Iterable[Awaitable[int]]) -> None:
        """Run jobs that each return how many units they did."""
        database_before = self._database_clock()
        started, before = time.monotonic(), self._process.cpu_seconds()
        self._units += sum(await asyncio.gather(*jobs))
        self.seconds += time.monotonic() - started
        await self._process.wait_for_rest()
        self._cpu_seconds += self._process.cpu_seconds() - before
        self._database_seconds += self._database_clock() - database_before

    def _database_clock(self) -> float:
        return self._database.cpu_seconds() if self._database else 0

    async def _once(self, position: int) -> int:
        await asyncio.sleep(position * RAMP_SECONDS / len(self._clients))
        await self._clients[position].call(self._order)
        return self._order.events

    async def _repeat(self, client: Client, seconds: float) -> int:
        units, end = 0, time.monotonic() + seconds
        while not units or time.monotonic() < end:
            await client.call(next(self._orders[client]))
            units += self._order.events or 1
        return units


_OPENING = Order("burst", events=1)
_BURST = Order("burst", events=500)
_PACED = Order("paced", events=200, gap_ms=20)
_LARGE = Order("whole", turns=LARGE_TURNS)
_HUGE = Order("whole", turns=HUGE_TURNS)
_ALL = (
    Workload("U", "Small request", 32, Order("whole")),
    Workload("S", "Opening a stream", 32, _OPENING),
    Workload("B", "An event in a burst", 16, _BURST),
    Workload("P", "An event in 200 paced streams", 200, _PACED),
    Workload("ST", "Opening a stream with tools", 32, _OPENING.with_tools()),
    Workload("BT", "An event in a burst with tools", 16, _BURST.with_tools()),
    Workload("PT", "An event in 200 paced streams with tools", 200, _PACED.with_tools()),
    Workload("BC", "A piece of a tool call in a burst", 16, _BURST.with_tools("call")),
    Workload("PC", "A piece of a tool call in 200 paced streams", 200, _PACED.with_tools("call")),
    Workload("L", "400 KB agent request", 4, _LARGE, REQUESTS_IN_A_CONVERSATION),
    Workload("LC", "400 KB agent request, never seen before", 4, _LARGE),
    Workload("XL", "4 MB agent request", 4, _HUGE, REQUESTS_IN_A_CONVERSATION),
)
WORKLOADS = {workload.name: workload for workload in _ALL}


async def warm_up_jit(server: Server) -> None:
    """By count, not by time, so that a busy machine does not cut it short."""

    async def repeat(client: Client, order: Order) -> None:
        for _ in range(JIT_CALLS_PER_CLIENT):
            await client.call(order)

    for workload in (WORKLOADS["U"], WORKLOADS["S"]):
        with server.clients(workload.clients) as clients:
            await asyncio.gather(*(repeat(client, workload.order) for client in clients))
