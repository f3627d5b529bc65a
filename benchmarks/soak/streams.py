"""Thousands of streams at once through one worker."""

import asyncio
from typing import Any

import psutil

from benchmarks.soak.calls import WHOLE, Call, hold
from benchmarks.soak.questions import Question, Script
from benchmarks.soak.report import Report
from benchmarks.soak.stage import Stage
from deepseek_asgi.testing import Reply
from deepseek_asgi.testing.writing import ChatWriter

CALLERS = [f"caller{number}" for number in range(20)]
# Streams are opened so many at a time, since a burst would test the kernel's backlog.
WAVE = 250


class ComparedCall(Call):
    """Compares each chunk, field by field, with the one that the upstream wrote."""

    def __init__(self, question: Question) -> None:
        super().__init__(question)
        reply = Reply(question.right_texts()[0], reasoning=question.script.reasoning())
        self._written = ChatWriter(question.body(), reply).events()
        self.chunk_ids: set[str] = set()
        self.difference: str | None = None
        self.size = 0

    def decode(self, data: bytes) -> dict[str, Any]:
        chunk, written = super().decode(data), next(self._written, {})
        self.size += len(data)
        self.chunk_ids.add(chunk.get("id"))
        # The gateway gives the ids, and the upstream's clock the time.
        free = {name: chunk[name] for name in ("id", "created", "conversation_id") if name in chunk}
        if chunk != written | free:
            self.difference = self.difference or f"got {chunk} for {written}"
        return chunk

    def is_right(self) -> bool:
        is_used_up = next(self._written, None) is None
        return super().is_right() and is_used_up and len(self.chunk_ids) == 1


async def prove(stage: Stage, report: Report) -> None:
    total, words = (250, 20) if stage.is_short else (2000, 200)
    valve = await stage.upstream()
    gateway = await stage.gateway("gateway", valve, CALLERS, "--store", "memory")
    calls = []
    for _ in range(total):
        caller, after = stage.random.choice(CALLERS), stage.random.randrange(1, words // 2)
        calls.append(ComparedCall(Question(Script(caller, words, fault="hold", after=after))))

    async with stage.client(gateway) as session:
        await Call(Question(Script(CALLERS[0], words))).run(session)
        idle_memory = gateway.process.memory_info().rss
        with valve.closed():
            waves = [await hold(calls[at : at + WAVE], session) for at in range(0, total, WAVE)]
            held = sum(call.is_held() for call in calls)
            sockets = gateway.process.net_connections()
            connected = sum(each.status == psutil.CONN_ESTABLISHED for each in sockets)
            full_memory = gateway.process.memory_info().rss
        await asyncio.gather(*waves)

    report.check(
        f"{total:,} streams are open at once in one process",
        held == total and connected >= 2 * total,
        f"{held:,} in mid-answer, {connected:,} connections",
    )
    wrong = (call for call in calls if call.ending != WHOLE or not call.is_right())
    report.forbid("every stream ends whole, with its own text", wrong)
    differences = (call.difference for call in calls if call.difference)
    report.forbid("every chunk is as the upstream wrote it", differences)
    report.forbid("the gateway logs no crash", gateway.crashes())
    events, size = sum(call.events for call in calls), sum(call.size for call in calls)
    report.figure("compared", f"{events:,} events, {size / 2**20:.0f} MiB")
    report.figure(
        "resident memory",
        f"{idle_memory / 2**20:.0f} MiB idle, {full_memory / 2**20:.0f} MiB with all open, "
        f"{(full_memory - idle_memory) / total / 2**10:.0f} KiB a stream",
    )
