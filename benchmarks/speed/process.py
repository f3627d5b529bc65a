"""A server process on one core, and what it and its descendants use."""

import asyncio
import os
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import psutil

from benchmarks.speed import BenchmarkError

START_SECONDS = 90
# A process is at rest once it spends less than this share of an interval on the CPU.
REST_SHARE, REST_INTERVAL = 0.1, 0.03


@dataclass(frozen=True)
class Site:
    """Where a server is to run."""

    folder: Path
    port: int
    upstream_url: str
    database_url: str | None


@dataclass(frozen=True)
class Command:
    arguments: Sequence[object]
    variables: dict[str, str] = field(default_factory=dict)
    # What each request to this server must carry, beside the key.
    headers: dict[str, str] = field(default_factory=dict)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def family_cpu_seconds(root: psutil.Process) -> float:
    """Return the CPU time of a process and its descendants, also of children that have ended."""
    times = root.cpu_times()
    seconds = times.children_user + times.children_system
    for process in (root, *root.children(recursive=True)):
        # The id that clock_getcpuclockid(3) gives. It counts nanoseconds, where /proc counts ticks.
        clock = (~process.pid << 3) | 2
        # A child may have ended just now.
        with suppress(OSError):
            seconds += time.clock_gettime(clock)
    return seconds


class Process:
    def __init__(self, command: Command, folder: Path, core: int) -> None:
        self._log = folder / "output.log"
        # Nothing else is inherited, so no real key, proxy or `.env` file can reach a server.
        variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)}
        self.started = time.monotonic()
        with self._log.open("wb") as log:
            self._child = subprocess.Popen(
                ["taskset", "-c", str(core), *map(str, command.arguments)],
                cwd=folder,
                env=variables | command.variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._root = psutil.Process(self._child.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self._family():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._child.wait()

    def _family(self) -> list[psutil.Process]:
        if self._child.poll() is not None:
            return []
        return [self._root, *self._root.children(recursive=True)]

    def _check_running(self) -> None:
        if self._child.poll() is not None:
            tail = self._log.read_text(errors="replace")[-2000:]
            raise BenchmarkError(f"The server ended with status {self._child.returncode}:\n{tail}")

    def _pids(self) -> list[int]:
        self._check_running()
        return [process.pid for process in self._family()]

    def cpu_seconds(self) -> float:
        self._check_running()
        return family_cpu_seconds(self._root)

    def resident_kib(self) -> int:
        rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in self._pids())
        return sum(int(rollup.split("Rss:")[1].split()[0]) for rollup in rollups)

    async def wait_for_port(self, port: int) -> None:
        while time.monotonic() < self.started + START_SECONDS:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            self._check_running()
            await asyncio.sleep(0.005)
        raise BenchmarkError(f"The server did not listen within {START_SECONDS} s.")

    async def wait_for_rest(self, seconds: float = 2) -> bool:
        """Wait out work that is done after replying, and say whether it ended in time."""
        for _ in range(round(seconds / REST_INTERVAL)):
            before = self.cpu_seconds()
            await asyncio.sleep(REST_INTERVAL)
            if self.cpu_seconds() - before < REST_SHARE * REST_INTERVAL:
                return True
        return False
