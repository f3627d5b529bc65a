"""How long an event of a background response takes from the upstream to a reader elsewhere."""

import asyncio
import statistics

from benchmarks.speed.client import Client
from benchmarks.speed.prompts import Order
from benchmarks.speed.rig import Server
from benchmarks.speed.workloads import RAMP_SECONDS, without_collector

# Few enough that two replicas don't fill the one core that they share.
STREAMS = 50
ORDER = Order("timed", events=200, gap_ms=20)
MEDIAN, P99, LONGEST = "delay median", "delay p99", "delay max"


async def measure(writing: Server, reading: Server) -> dict[str, float]:
    """Start responses on one replica and follow them on the other. Return milliseconds."""

    async def follow(position: int, starter: Client, reader: Client, order: Order) -> list[float]:
        await asyncio.sleep(position * RAMP_SECONDS / STREAMS)
        return await reader.follow(await starter.start_in_background(order), order)

    with writing.clients(STREAMS) as starters, reading.clients(STREAMS) as readers:
        pairs = list(enumerate(zip(starters, readers, strict=True)))
        # The first pass only warms up: the replicas import code and connect to their store.
        for order in (ORDER._replace(events=10), ORDER):
            with without_collector():
                streams = await asyncio.gather(*(follow(at, *pair, order) for at, pair in pairs))
    delays = [seconds * 1000 for stream in streams for seconds in stream]
    return {
        MEDIAN: statistics.median(delays),
        P99: statistics.quantiles(delays, n=100)[-1],
        LONGEST: max(delays),
    }
