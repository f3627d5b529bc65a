"""Two replicas on one database, and what they and the upstream have on record."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import aiohttp

from benchmarks.soak.background.follower import JSON, Follower
from benchmarks.soak.databases import Database
from benchmarks.soak.processes import Server, eventually
from benchmarks.soak.questions import REASONING_WORDS, Script
from benchmarks.soak.report import Report
from benchmarks.soak.stage import Stage
from benchmarks.soak.valve import Valve

CALLERS = [f"caller{number}" for number in range(8)]
PACE_SECONDS = 0.02


@dataclass(frozen=True)
class Replica:
    server: Server
    session: aiohttp.ClientSession


@dataclass(frozen=True)
class Cluster:
    database: Database
    valve: Valve
    replicas: Sequence[Replica]

    @classmethod
    async def start(cls, stage: Stage, database: Database) -> Self:
        valve, replicas = await stage.upstream(), []
        for name in ("gateway-1", "gateway-2"):
            server = await stage.gateway(
                name, valve, CALLERS, "--store", database.url, DEEPSEEK_ASGI_LOG_FORMAT="json"
            )
            session = await stage.stack.enter_async_context(stage.client(server))
            replicas.append(Replica(server, session))
        return cls(database, valve, replicas)

    def followers(self, scripts: Sequence[Script]) -> list[Follower]:
        """Make a client for each script. The replicas take turns at having the run."""
        sessions = [replica.session for replica in self.replicas]
        return [
            Follower(script, home=sessions[number % 2], away=sessions[1 - number % 2])
            for number, script in enumerate(scripts)
        ]

    def usage_records(self) -> dict[str, list[JSON]]:
        """Return both replicas' records of requests that called the upstream, by request id."""
        records = defaultdict(list)
        for replica in self.replicas:
            for record in replica.server.usage_records():
                if record["attempts"]:
                    records[record["request_id"]].append(record)
        return records

    async def check_books(self, followers: Sequence[Follower], report: Report) -> None:
        # A run is recorded just after its last event.
        ids = {follower.request_id for follower in followers}
        await eventually(lambda: ids <= self.usage_records().keys())
        records = self.usage_records()
        report.forbid(
            f"each of these {len(followers):,} made exactly one upstream call",
            (each for each in followers if self.valve.calls[each.script.ticket] != 1),
        )
        report.forbid(
            "each has exactly one usage record, which agrees with its ending",
            (
                f"{records[each.request_id]} for {each}"
                for each in followers
                if not _agrees(records[each.request_id], each)
            ),
        )


def paced_script(chance: random.Random) -> Script:
    return Script(chance.choice(CALLERS), chance.randint(20, 120), pace=PACE_SECONDS)


def held_script(chance: random.Random) -> Script:
    """Make an answer that can't end while the valve is closed. It may be flowing or silent."""
    words = chance.randint(20, 200)
    after = chance.randrange(2, words)
    return Script(chance.choice(CALLERS), words, pace=PACE_SECONDS, fault="hold", after=after)


def _agrees(records: list[JSON], follower: Follower) -> bool:
    if len(records) != 1 or records[0]["caller"] != follower.script.caller:
        return False
    [record] = records
    if follower.status == "completed":
        tokens = REASONING_WORDS + follower.script.words
        return (record["outcome"], record["completion_tokens"]) == ("completed", tokens)
    if follower.error_code == "response_lost":
        # The run only learns that its log was closed, as when a response is deleted.
        return record["error"] == "response_closed"
    return record["outcome"] == follower.status
