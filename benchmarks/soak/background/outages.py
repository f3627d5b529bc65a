"""The database goes down and comes back, with runs and readers in flight."""

import asyncio
from typing import NamedTuple

from benchmarks.soak.background.cluster import Cluster, held_script
from benchmarks.soak.background.follower import all_faults, follow_away
from benchmarks.soak.report import Report
from benchmarks.soak.stage import Stage


class Outage(NamedTuple):
    seconds: float
    is_crash: bool = False

    def __str__(self) -> str:
        return f"{'a crash' if self.is_crash else 'a stop'} of the database for {self.seconds} s"


RESTART = Outage(2)
CRASH = Outage(2, is_crash=True)
# Longer than a run's lease, so that every run looks lost when the database is back.
LONG_STOP = Outage(12)


async def prove(stage: Stage, cluster: Cluster, report: Report) -> None:
    for outage in (RESTART, CRASH) if stage.is_short else (RESTART, CRASH, LONG_STOP):
        await _sit_out(outage, stage, cluster, report)


async def _sit_out(outage: Outage, stage: Stage, cluster: Cluster, report: Report) -> None:
    total, database = 20 if stage.is_short else 100, cluster.database
    followers = cluster.followers([held_script(stage.random) for _ in range(total)])
    with cluster.valve.closed():
        reading = await follow_away(followers)
        await (database.crash() if outage.is_crash else database.stop())
    # Some answers end while the database is down, and the others after.
    await asyncio.sleep(outage.seconds)
    await database.start()
    await reading

    report.forbid(f"nothing wrong is delivered across {outage}", await all_faults(followers))
    if outage is RESTART:
        report.forbid("every run completes", (f for f in followers if f.status != "completed"))
    await cluster.check_books(followers, report)
    report.tally("endings", (each.error_code or each.status for each in followers))
