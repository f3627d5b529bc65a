"""`SQLiteStore`, the store in a file.

The tables of logs and of counters are made by their first write, so a file may be without them.
"""

import os
import sqlite3
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import anyio

from deepseek_asgi.state.sqlite import entries as entry_table
from deepseek_asgi.state.sqlite.connection import CHECKPOINT_SECONDS, empty_wal, has_table
from deepseek_asgi.state.sqlite.file import prepare_file, resolve_path
from deepseek_asgi.state.sqlite.worker import WAIT_SECONDS, Worker
from deepseek_asgi.state.store import (
    LOW_WATER,
    Counters,
    StoreError,
    checked_bound,
    size_of,
    stored_name,
    too_large,
)

if TYPE_CHECKING:
    from deepseek_asgi.state.logs import Logs

# `erase` rewrites a file that holds at most this. With more, writers would wait too long.
MAX_VACUUM_BYTES = 128 << 20

_READER_SETTINGS = ("query_only = ON",)
_WRITER_SETTINGS = ("journal_mode = WAL", "synchronous = NORMAL", "secure_delete = ON")


class SQLiteStore:
    """A store in an SQLite file, which the workers of one machine can share.

    Without a path, the file is in the user's data folder. Only its owner can read it. Past
    `max_bytes`, the caller that holds most loses its oldest entries.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, max_bytes: int = 1 << 30
    ) -> None:
        self.path = resolve_path(path)
        self._max_bytes = checked_bound("max_bytes", max_bytes)
        self.erasures = 0
        # Reads have their own worker, so they go on while a write waits for another process.
        self._reader = Worker(repr(self), self.path, _READER_SETTINGS)
        self._writer = Worker(repr(self), self.path, _WRITER_SETTINGS)
        prepare_file(self.path)

    def __repr__(self) -> str:
        return f"sqlite:///{self.path}"

    @cached_property
    def counters(self) -> Counters:
        """The counters for quotas. They live in the file, so workers share them."""
        from deepseek_asgi.state.database_counters import DatabaseCounters
        from deepseek_asgi.state.sqlite.counters import SQLiteCounterTables

        return DatabaseCounters(SQLiteCounterTables(self._reader, self._writer))

    @cached_property
    def logs(self) -> "Logs":
        """The logs. They have a bound of their own, as large as that of the entries."""
        from deepseek_asgi.state.sqlite.logs import SQLiteLogs

        return SQLiteLogs(self._reader, self._writer, self._max_bytes)

    async def get(self, caller_id: str, keys: Sequence[str]) -> list[bytes | None]:
        return await self._reader.run(lambda db: entry_table.get(db, caller_id, keys))

    async def put(self, caller_id: str, entries: Mapping[str, bytes], ttl: float) -> None:
        bound = self._max_bytes
        if size_of(entries.values()) > bound * LOW_WATER:
            raise too_large()
        await self._writer.run(lambda db: entry_table.put(db, caller_id, entries, ttl, bound))

    async def delete(self, caller_id: str, keys: Sequence[str]) -> None:
        await self._writer.run(lambda db: entry_table.delete(db, caller_id, keys))

    async def keys(self, caller_id: str) -> list[str]:
        return await self._reader.run(lambda db: entry_table.list_keys(db, caller_id))

    async def erase(self, caller_id: str) -> None:
        """Remove all that one caller stored, and overwrite it, or raise."""
        await self._writer.run(lambda db: _erase(db, caller_id))
        self.erasures += 1
        # Until the write-ahead log is emptied, both it and the file may still hold the text.
        with anyio.move_on_after(WAIT_SECONDS):
            while True:
                if await self._writer.run(empty_wal):
                    return
                await anyio.sleep(CHECKPOINT_SECONDS)
        raise StoreError(
            f"{self!r} no longer serves the entries, but can't overwrite their text while another "
            "connection is using the file: erase again when it has finished"
        )

    async def check(self) -> list[str]:
        await self._writer.run(_remove_expired)
        return []

    async def aclose(self) -> None:
        # The last connection to close empties the write-ahead log.
        await self._reader.aclose()
        await self._writer.aclose()


def _erase(db: sqlite3.Connection, caller_id: str) -> None:
    db.execute("DELETE FROM entries WHERE caller = ?", (caller_id,))
    size_left = entry_table.total_size(db)
    if has_table(db, "logs"):
        db.execute("DELETE FROM logs WHERE caller = ?", (stored_name(caller_id),))
        size_left += db.execute("SELECT size FROM log_total").fetchone()[0]
    # `secure_delete` misses the copies that rows leave behind as they move between pages.
    if size_left <= MAX_VACUUM_BYTES:
        db.execute("VACUUM")


def _remove_expired(db: sqlite3.Connection) -> None:
    for table in ("entries", "logs", "requests", "meters"):
        if has_table(db, table):
            db.execute(f"DELETE FROM {table} WHERE expires <= ?", (time.time(),))
