"""Idle connections, a lack of descriptors and a second SIGINT, all with answers in flight."""

import asyncio
import re
import resource
import signal
import time
from contextlib import AsyncExitStack, closing

import aiohttp
import psutil

from benchmarks.soak.calls import WHOLE, Call, hold
from benchmarks.soak.idlers import TRICKLERS, Behaviour, Idler, silent, unread
from benchmarks.soak.processes import Server, eventually, until
from benchmarks.soak.questions import Question, Script
from benchmarks.soak.report import Report
from benchmarks.soak.stage import Stage
from benchmarks.soak.valve import Valve

CALLER = "caller"
WORDS = 20
# The gateway's `header_timeout` and `send_timeout`.
TIMEOUT_SECONDS = 2


async def prove(stage: Stage, report: Report) -> None:
    valve = await stage.upstream()
    for workers in [1] if stage.is_short else [1, 2]:
        report.figure("workers", workers)
        gateway = await stage.gateway(
            f"gateway-{workers}",
            valve,
            [CALLER],
            *("--store", "memory", "--workers", workers),
            DEEPSEEK_ASGI_HEADER_TIMEOUT=str(TIMEOUT_SECONDS),
            DEEPSEEK_ASGI_SEND_TIMEOUT=str(TIMEOUT_SECONDS),
            DEEPSEEK_ASGI_SHUTDOWN_GRACE="600",
        )
        async with stage.client(gateway) as session:
            proof = Proof(gateway, valve, session, report, size=30 if stage.is_short else 500)
            await proof.idle_connections()
            await proof.lack_of_descriptors()
            await proof.second_sigint()
        # uvicorn logs this for a stream whose client was dropped for not reading.
        crashes = (line for line in gateway.crashes() if "without completing response" not in line)
        report.forbid("the gateway logs no crash", crashes)


class Proof:
    """The three steps, on one gateway. `size` is the number of clients of each kind."""

    def __init__(
        self,
        gateway: Server,
        valve: Valve,
        session: aiohttp.ClientSession,
        report: Report,
        size: int,
    ) -> None:
        self._gateway = gateway
        self._valve = valve
        self._session = session
        self._report = report
        self._size = size

    async def idle_connections(self) -> None:
        calls = self._held_calls(stream=True)
        kinds = [silent, *TRICKLERS] * self._size + [unread] * max(self._size // 100, 1)
        async with AsyncExitStack() as stack:
            with self._valve.closed():
                answers = await hold(calls, self._session)
                idlers = [await self._connect(kind, stack) for kind in kinds]
                await eventually(lambda: not self._still_open(idlers))
                left_open = self._still_open(idlers)
            await answers
        self._report.forbid(
            f"all {len(idlers):,} connections that do no work are closed", left_open
        )
        self._report.forbid(f"{len(calls):,} answers in flight outlast them", _not_whole(calls))

    async def lack_of_descriptors(self) -> None:
        calls = self._held_calls(stream=True)
        flood = 6 * self._size
        async with AsyncExitStack() as stack:
            with self._valve.closed():
                answers = await hold(calls, self._session)
                for process in self._processes():
                    _, hard = limits = process.rlimit(resource.RLIMIT_NOFILE)
                    stack.callback(process.rlimit, resource.RLIMIT_NOFILE, limits)
                    process.rlimit(resource.RLIMIT_NOFILE, (process.num_fds() + self._size, hard))
                for _ in range(flood):
                    await self._connect(silent, stack)
                await eventually(lambda: "Out of file descriptors" in self._gateway.log())
                recovery = await self._time_until_served()
            await answers
        warnings = self._gateway.log().count("Out of file descriptors")
        self._report.check(
            "a lack of descriptors is logged, and doesn't flood the log",
            1 <= warnings <= 2 * len(self._processes()),
            f"{warnings} lines for {flood:,} silent connections",
        )
        self._report.forbid(f"{len(calls):,} answers in flight outlast it", _not_whole(calls))
        self._report.figure("a new client is served again after", f"{recovery:.1f} s")

    async def second_sigint(self) -> None:
        streamed, whole = self._held_calls(stream=True), self._held_calls(stream=False)
        calls = streamed + whole
        valve_port = int(self._valve.url.rpartition(":")[2])

        def upstream_calls() -> int:
            return sum(port == valve_port for port in self._peer_ports())

        with self._valve.closed():
            answers = [await hold(streamed, self._session)]
            answers += [asyncio.create_task(call.run(self._session)) for call in whole]
            await until(lambda: upstream_calls() >= len(calls), "every call is at the upstream")
            self._gateway.process.send_signal(signal.SIGINT)
            await asyncio.sleep(0.3)
            self._gateway.process.send_signal(signal.SIGINT)
            signalled_at = time.monotonic()
            await until(self._gateway.has_ended, "the gateway has stopped")
            duration = time.monotonic() - signalled_at
            await asyncio.gather(*answers)

        self._report.forbid(
            f"a second SIGINT ends all {len(calls):,} answers in shutting_down",
            (call for call in calls if call.ending != "shutting_down"),
        )
        logged = re.findall(r"error=shutting_down .* id=(\w+)", self._gateway.log())
        is_each_once = sorted(logged) == sorted(str(call.request_id) for call in calls)
        self._report.check("each is reported once", is_each_once, f"{len(logged):,} lines")
        self._report.figure("from that signal to the exit", f"{duration:.1f} s")

    def _held_calls(self, stream: bool) -> list[Call]:
        scripts = (Script(CALLER, WORDS, fault="hold", after=5) for _ in range(self._size))
        return [Call(Question(script, stream=stream)) for script in scripts]

    async def _connect(self, kind: Behaviour, stack: AsyncExitStack) -> Idler:
        return stack.enter_context(closing(await Idler.connect(self._gateway.port, kind, CALLER)))

    async def _time_until_served(self) -> float:
        started = time.monotonic()
        while True:
            call = Call(Question(Script(CALLER, WORDS)))
            # A session of its own, or it would get a connection that is already open.
            async with aiohttp.ClientSession(self._gateway.url) as session:
                await call.run(session)
            waited = time.monotonic() - started
            if call.ending == WHOLE:
                return waited
            if waited > 10 * TIMEOUT_SECONDS:
                raise TimeoutError(f"The gateway did not recover: {call}")
            await asyncio.sleep(0.1)

    def _processes(self) -> list[psutil.Process]:
        return [self._gateway.process, *self._gateway.process.children()]

    def _peer_ports(self) -> list[int]:
        sockets = (each for process in self._processes() for each in process.net_connections())
        return [each.raddr.port for each in sockets if each.raddr]

    def _still_open(self, idlers: list[Idler]) -> list[Idler]:
        ports = set(self._peer_ports())
        return [idler for idler in idlers if idler.port in ports]


def _not_whole(calls: list[Call]) -> list[Call]:
    return [call for call in calls if call.ending != WHOLE or not call.is_right()]
