"""Stores under pressure: a Redis that evicts or is full, and an SQLite file that others hold."""

import asyncio
import json
import sqlite3
import time
from collections import Counter
from contextlib import aclosing, closing
from typing import Any, NamedTuple

import aiohttp
from redis.asyncio import Redis

from benchmarks.soak.questions import Question, Script, key_of
from benchmarks.soak.report import Report
from benchmarks.soak.stage import Stage
from deepseek_asgi import RedisStore, SQLiteStore
from deepseek_asgi.formats.base import AssistantTurn
from deepseek_asgi.formats.codec import digest
from deepseek_asgi.state.reasoning import ReasoningMemory

POLICIES = ("allkeys-lru", "volatile-lru")
BUDGET = 10**6
MAX_BODY_BYTES = 16 << 10
RESPONSES_EACH = 3
# Writes ARGV[2] keys from the number ARGV[1] on, as another program on the same server would.
_NEIGHBOUR = """
for n = ARGV[1], ARGV[1] + ARGV[2] - 1 do
    redis.call('SET', 'neighbour:' .. n, string.rep('x', ARGV[3]), 'EX', 3600)
end
"""


class Reply(NamedTuple):
    status: int
    body: dict[str, Any]


class Callers:
    """The gateway's clients, with their own account of the tokens that each has spent."""

    def __init__(self, names: list[str], session: aiohttp.ClientSession) -> None:
        self.names = names
        self.miscounted: list[str] = []
        self._session = session
        self._spent: Counter[str] = Counter()

    async def respond(self, caller: str, words: int = 5) -> Reply:
        question = Question(Script(caller, words), route="responses", stream=False)
        headers = {"authorization": f"Bearer {key_of(caller)}"}
        async with self._session.post(question.path, json=question.body(), headers=headers) as sent:
            reply = Reply(sent.status, await sent.json())
        if reply.status == 200:
            self._spent[caller] += reply.body["usage"]["total_tokens"]
            counted = BUDGET - int(sent.headers["x-ratelimit-remaining-tokens"])
            if counted != self._spent[caller]:
                self.miscounted.append(f"{caller} spent {self._spent[caller]}, not {counted}")
        return reply

    async def respond_all(self) -> dict[str, Reply]:
        replies = await asyncio.gather(*map(self.respond, self.names))
        return dict(zip(self.names, replies, strict=True))

    async def stored(self, method: str, caller: str, response: Reply) -> Reply:
        path = f"/v1/responses/{response.body['id']}"
        headers = {"authorization": f"Bearer {key_of(caller)}"}
        async with self._session.request(method, path, headers=headers) as sent:
            return Reply(sent.status, await sent.json())


async def prove(stage: Stage, report: Report) -> None:
    names = [f"caller{number}" for number in range(16 if stage.is_short else 200)]
    valve, server = await asyncio.gather(stage.upstream(), stage.redis())
    url = f"redis://127.0.0.1:{server.port}"
    async with Redis.from_url(url) as redis, aclosing(RedisStore(url)) as store:
        await redis.config_set("maxmemory-policy", POLICIES[0])
        gateway = await stage.gateway(
            "gateway",
            valve,
            names,
            *("--store", url),
            DEEPSEEK_ASGI_CALLERS=json.dumps({"*": {"token_budget": BUDGET}}),
            DEEPSEEK_ASGI_MAX_BODY_BYTES=str(MAX_BODY_BYTES),
        )
        async with stage.client(gateway) as session:
            callers = Callers(names, session)
            for policy in POLICIES:
                await _evicting(policy, callers, redis, store, report)
            await _full(callers, redis, store, report)
            await _large_response(callers, report)
        report.forbid("each budget's count is exact throughout", callers.miscounted)
        report.check("start-up warns of the policy", POLICIES[0] in gateway.log())
        report.forbid("the gateway logs no crash", gateway.crashes())
        await _many_calls(redis, store, report)
        await _shared(20_000 if stage.is_short else 1_000_000, redis, store, report)
    await _sqlite(stage, report)


async def _evicting(
    policy: str, callers: Callers, redis: Redis, store: RedisStore, report: Report
) -> None:
    earlier = [await callers.respond_all() for _ in range(RESPONSES_EACH)]
    lost = await _evict_half(policy, redis)
    kinds = ["counter" if b":limits:" in key else key.decode().split(":")[2] for key in lost]
    report.tally(f"{policy} evicted", kinds)

    undeleted = []
    for caller, response in earlier[0].items():
        record = f"{_space(caller)}data:r:{digest(response.body['id'].encode())}"
        expected = 200 if await redis.exists(record) else 404
        deleted = await callers.stored("DELETE", caller, response)
        if deleted.status != expected or await redis.exists(record):
            undeleted.append(f"{caller}: {deleted}")
    report.forbid(f"{policy}: DELETE removes each response that is left", undeleted)

    later = await callers.respond_all()
    vanished = [c for c, reply in later.items() if await callers.stored("GET", c, reply) != reply]
    report.forbid(f"{policy}: later responses are stored whole", vanished)

    for caller in callers.names:
        await store.erase(caller)
    report.forbid(f"{policy}: erase leaves no value", await redis.keys("deepseek-asgi:*:data:*"))


