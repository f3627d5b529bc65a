"""The servers that a proof starts, and waiting for things to happen."""

import asyncio
import json
import os
import random
import re
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[2]
# For what should take a second or two. Only a hang uses it up.
TIMEOUT_SECONDS = 60

_CRASH = re.compile(r"Traceback|never retrieved|never awaited|Unclosed|was destroyed|ASGI callable")


async def eventually(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.05)
    return True


async def until(condition: Callable[[], object], what: str) -> None:
    if not await eventually(condition):
        raise TimeoutError(f"Gave up waiting until {what}.")


def reserve_port() -> socket.socket:
    """A socket that keeps a port for us while its server is down. It never listens."""
    # Below the ports that outgoing connections get.
    for port in random.sample(range(15_000, 32_000), 50):
        holder = socket.socket()
        try:
            holder.bind(("127.0.0.1", port))
        except OSError:
            holder.close()
            continue
        # Only now, so that a port that another run holds is refused, but our server may bind it.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return holder
    raise OSError("There is no free port.")


class Server:
    """A process that listens on `port`. It can be started again, with a new log each time."""

    def __init__(
        self, stem: Path, port: int, command: Sequence[object], variables: Mapping[str, str]
    ) -> None:
        self.name = stem.name
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.logs: list[Path] = []
        self._stem = stem
        self._command = [str(word) for word in command]
        # Nothing else is inherited: no real key, base URL, proxy or config file.
        search_path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
        own = {"PATH": search_path, "PYTHONPATH": str(ROOT), "XDG_CONFIG_HOME": str(stem.parent)}
        self._variables = own | variables
        self.process: psutil.Popen | None = None

    async def start(self, is_ready: Callable[[], object] | None = None) -> None:
        is_ready = is_ready or self.is_listening
        self.logs.append(self._stem.with_suffix(f".{len(self.logs) + 1}.log"))
        with self.logs[-1].open("wb") as log:
            self.process = psutil.Popen(
                self._command,
                cwd=self._stem.parent,
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        await until(lambda: self.has_ended() or is_ready(), f"{self.name} is ready")
        if self.has_ended():
            raise RuntimeError(f"{self.name} did not start:\n{self.log()[-2000:]}")

    async def stop(self) -> None:
        if self.process and not self.has_ended():
            self.process.terminate()
            if not await eventually(self.has_ended):
                self.process.kill()
                self.process.wait()

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def is_listening(self) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1):
            return True
        return False

    def log(self) -> str:
        return self.logs[-1].read_text(errors="replace")

    def usage_records(self) -> list[dict[str, Any]]:
        """The records in a gateway's log. A line that is still being written is left out."""
        *lines, _ = self.log().split("\n")
        return [json.loads(line) for line in lines if line.startswith('{"request_id"')]

    def crashes(self) -> list[str]:
        """The log lines that tell of an exception or a resource that nobody looked after."""
        lines = (line for log in self.logs for line in log.read_text(errors="replace").splitlines())
        return [f"{self.name}: {line}" for line in lines if _CRASH.search(line)]
