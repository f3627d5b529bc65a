"""Streams that are cut at random points, and resumed on the other replica each time."""

import asyncio
import random
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import cycle

from benchmarks.soak.background.cluster import Cluster, paced_script
from benchmarks.soak.background.follower import Cut, Follower, all_faults
from benchmarks.soak.report import Report
from benchmarks.soak.stage import Stage

# An answer has so many events beside its words, not counting the last.
OTHER_EVENTS = 15
# Every event is longer than this.
MOST_STRAY_BYTES = 100


async def prove(stage: Stage, cluster: Cluster, report: Report) -> None:
    total, clients = (150, 30) if stage.is_short else (1000, 50)
    followers = cluster.followers([paced_script(stage.random) for _ in range(total)])
    plan = {each: _random_cuts(stage.random, each.script.words) for each in followers}
    resumes: list[tuple[Follower, datetime]] = []

    async def work(waiting: Iterator[Follower]) -> None:
        for follower in waiting:
            first, *later = plan[follower]
            await follower.start(first)
            for cut, session in zip([*later, None], cycle([follower.away, follower.home])):
                resumes.append((follower, datetime.now(UTC)))
                await follower.resume(session, cut)

    waiting = iter(followers)
    await asyncio.gather(*(work(waiting) for _ in range(clients)))

    report.forbid(
        f"all {total:,} cut streams complete", (f for f in followers if f.status != "completed")
    )
    report.forbid("each event comes once and is right, and GET agrees", await all_faults(followers))
    await cluster.check_books(followers, report)
    records = cluster.usage_records()
    live = sum(
        moment < datetime.fromisoformat(record["ended_at"])
        for follower, moment in resumes
        for record in records[follower.request_id][:1]
    )
    report.check("resumes meet runs that are still going", live > 0, f"{live:,} do")
    torn = sum(bool(cut.stray_bytes) for cuts in plan.values() for cut in cuts)
    repeated = sum(len(cuts) > 1 for cuts in plan.values())
    report.figure(
        "cuts", f"{len(resumes):,}, {torn:,} in mid-event; {repeated:,} streams had several"
    )
    report.figure("events", f"{sum(len(each.events) for each in followers):,}")


def _random_cuts(chance: random.Random, words: int) -> list[Cut]:
    """The first event always arrives, since without its id there is nothing to resume."""
    places = chance.sample(range(1, words + OTHER_EVENTS + 1), chance.choice([1, 1, 2, 5]))
    return [
        Cut(events, chance.choice([0, chance.randint(1, MOST_STRAY_BYTES)]))
        for events in sorted(places)
    ]
