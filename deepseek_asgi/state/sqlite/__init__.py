"""`SQLiteStore`, the store in a file."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import anyio

from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.state.memory.counters import ProcessCounters
from deepseek_asgi.state.store import (
    ENTRY_OVERHEAD,
    FORMAT_VERSION,
    LOW_WATER,
    Counters,
    StoreError,
    checked_bound,
    evict_fairly,
    size_of,
    too_large,
)

APPLICATION_ID = int.from_bytes(b"dsag")
LOCK_SECONDS = 5.0
WAIT_SECONDS = 10.0
# A checkpoint keeps all writers out while it waits for readers, so each try at one is short.
CHECKPOINT_SECONDS = 0.1
# `erase` rewrites a file that holds at most this. With more, writers would wait too long.
MAX_VACUUM_BYTES = 128 << 20

Result = TypeVar("Result")

# Values have a table of their own, so that renewing an entry doesn't rewrite its bytes.
_SCHEMA = (
    "CREATE TABLE entries (id INTEGER PRIMARY KEY, caller TEXT NOT NULL, key TEXT NOT NULL,"
    " size INTEGER NOT NULL, written REAL NOT NULL, expires REAL NOT NULL, UNIQUE (caller, key))",
    "CREATE INDEX entries_by_age ON entries (caller, written)",
    "CREATE INDEX entries_by_expiry ON entries (expires)",
    "CREATE TABLE contents (id INTEGER PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE total (size INTEGER NOT NULL)",
    "INSERT INTO total VALUES (0)",
    "CREATE TRIGGER added AFTER INSERT ON entries BEGIN"
    " UPDATE total SET size = size + new.size; END",
    "CREATE TRIGGER removed AFTER DELETE ON entries BEGIN"
    " UPDATE total SET size = size - old.size; DELETE FROM contents WHERE id = old.id; END",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_READER_SETTINGS = ("query_only = ON",)
_WRITER_SETTINGS = ("journal_mode = WAL", "synchronous = NORMAL", "secure_delete = ON")


class _Worker:
    """A connection, and the one thread that touches it. `name` is for error messages."""

    def __init__(
        self, name: str, connect: Callable[[], sqlite3.Connection], settings: Sequence[str]
    ) -> None:
        self._name = name
        self._connect = connect
        self._settings = settings
        self._thread = ThreadPoolExecutor(1, "deepseek-asgi-sqlite")
        self._connection: sqlite3.Connection | None = None

    async def run(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        with anyio.move_on_after(WAIT_SECONDS):
            return await asyncio.wrap_future(self._thread.submit(self._work, work))
        raise StoreError(f"{self._name} did not answer within {WAIT_SECONDS:g} seconds")

    async def aclose(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))

    def _work(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        try:
            if self._connection is None:
                self._connection = self._connect()
                for setting in self._settings:
                    self._connection.execute(f"PRAGMA {setting}")
            return work(self._connection)
        except sqlite3.Error as error:
            self._disconnect()
            raise StoreError(f"{self._name}: {error}") from None

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


class SQLiteStore:
    """A store in an SQLite file, which the workers of one machine can share.

    Without a path, the file is in the user's data folder. Only its owner can read it.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, max_bytes: int = 1 << 30
    ) -> None:
        self.path = Path(path or _default_path()).expanduser().absolute()
        self._max_bytes = checked_bound("max_bytes", max_bytes)
        self.erasures = 0
        # Reads have their own, so that they go on while a write waits for another process.
        self._reader = _Worker(repr(self), self._connect, _READER_SETTINGS)
        self._writer = _Worker(repr(self), self._connect, _WRITER_SETTINGS)
        try:
            self._create()
        except (sqlite3.Error, OSError) as error:
            is_busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            advice = "stop what is holding it" if is_busy else "name another file, or move it away"
            message = f"The store {self.path} can't be opened ({error}), and is untouched"
            raise ConfigurationError(f"{message}: {advice}.") from None

    def __repr__(self) -> str:
        return f"sqlite:///{self.path}"

    @cached_property
    def counters(self) -> Counters:
        """The counters for quotas. They live in this process."""
        return ProcessCounters()

    async def get(self, caller_id: str, keys: Sequence[str]) -> list[bytes | None]:
        query = (
            "SELECT value FROM entries JOIN contents USING (id)"
            " WHERE caller = ? AND key = ? AND expires > ?"
        )

        def read(db: sqlite3.Connection) -> list[bytes | None]:
            rows = (db.execute(query, (caller_id, key, time.time())).fetchone() for key in keys)
            return [row and row[0] for row in rows]

        return await self._reader.run(read)

    async def put(self, caller_id: str, entries: Mapping[str, bytes], ttl: float) -> None:
        if size_of(entries.values()) > self._max_bytes * LOW_WATER:
            raise too_large()
        await self._writer.run(lambda db: self._put(db, caller_id, entries, ttl))

    async def delete(self, caller_id: str, keys: Sequence[str]) -> None:
        def delete(db: sqlite3.Connection) -> None:
            rows = [(caller_id, key) for key in keys]
            with _transaction(db):
                db.executemany("DELETE FROM entries WHERE caller = ? AND key = ?", rows)

        await self._writer.run(delete)

    async def erase(self, caller_id: str) -> None:
        """Remove all that one caller stored, and overwrite it, or raise."""

        def erase(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM entries WHERE caller = ?", (caller_id,))
            # `secure_delete` misses the copies that rows leave behind as they move between pages.
            if _total_size(db) <= MAX_VACUUM_BYTES:
                db.execute("VACUUM")

        await self._writer.run(erase)
        self.erasures += 1
        # Until the log is emptied, both it and the file may still hold the text.
        with anyio.move_on_after(WAIT_SECONDS):
            while True:
                if await self._writer.run(_empty_log):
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
        # The last connection to close empties the log.
        await self._reader.aclose()
        await self._writer.aclose()

    def _create(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Closing a file drops the process's locks on it, so never open one that may be in use.
        with suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)
        with closing(self._connect()) as db:
            if _is_empty(db):
                with _transaction(db):
                    # Another worker may have got here first.
                    if _is_empty(db):
                        for statement in _SCHEMA:
                            db.execute(statement)
                self.path.chmod(0o600)
            _check_file(db)

    def _connect(self) -> sqlite3.Connection:
        # Never creating the file, which would give it other permissions and no tables.
        uri = f"{self.path.as_uri()}?mode=rw"
        return sqlite3.connect(uri, timeout=LOCK_SECONDS, isolation_level=None, uri=True)

    def _put(
        self, db: sqlite3.Connection, caller_id: str, entries: Mapping[str, bytes], ttl: float
    ) -> None:
        renew = (
            "UPDATE entries SET written = ?, expires = max(expires, ?) WHERE caller = ? AND key = ?"
        )
        with _transaction(db):
            _remove_expired(db)
            now = time.time()
            for key, value in entries.items():
                if not db.execute(renew, (now, now + ttl, caller_id, key)).rowcount:
                    row = (caller_id, key, len(value) + ENTRY_OVERHEAD, now, now + ttl)
                    added = db.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?)", row)
                    db.execute("INSERT INTO contents VALUES (?, ?)", (added.lastrowid, value))
            total = _total_size(db)
            if total > self._max_bytes:
                _evict(db, total - int(self._max_bytes * LOW_WATER))
                kept = "SELECT count(*) FROM entries WHERE caller = ? AND written = ?"
                if db.execute(kept, (caller_id, now)).fetchone()[0] < len(entries):
                    raise too_large()


