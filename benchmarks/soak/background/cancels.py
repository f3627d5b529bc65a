"""Runs that are cancelled on the replica that does not have them."""

import asyncio
import math
import statistics
import time

from benchmarks.soak.background.cluster import Cluster, held_script
from benchmarks.soak.background.follower import JSON, Follower, all_faults, follow_away
from benchmarks.soak.processes import eventually
from benchmarks.soak.report import Report
from benchmarks.soak.stage import Stage

MOST_SECONDS = 2
# The cancels are spread over this time, in which about half of the answers fall silent.
SPREAD_SECONDS = 2


async def prove(stage: Stage, cluster: Cluster, report: Report) -> None:
    total = 20 if stage.is_short else 100
    followers = cluster.followers([held_script(stage.random) for _ in range(total)])
    asked_at: dict[int, float] = {}
    closed_at = cluster.valve.closed_at

    async def cancel(follower: Follower, pause: float) -> JSON:
        await asyncio.sleep(pause)
        asked_at[follower.script.ticket] = time.monotonic()
        return await follower.cancel(follower.away)

    with cluster.valve.closed():
        reading = await follow_away(followers)
        replies = await asyncio.gather(
            *(cancel(each, stage.random.uniform(0, SPREAD_SECONDS)) for each in followers)
        )
        await eventually(lambda: asked_at.keys() <= closed_at.keys())
    await reading

    delays = [closed_at.get(ticket, math.inf) - moment for ticket, moment in asked_at.items()]
    report.check(
        f"{total} cancels each close the upstream call within {MOST_SECONDS} s",
        all(0 < delay <= MOST_SECONDS for delay in delays),
        f"median {statistics.median(delays):.2f} s, longest {max(delays):.2f} s",
    )
    report.forbid(
        "each is answered with the cancelled response that its reader gets",
        (
            f"{reply.get('status') or reply} for {follower}"
            for follower, reply in zip(followers, replies, strict=True)
            if follower.status != "cancelled" or reply != follower.ending
        ),
    )
    report.forbid("their events are right, and GET agrees", await all_faults(followers))
    await cluster.check_books(followers, report)
