"""One caller sends the costliest requests that we know of, while others go on asking.

How long such requests hold the event loop is a timing, and `benchmarks.stalls` measures it.
"""

import asyncio

from benchmarks.soak.processes import until
from benchmarks.soak.report import Report
from benchmarks.soak.stage import Stage
from benchmarks.stalls import bodies, schemas
from benchmarks.stalls.rig import Rig, Shape, build, started

GREEDY = "greedy"
OTHERS = 4
BUFFERED_BYTES = 128 << 20
# Of those that are not over a limit, the ones that the short form sends.
_SHORT = ("the most messages, all broken", "tool-patterns", "tool-chain", "output-patterns")


class Bystanders:
    """Callers that ask one small question after another."""

    def __init__(self, rig: Rig) -> None:
        self.statuses: list[int] = []
        self._rig = rig
        self._path, self._body, _ = build(bodies.chat)

    async def ask_once(self, caller: str) -> int:
        status, _ = await self._rig.post(self._path, self._body, caller)
        self.statuses.append(status)
        return status

    async def keep_asking(self, caller: str) -> None:
        while True:
            await self.ask_once(caller)
            await asyncio.sleep(0.02)


async def prove(stage: Stage, report: Report) -> None:
    costly = bodies.SERVED | schemas.SHAPES
    if stage.is_short:
        costly = {name: costly[name] for name in _SHORT}
    async with started({"DEEPSEEK_ASGI_MAX_BUFFERED_BYTES": str(BUFFERED_BYTES)}) as rig:
        others = Bystanders(rig)
        async with asyncio.TaskGroup() as group:
            asking = [group.create_task(others.keep_asking(str(n))) for n in range(OTHERS)]
            refused = await _send_each(rig, bodies.REFUSED)
            served = await _send_each(rig, costly)
            for task in asking:
                task.cancel()
        held, other_status = await _fill_a_share(rig, others)

    over = (name for name, ending in refused.items() if ending != (413, True))
    report.forbid("a request that is over a limit is told which", over)
    unexplained = (
        name
        for name, (status, names_limit) in served.items()
        if status not in (200, 400, 502) and not names_limit
    )
    report.forbid("each other one is answered, or told why not", unexplained)
    report.forbid("the other callers get every answer", (s for s in others.statuses if s != 200))
    report.check(
        "bodies that grow when decoded fill only their caller's share",
        held < BUFFERED_BYTES / bodies.MIB / 10 and other_status == 200,
        f"{held} bodies of 1 MB held",
    )
    report.tally("costly requests", (status for status, _ in (refused | served).values()))
    report.figure("other callers' answers meanwhile", f"{len(others.statuses):,}")


async def _send_each(rig: Rig, shapes: dict[str, Shape]) -> dict[str, tuple[int, bool]]:
    """Return each one's status, and whether its reply names a limit."""
    endings = {}
    for name, shape in shapes.items():
        # In a thread, since other proofs may share this event loop.
        path, body, rig.upstream.answer = await asyncio.to_thread(build, shape)
        status, reply = await rig.post(path, body, GREEDY)
        endings[name] = (status, b"the gateway's limit" in reply)
    return endings


async def _fill_a_share(rig: Rig, others: Bystanders) -> tuple[int, int]:
    """Have the upstream hold dense bodies until one is refused. Then another caller asks."""
    path, body, _ = build(bodies.SERVED["1 MB of {}"])
    upstream = rig.upstream
    upstream.is_open.clear()
    posts: list[asyncio.Task[tuple[int, bytes]]] = []

    def is_settled() -> bool:
        return posts[-1].done() or upstream.waiting >= len(posts)

    while not (posts and posts[-1].done()):
        posts.append(asyncio.create_task(rig.post(path, body, GREEDY)))
        await until(is_settled, "the body is held or refused")
    other = asyncio.create_task(others.ask_once("0"))
    await until(lambda: other.done() or upstream.waiting >= len(posts), "the other has been let in")
    upstream.is_open.set()
    held = [status for status, _ in await asyncio.gather(*posts)].count(200)
    return held, await other