def _default_path() -> Path:
    from platformdirs import user_data_path

    return user_data_path("deepseek-asgi", appauthor=False) / "store.sqlite3"


def _is_empty(db: sqlite3.Connection) -> bool:
    has_version = db.execute("PRAGMA user_version").fetchone()[0]
    return not (has_version or db.execute("SELECT 1 FROM sqlite_master").fetchall())


def _check_file(db: sqlite3.Connection) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise sqlite3.DatabaseError("it is another program's database")
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version != FORMAT_VERSION:
        known = f"this release knows version {FORMAT_VERSION}"
        raise sqlite3.DatabaseError(f"it has format version {version}, and {known}")
    if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
        raise sqlite3.DatabaseError("it is damaged")


@contextmanager
def _transaction(db: sqlite3.Connection) -> Iterator[None]:
    # Taking the write lock first lets other workers wait their turn, where an upgrade would fail.
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _total_size(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT size FROM total").fetchone()[0])


def _remove_expired(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM entries WHERE expires <= ?", (time.time(),))


def _empty_log(db: sqlite3.Connection) -> bool:
    """Move the write-ahead log into the file. Return False if another connection is in the way."""
    db.execute(f"PRAGMA busy_timeout = {CHECKPOINT_SECONDS * 1000:.0f}")
    is_busy, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    db.execute(f"PRAGMA busy_timeout = {LOCK_SECONDS * 1000:.0f}")
    return not is_busy


def _evict(db: sqlite3.Connection, excess: int) -> None:
    def evict_oldest(caller_id: str) -> int:
        oldest = "SELECT id, size FROM entries WHERE caller = ? ORDER BY written LIMIT 1"
        entry_id, size = db.execute(oldest, (caller_id,)).fetchone()
        db.execute("DELETE FROM entries WHERE id = ?", (entry_id,))
        return int(size)

    sizes = dict(db.execute("SELECT caller, sum(size) FROM entries GROUP BY caller"))
    evict_fairly(sizes, excess, evict_oldest)
