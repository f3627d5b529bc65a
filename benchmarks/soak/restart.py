"""A rolling restart of two replicas on one Redis, set up by examples/sidecar, behind nginx."""

import asyncio
import json
import random
import signal
from datetime import UTC, datetime, timedelta
from itertools import cycle

import aiohttp

from benchmarks.soak.calls import WHOLE, Call, hold
from benchmarks.soak.processes import ROOT, Server, until
from benchmarks.soak.questions import Conversation, Question, Script
from benchmarks.soak.report import Report
from benchmarks.soak.stage import Stage
from benchmarks.soak.valve import Valve

SIDECAR = ROOT / "examples" / "sidecar"
CALLERS = [f"caller{number}" for number in range(8)]
ROUTES = ("chat", "responses")
TURNS = 4
# Longer than sse-starlette, left to itself, lets a stream live after the signal.
HOLD_SECONDS = 1.5


class Talk:
    """Clients that hold conversations without a pause, and never try a request twice."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.session = session
        self.calls: list[Call] = []
        self.latest_turns: list[Conversation] = []
        self.is_over = False

    async def converse(self, chance: random.Random) -> None:
        while not self.is_over:
            caller, route, conversation = chance.choice(CALLERS), chance.choice(ROUTES), None
            for _ in range(TURNS):
                script = Script(caller, chance.randint(5, 30), pace=0.02)
                call = await self.ask(Question(script, route, chance.random() < 0.7, conversation))
                conversation = call.conversation() or conversation
            self.latest_turns += filter(None, [conversation])

    async def ask(self, question: Question) -> Call:
        self.calls.append(call := Call(question))
        await call.run(self.session)
        return call

    async def resume(self, conversations: list[Conversation]) -> None:
        for each in conversations:
            await self.ask(Question(Script(each.caller, 3), each.route, False, each))


async def prove(stage: Stage, report: Report) -> None:
    clients, rounds = (16, 1) if stage.is_short else (100, 3)
    valve, redis = await stage.upstream(), await stage.redis()
    flags = ("--config", SIDECAR / "sidecar.toml", "--store", f"redis://127.0.0.1:{redis.port}")
    # Still counted in Redis, but out of this load's reach.
    limits = json.dumps({"*": {"requests_per_minute": 10**6}})
    replicas = [
        await stage.gateway(name, valve, CALLERS, *flags, DEEPSEEK_ASGI_CALLERS=limits)
        for name in ("gateway-1", "gateway-2")
    ]
    front = await _front(stage, replicas)

    async with stage.client(front) as session, asyncio.TaskGroup() as group:
        talk, restarts = Talk(session), []
        chances = [random.Random(stage.random.random()) for _ in range(clients)]
        talkers = [group.create_task(talk.converse(chance)) for chance in chances]
        for replica in replicas * rounds:
            restarts.append(restart := Restart(replica))
            # More witnesses than clients, or nginx might send them all to the idler replica.
            await restart.run(talk, valve, clients + 8)
        await _until_serving(replicas[-1])
        talk.is_over = True
        await asyncio.wait(talkers)
        first_resume = len(talk.calls)
        await asyncio.gather(
            *(talk.resume(talk.latest_turns[at::clients]) for at in range(clients))
        )

    calls, resumes = talk.calls[:first_resume], talk.calls[first_resume:]
    report.forbid("events pass nginx unbuffered", (c for r in restarts for c in r.buffered))
    report.forbid("each SIGTERM meets answers in flight", (r for r in restarts if not r.witnessed))
    report.forbid("no answer is lost", filter(_is_lost, calls))
    report.forbid(
        "every conversation goes on afterwards, with its whole history",
        filter(_is_lost, resumes) if resumes else ["there was none to resume"],
    )
    report.forbid(
        "each replica ends by itself",
        (each for each in restarts if each.exit_status not in (0, -signal.SIGTERM)),
    )
    report.forbid("the replicas log no crash", (line for r in replicas for line in r.crashes()))
    report.figure("restarts", f"{len(restarts)}, under {clients} clients")
    in_flight = sum(each.in_flight for each in restarts)
    report.figure("answers", f"{len(calls):,}, {in_flight:,} in flight on a replica at its SIGTERM")
    report.figure("conversations resumed at the end", f"{len(resumes):,}")


class Restart:
    """One replica's restart. Some streams are held across its SIGTERM, as witnesses."""

    def __init__(self, replica: Server) -> None:
        self._replica = replica
        self.buffered: list[str] = []
        self.witnessed = self.in_flight = 0
        self.exit_status: int | None = None

    def __repr__(self) -> str:
        return f"{self._replica.name}: {self.witnessed} witnesses, exit status {self.exit_status}"

    async def run(self, talk: Talk, valve: Valve, witness_count: int) -> None:
        replica = self._replica
        await _until_serving(replica)
        witnesses = [
            Call(Question(Script(caller, 10, fault="hold", after=5), ROUTES[number // 2 % 2]))
            for number, caller in zip(range(witness_count), cycle(CALLERS))
        ]
        with valve.closed():
            running = await hold(witnesses, talk.session)
            self.buffered = [repr(call) for call in witnesses if not call.is_held()]
            signalled = datetime.now(UTC)
            replica.process.terminate()
            await until(lambda: not replica.is_listening(), f"{replica.name} stops listening")
            await asyncio.sleep(HOLD_SECONDS)
        await running
        talk.calls += witnesses
        talk.latest_turns += filter(None, (call.conversation() for call in witnesses))
        await until(replica.has_ended, f"{replica.name} ends")
        self.exit_status = replica.process.poll()
        in_flight = _in_flight(replica, signalled)
        self.in_flight = len(in_flight)
        self.witnessed = sum(call.request_id in in_flight for call in witnesses)
        # The next restart begins as soon as this replica listens, as an operator's would.
        await replica.start()


async def _until_serving(replica: Server) -> None:
    await until(lambda: replica.log().count('"completed"') >= 10, f"{replica.name} serves")


def _in_flight(replica: Server, moment: datetime) -> set[str]:
    """By the replica's own log, the requests that it was working on at that moment."""
    ids = set()
    for record in replica.usage_records():
        ended = datetime.fromisoformat(record["ended_at"])
        if ended - timedelta(seconds=record["duration"]) < moment < ended:
            ids.add(record["request_id"])
    return ids


def _is_lost(call: Call) -> bool:
    return not (call.ending == WHOLE and call.is_right() and call.stored_id)


async def _front(stage: Stage, replicas: list[Server]) -> Server:
    """nginx with the example's configuration. Only addresses and the folder are changed."""
    port, text = stage.port(), (SIDECAR / "nginx.conf").read_text()
    changes = {"/tmp/": f"{stage.folder}/", "listen 8080": f"listen 127.0.0.1:{port}"}
    changes |= {f"{each.name}:8000": f"127.0.0.1:{each.port}" for each in replicas}
    for old, new in changes.items():
        if old not in text:
            raise LookupError(f"nginx.conf no longer has {old!r}.")
        text = text.replace(old, new)
    path = stage.folder / "nginx.conf"
    path.write_text(text)
    return await stage.server(
        "nginx", port, ["nginx", "-e", "stderr", "-c", path, "-g", "daemon off;"]
    )
