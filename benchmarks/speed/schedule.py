"""The order in which things are measured.

Each round starts every subject afresh, then takes one workload at a time across all of them. The
subjects take short turns at it, so that a machine whose speed drifts slows them all alike. Every
other round runs in reverse.
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass

from benchmarks.speed import BenchmarkError, delay, memory, rig
from benchmarks.speed.results import Results, figure, in_database
from benchmarks.speed.sandbox import Cores
from benchmarks.speed.subjects import Subject
from benchmarks.speed.workloads import Sample, Workload, warm_up_jit

STEP_SECONDS = 180
# A server that falls this far behind a workload is not given it again in later rounds.
SLOW_SECONDS = 20


@dataclass(frozen=True)
class Plan:
    subjects: list[Subject]
    workloads: list[Workload]
    has_memory: bool
    has_delay: bool
    rounds: int
    seconds: float
    # The earlier commit that the `released` subjects run.
    commit: str


class Run:
    def __init__(self, plan: Plan, cores: Cores) -> None:
        self._plan = plan
        self._cores = cores
        self._results = Results()

    async def complete(self) -> Results:
        async with rig.running_upstream(self._cores) as upstream_url:
            # Memory hardly varies, so it is measured once.
            for subject in self._plan.subjects if self._plan.has_memory else ():
                # A background run does not wait for a stalled client, so it would never rest.
                if not subject.is_background:
                    await self._measure_memory(subject, upstream_url)
            for number in range(1, self._plan.rounds + 1):
                await self._round(number, upstream_url)
        return self._results

    async def _measure_memory(self, subject: Subject, upstream_url: str) -> None:
        async with (
            self._step(subject, "memory"),
            rig.running(subject, upstream_url, self._cores) as server,
        ):
            for name, value in (await memory.measure(server)).items():
                self._record(subject, name, 1, value)

    async def _round(self, number: int, upstream_url: str) -> None:
        subjects = self._plan.subjects if number % 2 else self._plan.subjects[::-1]
        async with AsyncExitStack() as stack:
            servers = {}
            for subject in subjects:
                async with self._step(subject, "start"):
                    starting = rig.running(subject, upstream_url, self._cores)
                    server = servers[subject] = await stack.enter_async_context(starting)
                    self._record(subject, "start", number, server.first_reply_seconds)
                    if subject.has_jit and self._plan.workloads:
                        await warm_up_jit(server)
            for workload in self._plan.workloads:
                await self._compare(workload, servers, number)
            for subject, server in servers.items():
                if self._plan.has_delay and subject.is_background:
                    await self._measure_delay(subject, server, upstream_url, number)

    async def _measure_delay(
        self, subject: Subject, server: rig.Server, upstream_url: str, number: int
    ) -> None:
        async with self._step(subject, delay.MEDIAN), AsyncExitStack() as stack:
            # No other process can read the memory store.
            reading = server
            if server.database:
                replica = rig.running(subject, upstream_url, self._cores, server.database)
                reading = await stack.enter_async_context(replica)
            for name, value in (await delay.measure(server, reading)).items():
                self._record(subject, name, number, value)

    async def _compare(
        self, workload: Workload, servers: dict[Subject, rig.Server], number: int
    ) -> None:
        plan, results = self._plan, self._results
        with ExitStack() as stack:
            samples = {}
            for subject, server in servers.items():
                applies = workload.order.is_stream or not subject.is_background
                if applies and (subject.name, workload.name) not in results.cut_short:
                    clients = stack.enter_context(server.clients(workload.clients))
                    samples[subject] = Sample(workload, server, clients)
            while samples:
                for subject, sample in list(samples.items()):
                    async with self._step(subject, workload.name):
                        await sample.take_turn()
                    if (subject.name, workload.name) in results.failures:
                        del samples[subject]
                    elif sample.seconds >= plan.seconds:
                        del samples[subject]
                        self._record_cpu(subject, workload, number, sample)
                        if number < plan.rounds and sample.seconds > plan.seconds + SLOW_SECONDS:
                            results.cut_short[subject.name, workload.name] = number

    @asynccontextmanager
    async def _step(self, subject: Subject, measure: str) -> AsyncIterator[None]:
        """A failure is reported, and costs the run only this figure."""
        try:
            async with asyncio.timeout(STEP_SECONDS):
                yield
        except (BenchmarkError, OSError) as error:
            reason = self._results.failures[subject.name, measure] = str(error) or repr(error)
            print(f"{subject.name} failed at {measure}: {reason}", file=sys.stderr)

    def _record_cpu(
        self, subject: Subject, workload: Workload, number: int, sample: Sample
    ) -> None:
        self._record(subject, workload.name, number, sample.microseconds_per_unit)
        if subject.database:
            measure = in_database(workload.name)
            self._record(subject, measure, number, sample.database_microseconds_per_unit)

    def _record(self, subject: Subject, measure: str, number: int, value: float) -> None:
        self._results.add(subject.name, measure, number, value)
        print(f"round {number}  {measure:<14}{subject.name:<20}{figure(value):>8}", file=sys.stderr)
