"""`Database`: calls the functions in the store's schema, and keeps that schema in order."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from deepseek_asgi.per_loop import PerLoop
from deepseek_asgi.state.postgres.errors import explain
from deepseek_asgi.state.postgres.pool import DRIVER_ERRORS, Connection, Pool
from deepseek_asgi.state.postgres.schema import setup_script
from deepseek_asgi.state.store import (
    FORMAT_VERSION,
    SWEEP_SECONDS,
    StoreError,
    UnusableStore,
    version_mismatch,
)

logger = logging.getLogger("deepseek_asgi")

WAIT_SECONDS = 10.0

_SCHEMA_IS_GONE = (asyncpg.InvalidSchemaNameError, asyncpg.UndefinedFunctionError)


class Database:
    """The store's schema in one database. `name` is for error messages.

    Each call is one statement and so one transaction. So the server never holds a lock while it
    waits for this process.
    """

    def __init__(self, name: str, url: str, schema: str) -> None:
        self._name = name
        self._schema = schema
        self._pools = PerLoop(lambda: Pool(url))
        self._is_set_up = False
        self._next_sweep = 0.0

    async def call(self, function: str, *arguments: object) -> list[Any]:
        """Return the rows of one of the schema's functions."""
        placeholders = ", ".join(f"${number + 1}" for number in range(len(arguments)))
        query = f'SELECT * FROM "{self._schema}".{function}({placeholders})'
        async with self._connection() as connection:
            if not self._is_set_up:
                await self._set_up(connection)
            return await connection.fetch(query, *arguments)

    async def write(self, function: str, *arguments: object) -> list[Any]:
        """Call a function that adds rows. Now and then, start a sweep of those that expired."""
        rows = await self.call(function, *arguments)
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + SWEEP_SECONDS
            pool = await self._pools.get()
            pool.start_task(self._sweep())
        return rows

    async def check(self) -> None:
        """Set the schema up, and sweep one step, which fails wherever a write would."""
        async with self._connection() as connection:
            await self._set_up(connection)
            [(isolation,)] = await connection.fetch("SHOW transaction_isolation")
        # At a higher level, a writer that has waited for another fails.
        if isolation not in ("read committed", "read uncommitted"):
            raise UnusableStore(
                f"{self._name} needs default_transaction_isolation = 'read committed' for its user"
            )
        [(has_more,)] = await self.call("sweep_step")
        if not has_more:
            self._next_sweep = time.monotonic() + SWEEP_SECONDS

    async def exists(self) -> bool:
        """Return whether the schema has been set up, without doing so."""
        query = "SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'store_format'"
        async with self._connection() as connection:
            return bool(await connection.fetch(query, self._schema))

    async def aclose(self) -> None:
        await self._pools.aclose()

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Connection]:
        pool = await self._pools.get()
        try:
            async with asyncio.timeout(WAIT_SECONDS), pool.connection() as connection:
                yield connection
        except DRIVER_ERRORS as error:
            if isinstance(error, _SCHEMA_IS_GONE):
                self._is_set_up = False
            raise explain(self._name, error) from None

    async def _set_up(self, connection: Connection) -> None:
        await connection.run_script(setup_script(self._schema))
        query = f'SELECT max(version) FROM "{self._schema}".store_format'
        [(version,)] = await connection.fetch(query)
        self._is_set_up = version == FORMAT_VERSION
        if not self._is_set_up:
            raise UnusableStore(f"{self._name} {version_mismatch(version)}")

    async def _sweep(self) -> None:
        has_more = True
        try:
            while has_more:
                [(has_more,)] = await self.call("sweep_step")
        except StoreError as error:
            logger.warning("Expired data was not removed yet: %s", error)
