"""One event loop's connections to PostgreSQL.

asyncpg's own pool resets a session whenever it takes a connection back, and waits for the server
to confirm a cancellation. This one has no session state to reset, and drops a connection whose
statement was cut short. So it never waits on the way out, even for a server that is frozen.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from deepseek_asgi.state.store import UnusableStore

MAX_CONNECTIONS = 10
# A connection that has been idle for longer is pinged before it is used. A statement that fails
# can't simply be sent again, since it may have been carried out.
TRUSTED_IDLE_SECONDS = 1.0
PING_SECONDS = 1.0

DRIVER_ERRORS = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
)


class Connection:
    """A connection that keeps nothing on the server, so that a pooler may stand in between."""

    def __init__(self, driver: Any) -> None:
        self.last_used = time.monotonic()
        self._driver = driver
        self._statements: dict[str, Any] = {}

    async def fetch(self, query: str, *arguments: object) -> list[Any]:
        """Return a statement's rows.

        The statement has no name, and asyncpg sends its text with each use. Keeping it here saves
        the round trip in which asyncpg would ask for its types.
        """
        if query not in self._statements:
            self._statements[query] = await self._driver.prepare(query, name="")
        return list(await self._statements[query].fetch(*arguments))

    async def run_script(self, script: str) -> None:
        """Run statements that have no arguments, as one transaction."""
        await self._driver.execute(script)

    async def is_alive(self) -> bool:
        """Return whether the server is still at the other end."""
        if self._driver.is_closed():
            return False
        if time.monotonic() - self.last_used < TRUSTED_IDLE_SECONDS:
            return True
        try:
            async with asyncio.timeout(PING_SECONDS):
                await self.run_script("SELECT 1")
        except DRIVER_ERRORS:
            return False
        return True

    def close(self) -> None:
        """Close it at once."""
        self._driver.terminate()


class Pool:
    """Up to `MAX_CONNECTIONS` connections, opened as they are needed."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._idle: list[Connection] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_closed = False

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """Lend a connection. The borrower sets the deadline."""
        async with self._slots:
            connection = await self._take_idle() or await self._connect()
            try:
                yield connection
            except BaseException:
                connection.close()
                raise
            connection.last_used = time.monotonic()
            self._idle.append(connection)
            if self._is_closed:
                self._close_idle()

    def start_task(self, work: Coroutine[Any, Any, None]) -> None:
        """Do some work in the background, until it ends or the pool is closed."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def aclose(self) -> None:
        """Close the idle connections now, and the others as they come back."""
        self._is_closed = True
        self._close_idle()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        # The loop closes the sockets in its next round.
        await asyncio.sleep(0)

    async def _take_idle(self) -> Connection | None:
        if not self._idle:
            return None
        connection = self._idle.pop()
        try:
            if await connection.is_alive():
                return connection
        except BaseException:
            connection.close()
            raise
        connection.close()
        # The others have been idle for longer, and are most likely dead too.
        self._close_idle()
        return None

    async def _connect(self) -> Connection:
        try:
            return Connection(await asyncpg.connect(self._url, statement_cache_size=0))
        except OSError:
            # A bad certificate is a ValueError too.
            raise
        except (ValueError, IndexError, OverflowError):
            # asyncpg reads the URL only now, and its message may quote it.
            raise UnusableStore("the PostgreSQL URL has a bad host, port or option") from None

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()
