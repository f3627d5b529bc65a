"""The workloads. Each gives the server's CPU time, in µs, for one request or one event."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass

from benchmarks.speed.client import Client
from benchmarks.speed.process import Process
from benchmarks.speed.prompts import HUGE_TURNS, LARGE_TURNS, Order
from benchmarks.speed.rig import Server

WARM_UP_SECONDS = 0.4
JIT_CALLS_PER_CLIENT = 80
# No multiple of the gap, so that paced streams are spread evenly over it.
RAMP_SECONDS = 0.213


@dataclass(frozen=True)
class Workload:
    name: str
    label: str
    clients: int
    order: Order

    async def measure(self, server: Server, seconds: float) -> float:
        # A pause of the driver would let events pile up, and the server handle them more cheaply.
        gc.disable()
        try:
            with server.clients(self.clients) as clients:
                return await self._run(server.process, clients, seconds)
        finally:
            gc.enable()

    async def _run(self, process: Process, clients: list[Client], seconds: float) -> float:
        if self.order.mode == "paced":
            jobs = (self._once(client, position) for position, client in enumerate(clients))
            return await _metered(process, jobs)
        await _metered(process, (self._repeat(client, WARM_UP_SECONDS) for client in clients))
        return await _metered(process, (self._repeat(client, seconds) for client in clients))

    async def _once(self, client: Client, position: int) -> int:
        await asyncio.sleep(position * RAMP_SECONDS / self.clients)
        await client.call(self.order)
        return self.order.events

    async def _repeat(self, client: Client, seconds: float) -> int:
        units, end = 0, time.monotonic() + seconds
        while not units or time.monotonic() < end:
            await client.call(self.order)
            units += self.order.events or 1
        return units


async def _metered(process: Process, jobs: Iterable[Awaitable[int]]) -> float:
    """Run jobs that each return how many units they did, and give the CPU µs for one unit."""
    before = process.cpu_seconds()
    units = sum(await asyncio.gather(*jobs))
    await process.wait_for_rest()
    return (process.cpu_seconds() - before) / units * 1e6


_ALL = (
    Workload("U", "Small request", 32, Order("whole")),
    Workload("S", "Opening a stream", 32, Order("burst", events=1)),
    Workload("B", "An event in a burst", 16, Order("burst", events=500)),
    Workload("P", "An event in 200 paced streams", 200, Order("paced", events=200, gap_ms=20)),
    Workload("L", "400 KB agent request", 4, Order("whole", turns=LARGE_TURNS)),
    Workload("XL", "4 MB agent request", 4, Order("whole", turns=HUGE_TURNS)),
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
