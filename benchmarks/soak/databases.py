"""Redis and PostgreSQL as databases that replicas share, and that a proof stops and starts."""

import asyncio
import signal
from typing import Protocol, Self

from benchmarks.soak.processes import Server, until
from benchmarks.soak.stage import Stage, loaded
from tests.support.postgres import PASSWORD, USER, Postgres


class Database(Protocol):
    """Its data outlives `stop` and `crash`."""

    url: str

    @classmethod
    async def create(cls, stage: Stage) -> Self: ...

    async def start(self) -> None: ...

    async def stop(self) -> None: ...

    async def crash(self) -> None: ...


class RedisDatabase:
    def __init__(self, server: Server) -> None:
        self._server = server
        self.url = f"redis://127.0.0.1:{server.port}"

    @classmethod
    async def create(cls, stage: Stage) -> Self:
        return cls(await stage.redis())

    async def start(self) -> None:
        await self._server.start()
        await loaded(self._server)

    async def stop(self) -> None:
        await self._server.stop()

    async def crash(self) -> None:
        self._server.process.kill()
        await until(self._server.has_ended, "Redis has ended")


class PostgresDatabase:
    """`Postgres` blocks, so it is called in a thread: clients must go on reading meanwhile."""

    def __init__(self, port: int) -> None:
        self._server = Postgres(port=port)
        self.url = f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port}/postgres"

    @classmethod
    async def create(cls, stage: Stage) -> Self:
        database = cls(stage.port())
        stage.stack.push(database._server)
        await database.start()
        return database

    async def start(self) -> None:
        await asyncio.to_thread(self._server.start)

    async def stop(self) -> None:
        await asyncio.to_thread(self._server.stop)

    async def crash(self) -> None:
        await asyncio.to_thread(self._server.stop, signal.SIGQUIT)
