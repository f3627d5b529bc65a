"""Whether the worker has given back its sockets, tasks, slots and memory."""

import asyncio
import time
from typing import NamedTuple

import aiohttp

from benchmarks.soak.calls import WHOLE, Call, hold
from benchmarks.soak.processes import TIMEOUT_SECONDS, Server
from benchmarks.soak.questions import Question, Script
from benchmarks.soak.report import Report
from benchmarks.soak.valve import Valve
from benchmarks.soak.worker import CALLERS, MAX_BODY_BYTES, MAX_IN_FLIGHT, MAX_IN_FLIGHT_PER_CALLER
from deepseek_asgi.state.redis import MAX_CONNECTIONS

# Caches and pools still vary a little after the warm-up. The full run has more requests than this,
# so one object kept for each is too many.
SPARE_BLOCKS = 10_000
# The allocator keeps some of what was freed.
SPARE_RESIDENT_BYTES = 16 << 20
FILL_ATTEMPTS = 5


class Levels(NamedTuple):
    requests: int
    tasks: int
    redis_sockets: int
    other_files: int
    blocks: int
    resident: int


async def read(worker: Server) -> Levels:
    async with aiohttp.request("GET", f"{worker.url}/levels") as response:
        return Levels(**await response.json())


async def at_rest(worker: Server, cold: Levels | None = None, hurry: Valve | None = None) -> Levels:
    """The levels once no request is open and, given `cold`, files and tasks are as few as then."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        now = await read(worker)
        is_back = not cold or (_has_files_back(cold, now) and _has_tasks_back(cold, now))
        if (is_back and not now.requests) or time.monotonic() > deadline:
            return now
        await asyncio.sleep(0.5)
        if hurry:
            hurry.drop_idle()


def check(cold: Levels, before: Levels, after: Levels, report: Report) -> None:
    report.check(
        "sockets are back at their level",
        _has_files_back(cold, after) and after.redis_sockets <= MAX_CONNECTIONS,
        f"open files {cold.other_files} -> {after.other_files}, "
        f"and {after.redis_sockets} in Redis's pool of {MAX_CONNECTIONS}",
    )
    report.check(
        "tasks are back at their level",
        _has_tasks_back(cold, after) and not after.requests,
        f"{cold.tasks} -> {after.tasks}",
    )
    report.check(
        "memory is back at its level",
        after.blocks <= before.blocks + SPARE_BLOCKS
        and after.resident <= before.resident + SPARE_RESIDENT_BYTES,
        f"Python's blocks {before.blocks:,} -> {after.blocks:,}, "
        f"resident {before.resident / 2**20:.0f} -> {after.resident / 2**20:.0f} MiB",
    )


async def check_slots(
    worker: Server, session: aiohttp.ClientSession, valve: Valve, report: Report
) -> None:
    """From outside: every slot can be taken at once, and not one more."""
    await at_rest(worker)
    size, problems = MAX_IN_FLIGHT // MAX_IN_FLIGHT_PER_CALLER, []
    for at in range(0, len(CALLERS), size):
        # On a busy machine a held call may time out. A lost slot stays lost, however often we try.
        for _ in range(FILL_ATTEMPTS):
            if not (found := await _fill(CALLERS[at : at + size], CALLERS[at - 1], session, valve)):
                break
        problems += found
    report.forbid(f"all {MAX_IN_FLIGHT} slots, and each caller's, are free again", problems)

    await at_rest(worker)
    largest = Call(Question(Script(CALLERS[0], words=1)), pad_to=MAX_BODY_BYTES)
    await largest.run(session)
    # Only the budget's own refusal counts: a busy machine may time the answer out.
    is_taken = largest.ending in (WHOLE, "upstream_timeout")
    report.check("the whole budget for bodies is free again", is_taken)


async def _fill(
    callers: list[str], outsider: str, session: aiohttp.ClientSession, valve: Valve
) -> list[Call]:
    """The calls that did not end as they would with all slots free."""
    scripts = [
        Script(each, 2, fault="hold", after=1) for each in callers * MAX_IN_FLIGHT_PER_CALLER
    ]
    expected = {Call(Question(script)): WHOLE for script in scripts}
    surplus = {
        Call(Question(Script(callers[0], 2))): "too_many_in_flight",
        Call(Question(Script(outsider, 2))): "gateway_overloaded",
    }
    with valve.closed():
        running = await hold(list(expected), session)
        await asyncio.gather(*(call.run(session) for call in surplus))
    await running
    return [call for call, ending in (expected | surplus).items() if call.ending != ending]


def _has_files_back(cold: Levels, now: Levels) -> bool:
    return now.other_files <= cold.other_files


def _has_tasks_back(cold: Levels, now: Levels) -> bool:
    return now.tasks <= cold.tasks
