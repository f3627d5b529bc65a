"""Starts the mock upstream, databases and subjects, each on its core and in its own folder."""

import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil

from benchmarks.speed import ROOT, BenchmarkError, sandbox
from benchmarks.speed.client import Client, Dropped, Endpoint
from benchmarks.speed.process import Command, Process, Site, family_cpu_seconds, free_port
from benchmarks.speed.prompts import Order
from benchmarks.speed.sandbox import Cores
from benchmarks.speed.subjects import Subject
from tests.support.postgres import Postgres


@dataclass(frozen=True)
class Database:
    url: str
    cpu_seconds: Callable[[], float]


@dataclass
class Server:
    """A subject that is running."""

    process: Process
    endpoint: Endpoint
    database: Database | None
    first_reply_seconds: float = 0

    @contextmanager
    def clients(self, count: int) -> Iterator[list[Client]]:
        clients = [Client(self.endpoint) for _ in range(count)]
        try:
            yield clients
        finally:
            for client in clients:
                client.close()


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as name:
        yield Path(name)


@asynccontextmanager
async def _beside_driver(command: Command, port: int, cores: Cores) -> AsyncIterator[Process]:
    with _scratch_folder() as folder, Process(command, folder, cores.driver) as process:
        await process.wait_for_port(port)
        yield process


@asynccontextmanager
async def running_upstream(cores: Cores) -> AsyncIterator[str]:
    port = free_port()
    arguments = [sys.executable, "-m", f"{__package__}.upstream", port]
    async with _beside_driver(Command(arguments, {"PYTHONPATH": str(ROOT)}), port, cores):
        yield f"http://127.0.0.1:{port}/v1"


@asynccontextmanager
async def _running_redis(cores: Cores) -> AsyncIterator[Database]:
    port = free_port()
    command = Command(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""])
    async with _beside_driver(command, port, cores) as process:
        yield Database(f"redis://127.0.0.1:{port}", process.cpu_seconds)


@contextmanager
def _running_postgres() -> Iterator[Database]:
    """It inherits the driver's core."""
    with Postgres() as server:
        yield Database(server.url, partial(family_cpu_seconds, psutil.Process(server.popen.pid)))


@asynccontextmanager
async def running(
    subject: Subject, upstream_url: str, cores: Cores, database: Database | None = None
) -> AsyncIterator[Server]:
    """A fresh process, which has answered once and come to rest.

    Its store is empty, unless it is given the `database` of another replica.
    """
    if subject.is_peer and not sandbox.has_only_loopback():
        raise BenchmarkError("A peer is started only where there is no network but loopback.")
    async with AsyncExitStack() as stack:
        if subject.database == "redis":
            database = database or await stack.enter_async_context(_running_redis(cores))
        elif subject.database == "postgres":
            database = database or stack.enter_context(_running_postgres())
        folder = stack.enter_context(_scratch_folder())
        site = Site(folder, free_port(), upstream_url, database and database.url)
        command = subject.command(site)
        if subject.is_peer:
            command = replace(command, arguments=[*sandbox.CONFINE, *command.arguments])
        process = stack.enter_context(Process(command, site.folder, cores.server))
        server = Server(
            process,
            Endpoint(site.port, command.headers, subject.reader_type, subject.stores_conversations),
            database,
        )
        await _first_reply(server)
        server.first_reply_seconds = time.monotonic() - process.started
        await process.wait_for_rest()
        yield server


async def _first_reply(server: Server) -> None:
    # A server may listen, close the port and listen again as it hands over to its workers.
    for retries_left in (2, 1, 0):
        await server.process.wait_for_port(server.endpoint.port)
        try:
            with server.clients(1) as [client]:
                await client.call(Order("whole"))
            return
        except (Dropped, ConnectionError):
            if not retries_left:
                raise