async def _evict_half(policy: str, redis: Redis) -> set[bytes]:
    """Let a neighbour write until half of our keys are gone, and some of each kind."""
    ours = set(await redis.keys("deepseek-asgi:*:*"))
    kinds = [[key for key in ours if part in key] for part in (b":data:", b":index", b":limits:")]
    await redis.config_set("maxmemory-policy", policy)
    await redis.config_set("maxmemory", (await redis.info("memory"))["used_memory"] + (1 << 20))
    written = 0
    for keys, share_left in [(ours, 0.5), *((keys, 0.9) for keys in kinds)]:
        while await redis.exists(*keys) > len(keys) * share_left:
            await redis.eval(_NEIGHBOUR, 0, written, 10, 1000)
            written += 10
    await redis.config_set("maxmemory", 0)
    await redis.unlink("neighbour:0", *await redis.keys("neighbour:*"))
    return ours - set(await redis.keys("deepseek-asgi:*:*"))


async def _full(callers: Callers, redis: Redis, store: RedisStore, report: Report) -> None:
    earlier = await callers.respond_all()
    await redis.config_set("maxmemory-policy", "noeviction")
    await redis.config_set("maxmemory", 1)
    refusals = (await callers.respond_all()).values()
    passed = (reply for reply in refusals if "store_unavailable" not in str(reply.body))
    report.forbid(f"a full Redis: all {len(refusals)} calls on a budget are refused", passed)
    failed = []
    for caller, response in earlier.items():
        replies = [
            await callers.stored(verb, caller, response) for verb in ("GET", "DELETE", "GET")
        ]
        await store.erase(caller)
        if [reply.status for reply in replies] != [200, 200, 404]:
            failed.append(replies)
    failed += await redis.keys("deepseek-asgi:*:data:*")
    report.forbid("a full Redis: GET, DELETE and erase work", failed)
    await redis.config_set("maxmemory", 0)


async def _large_response(callers: Callers, report: Report) -> None:
    caller = callers.names[0]
    response = await callers.respond(caller, words=MAX_BODY_BYTES // 10)
    read, deleted = [await callers.stored(verb, caller, response) for verb in ("GET", "DELETE")]
    holds = read == response and deleted.status == 200
    report.check("a response over max_body_bytes is read and deleted", holds)


async def _many_calls(redis: Redis, store: RedisStore, report: Report) -> None:
    reasoning, ids = "x" * 100_000, [f"call{number}" for number in range(500)]
    entries = ReasoningMemory(store, 60).entries([AssistantTurn(0, ids, reasoning)], {})
    await store.put("agent", entries, 60)
    size = sum([await redis.strlen(key) for key in await redis.keys(f"{_space('agent')}data:*")])
    evidence = f"{size:,} bytes for {len(reasoning):,}"
    report.check(
        "a turn of 500 calls stores its reasoning once", size < 2 * len(reasoning), evidence
    )


async def _shared(others: int, redis: Redis, store: RedisStore, report: Report) -> None:
    await redis.config_set("appendonly", "no")
    for start in range(0, others, 10_000):
        await redis.eval(_NEIGHBOUR, 0, start, 10_000, 1)
    await redis.delete(f"{_space('agent')}index")
    await redis.config_resetstat()
    started = time.monotonic()
    await store.erase("agent")
    seconds = time.monotonic() - started
    steps = (await redis.info("commandstats"))["cmdstat_eval"]
    holds = not await redis.keys(f"{_space('agent')}*") and await redis.dbsize() >= others
    report.check(f"erase finds a caller's keys among {others:,} others, and only those", holds)
    report.figure(
        "that erase",
        f"{seconds:.1f} s, in {steps['calls']:,} steps of {steps['usec_per_call'] / 1000:.1f} ms",
    )


async def _sqlite(stage: Stage, report: Report) -> None:
    path = stage.folder / "store.sqlite3"
    async with aclosing(SQLiteStore(path)) as store:
        for number in range(500 if stage.is_short else 20_000):
            caller = stage.random.choice(["erased", "kept"])
            text = f"<{caller}>".encode() * stage.random.choice([2, 10, 40, 200, 900])
            await store.put(caller, {str(number): text}, 600)
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            write = asyncio.create_task(store.put("kept", {"late": b"1"}, 600))
            await asyncio.sleep(0)
            await store.get("kept", ["0"])
            report.check("SQLite: a read passes a write that waits for a lock", not write.done())
            other.execute("COMMIT")
            await asyncio.wait([write])

            other.execute("BEGIN")
            other.execute("SELECT count(*) FROM entries").fetchall()
            erase = asyncio.create_task(store.erase("erased"))
            await asyncio.wait([erase], timeout=0.5 if stage.is_short else 6)
            has_waited = not erase.done()
            other.execute("COMMIT")
            await erase
            files = (path, path.with_name(f"{path.name}-wal"))
            is_gone = not any(b"<erased>" in file.read_bytes() for file in files)
    report.check("SQLite: erase waits for a reader, and leaves no text", has_waited and is_gone)


def _space(caller: str) -> str:
    return f"deepseek-asgi:{digest(caller.encode())}:"
