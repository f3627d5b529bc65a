"""The seeded mix of requests and faults, and the load that plays it."""

import asyncio
import random
from collections import defaultdict
from dataclasses import replace

import aiohttp

from benchmarks.soak.calls import Call
from benchmarks.soak.processes import Server, until
from benchmarks.soak.questions import REASONING_WORDS, Conversation, Question, Script
from benchmarks.soak.stage import loaded
from benchmarks.soak.worker import CALLERS, HASTY, THRIFTY

CLIENTS = 128
REQUESTS_PER_OUTAGE = 40
# A retry may save a request from these, if they hit its first attempt only.
_PASSING_FAULTS = ("reset", "stall", "cut", "garbage", "error", "drop", "429", "500", "502", "503")
# These always hit the first attempt only, so a gateway that tried again would get an answer.
FINAL_FAULTS = (
    *("finish abort", "finish error", "empty chunks", "billed error"),
    *("flagged", "400 under 200", "402", "slow 400", "slow 503"),
)
UPSTREAM_FAULTS = (*_PASSING_FAULTS, *FINAL_FAULTS, "tear", "slow")
DEPARTURES = ("uploading", "waiting", "reading")
STRANGER = "stranger"
# The events of a stream before its last one, beside those that carry a word.
_FRAMING_EVENTS = {"chat": 1, "responses": 12}


def draw(chance: random.Random, is_hit: bool) -> Question:
    [caller] = chance.choices([*CALLERS, HASTY, THRIFTY, STRANGER], [24] * len(CALLERS) + [3, 3, 1])
    route = chance.choice(["chat", "chat", "responses"])
    choices = chance.choice([1, 1, 1, 1, 2, 3]) if route == "chat" else 1
    script = Script(caller, chance.randint(1, 30), choices=choices, pace=chance.choice([0, 0.005]))
    model = "deepseek-v4-pro" if chance.random() < 0.005 else Question.model
    question = Question(script, route, stream=chance.random() < 0.65, model=model)
    if not is_hit:
        return question
    after = chance.randint(0, _FRAMING_EVENTS[route] + REASONING_WORDS + script.words)
    fault = chance.choice(UPSTREAM_FAULTS + DEPARTURES * 2)
    if fault in UPSTREAM_FAULTS:
        once = fault in FINAL_FAULTS or (fault in _PASSING_FAULTS and chance.random() < 0.3)
        script = replace(script, fault=fault, after=after, once=once)
        return _fit_to_fault(replace(question, script=script))
    # Milliseconds, for one that leaves while waiting. Its answer is slow enough to be cut off.
    script = replace(script, after=after * 10 if fault == "waiting" else after, pace=0.02)
    return replace(
        question, script=script, leaves=fault, stream=question.stream or fault == "reading"
    )


def _fit_to_fault(question: Question) -> Question:
    """Make the request one of the kind that its fault can hit."""
    match question.script.fault:
        case "finish abort" | "finish error":
            return replace(question, route="chat")
        case "empty chunks":
            return replace(question, route="chat", stream=True)
        case "slow" | "slow 400" | "slow 503":
            return replace(question, stream=False)
        case "billed error" | "drop":
            # The tokens of other choices would hide those of the fault.
            return replace(question, script=replace(question.script, choices=1))
    return question


class Load:
    def __init__(self, redis: Server, chance: random.Random) -> None:
        self.calls: list[Call] = []
        self.outages = 0
        self._redis = redis
        self._chance = chance
        self._clients = asyncio.Semaphore(CLIENTS)
        self._conversations: dict[tuple[str, str], list[Conversation]] = defaultdict(list)

    async def play(self, session: aiohttp.ClientSession, total: int, outages: int) -> list[Call]:
        """Send `total` requests, with Redis down so many times on the way."""
        self._session, first = session, len(self.calls)
        async with asyncio.TaskGroup() as group:
            for _ in range(outages):
                await self._send(group, total // (outages + 1) - REQUESTS_PER_OUTAGE)
                await self._redis.stop()
                await self._send_in_outage(group)
                await self._redis.start()
                await loaded(self._redis)
            await self._send(group, first + total - len(self.calls))
        return self.calls[first:]

    async def _send_in_outage(self, group: asyncio.TaskGroup) -> None:
        await self._send(group, REQUESTS_PER_OUTAGE)
        calls = self.calls[-REQUESTS_PER_OUTAGE:]
        await until(lambda: all(call.ending for call in calls), "the outage's requests are over")
        self.outages += any(call.ending == "store_unavailable" for call in calls)

    async def _send(self, group: asyncio.TaskGroup, count: int) -> None:
        for _ in range(count):
            await self._clients.acquire()
            question = draw(self._chance, is_hit=len(self.calls) % 3 == 0)
            self.calls.append(Call(replace(question, resumes=self._to_resume(question))))
            group.create_task(self._run(self.calls[-1]))

    def _to_resume(self, question: Question) -> Conversation | None:
        """For three in ten, one of the caller's conversations. Now and then, another caller's."""
        # As many draws whatever has been stored so far, so that the seed alone decides the rest.
        wish, place, other = (
            self._chance.random(),
            self._chance.random(),
            self._chance.choice(CALLERS),
        )
        stored = self._conversations[
            other if wish < 0.03 else question.script.caller, question.route
        ]
        return stored[int(place * len(stored))] if stored and wish < 0.3 else None

    async def _run(self, call: Call) -> None:
        await call.run(self._session)
        if conversation := call.conversation():
            self._conversations[conversation.caller, conversation.route].append(conversation)
        self._clients.release()
