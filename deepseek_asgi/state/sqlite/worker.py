"""`Worker`, which keeps SQLite's waits off the event loop."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import anyio

from deepseek_asgi.state.sqlite.connection import LOCK_SECONDS, connect
from deepseek_asgi.state.store import StoreError, StoreRefusesWrites

WAIT_SECONDS = 10.0
RETRY_SECONDS = 0.01

Result = TypeVar("Result")


class Worker:
    """A connection, and the one thread that touches it. `name` is for error messages."""

    def __init__(self, name: str, path: Path, settings: Sequence[str]) -> None:
        self._name = name
        self._path = path
        self._settings = settings
        self._thread = ThreadPoolExecutor(1, "deepseek-asgi-sqlite")
        self._connection: sqlite3.Connection | None = None

    async def run(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """Call `work` in the thread. SQLite's errors and a long wait raise `StoreError`."""
        with anyio.move_on_after(WAIT_SECONDS):
            return await asyncio.wrap_future(self._thread.submit(self._work, work))
        raise StoreError(f"{self._name} did not answer within {WAIT_SECONDS:g} seconds")

    async def aclose(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))

    def _work(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        try:
            if self._connection is None:
                self._connection = connect(self._path)
                for setting in self._settings:
                    _apply(self._connection, setting)
            return work(self._connection)
        except sqlite3.Error as error:
            self._disconnect()
            raise self._explain(error) from None

    def _explain(self, error: sqlite3.Error) -> StoreError:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_FULL:
            return StoreRefusesWrites(f"{self._name} is on a full disk: make room there")
        if code == sqlite3.SQLITE_READONLY:
            return StoreRefusesWrites(f"{self._name} is read-only: let this user write to it")
        return StoreError(f"{self._name}: {error}")

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _apply(db: sqlite3.Connection, setting: str) -> None:
    # Switching a new file to WAL doesn't wait for a lock, and workers may all do it at once.
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            db.execute(f"PRAGMA {setting}")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(RETRY_SECONDS)
