"""Logs in the SQLite file."""

import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from deepseek_asgi.state.logs import Change, Log, LogId, Outcome, Query
from deepseek_asgi.state.sqlite.connection import (
    empty_wal,
    has_table,
    make_if_missing,
    snapshot,
    transaction,
)
from deepseek_asgi.state.sqlite.worker import Worker
from deepseek_asgi.state.store import ENTRY_OVERHEAD, SWEEP_SECONDS, stored_name

# A log is inserted with a size of 0. The triggers keep the sums of each caller and of all.
# `rank` orders one caller's logs of a kind by their last writes, since the clock may go back.
_SCHEMA = (
    "CREATE TABLE logs (id INTEGER PRIMARY KEY, caller TEXT NOT NULL, kind TEXT NOT NULL,"
    " name TEXT NOT NULL, size INTEGER NOT NULL DEFAULT 0, rank INTEGER NOT NULL DEFAULT 0,"
    " written REAL, expires REAL, head BLOB, UNIQUE (caller, kind, name))",
    "CREATE INDEX logs_by_rank ON logs (caller, kind, rank)",
    "CREATE INDEX logs_by_expiry ON logs (expires)",
    "CREATE TABLE log_entries (log INTEGER NOT NULL, number INTEGER NOT NULL,"
    " value BLOB NOT NULL, PRIMARY KEY (log, number))",
    "CREATE TABLE log_sizes (caller TEXT PRIMARY KEY, size INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE log_total (size INTEGER NOT NULL)",
    "INSERT INTO log_total VALUES (0)",
    "CREATE TRIGGER log_added AFTER INSERT ON logs BEGIN"
    " INSERT OR IGNORE INTO log_sizes VALUES (new.caller, 0); END",
    "CREATE TRIGGER log_resized AFTER UPDATE OF size ON logs BEGIN"
    " UPDATE log_sizes SET size = size + new.size - old.size WHERE caller = new.caller;"
    " UPDATE log_total SET size = size + new.size - old.size; END",
    "CREATE TRIGGER log_removed AFTER DELETE ON logs BEGIN"
    " DELETE FROM log_entries WHERE log = old.id;"
    " UPDATE log_sizes SET size = size - old.size WHERE caller = old.caller;"
    " DELETE FROM log_sizes WHERE caller = old.caller AND size = 0;"
    " UPDATE log_total SET size = size - old.size; END",
)
_IS_THE_LOG = "caller = ? AND kind = ? AND name = ?"
_HIGHEST_RANK = 2**63 - 1


class SQLiteLogs:
    """`Logs` of up to `max_bytes` in all, of which one caller may hold half."""

    is_durable = True

    def __init__(self, reader: Worker, writer: Worker, max_bytes: int) -> None:
        self._reader = reader
        self._writer = writer
        self._max_bytes = max_bytes
        self._next_sweep = 0.0

    async def read(self, queries: Sequence[Query]) -> list[Log | None]:
        def read(db: sqlite3.Connection) -> list[Log | None]:
            with snapshot(db):
                if not has_table(db, "logs"):
                    return [None] * len(queries)
                now = time.time()
                return [_read(db, query, now) for query in queries]

        return await self._reader.run(read)

    async def write(self, changes: Sequence[Change]) -> list[Outcome]:
        return await self._writer.run(lambda db: self._write(db, changes))

    async def recent(self, caller_id: str, kind: str, limit: int, after: str | None) -> list[Log]:
        def recent(db: sqlite3.Connection) -> list[Log]:
            with snapshot(db):
                if not has_table(db, "logs"):
                    return []
                return _recent(db, stored_name(caller_id), kind, limit, after)

        return await self._reader.run(recent)

    def _write(self, db: sqlite3.Connection, changes: Sequence[Change]) -> list[Outcome]:
        with transaction(db):
            make_if_missing(db, "logs", _SCHEMA)
            batch = _Batch(db, self._max_bytes)
            if time.monotonic() >= self._next_sweep:
                self._next_sweep = time.monotonic() + SWEEP_SECONDS
                batch.remove_expired()
            outcomes = [batch.apply(change) for change in changes]
        if batch.has_removed:
            # The write-ahead log still holds the text. The changes stand even if this fails.
            with suppress(sqlite3.Error):
                empty_wal(db)
        return outcomes


class _Batch:
    """The changes of one transaction."""

    def __init__(self, db: sqlite3.Connection, max_bytes: int) -> None:
        self.has_removed = False
        self._db = db
        self._max_bytes = max_bytes
        self._now = time.time()

    def apply(self, change: Change) -> Outcome:
        key = _key_of(change.log)
        row_id, head = self._find(key)
        if head != change.expected:
            return "conflict"
        if change.room and change.room > self._room_of(key.caller_id):
            self.remove_expired()
            if change.room > self._room_of(key.caller_id):
                return "full"
        if change.head is None:
            self._remove("id = ?", row_id)
            return "written"
        growth = len(change.head) - len(head or b"")
        if row_id is None:
            added = self._db.execute("INSERT INTO logs (caller, kind, name) VALUES (?, ?, ?)", key)
            row_id = added.lastrowid
            growth += ENTRY_OVERHEAD
        growth += self._set_entries(row_id, change.entries)
        expires = self._now + change.ttl
        self._db.execute(
            "UPDATE logs SET head = ?, size = size + ?, written = ?, expires = ?,"
            " rank = (SELECT max(rank) + 1 FROM logs WHERE caller = ? AND kind = ?) WHERE id = ?",
            (change.head, growth, self._now, expires, key.caller_id, key.kind, row_id),
        )
        return "written"

    def remove_expired(self) -> None:
        self._remove("expires <= ?", self._now)

    def _find(self, key: LogId) -> tuple[int, bytes] | tuple[None, None]:
        """Return a log's row id and head. One that has expired is removed, to make way."""
        query = f"SELECT id, head, expires FROM logs WHERE {_IS_THE_LOG}"
        for row_id, head, expires in self._db.execute(query, key).fetchall():
            if expires > self._now:
                return row_id, head
            self._remove("id = ?", row_id)
        return None, None

    def _room_of(self, caller: str) -> int:
        query = "SELECT size, (SELECT size FROM log_sizes WHERE caller = ?) FROM log_total"
        total, own = self._db.execute(query, (caller,)).fetchone()
        return int(min(self._max_bytes - total, self._max_bytes // 2 - (own or 0)))

    def _set_entries(self, row_id: int | None, entries: Mapping[int, bytes | None]) -> int:
        """Write or remove each entry, and return by how much the log has grown."""
        growth = 0
        for number, value in entries.items():
            row = (row_id, number, value)
            add = "INSERT OR IGNORE INTO log_entries VALUES (?, ?, ?)"
            # Most entries are new, and take this one statement.
            if value is None or not self._db.execute(add, row).rowcount:
                growth -= self._remove_entry(row_id, number)
                if value is None:
                    continue
                self._db.execute(add, row)
            growth += len(value) + ENTRY_OVERHEAD
        return growth

    def _remove_entry(self, row_id: int | None, number: int) -> int:
        """Remove an entry if it is there, and return what it counted for."""
        entry = "FROM log_entries WHERE log = ? AND number = ?"
        found = self._db.execute(f"SELECT length(value) {entry}", (row_id, number)).fetchone()
        if found is None:
            return 0
        self._db.execute(f"DELETE {entry}", (row_id, number))
        self.has_removed = True
        return int(found[0]) + ENTRY_OVERHEAD

    def _remove(self, condition: str, value: float | None) -> None:
        if self._db.execute(f"DELETE FROM logs WHERE {condition}", (value,)).rowcount:
            self.has_removed = True


def _key_of(log: LogId) -> LogId:
    return LogId(stored_name(log.caller_id), log.kind, log.name)


def _read(db: sqlite3.Connection, query: Query, now: float) -> Log | None:
    find = f"SELECT id, head, written FROM logs WHERE {_IS_THE_LOG} AND expires > ?"
    found = db.execute(find, (*_key_of(query.log), now)).fetchone()
    if found is None:
        return None
    row_id, head, written = found
    entries = []
    if query.limit:
        entries = db.execute(
            "SELECT number, value FROM log_entries WHERE log = ? AND number > ?"
            " ORDER BY number LIMIT ?",
            (row_id, query.after, query.limit),
        ).fetchall()
    return Log(query.log.name, head, max(0.0, now - written), entries)


def _recent(
    db: sqlite3.Connection, caller: str, kind: str, limit: int, after: str | None
) -> list[Log]:
    now = time.time()
    below = _HIGHEST_RANK
    if after is not None:
        find = f"SELECT rank FROM logs WHERE {_IS_THE_LOG} AND expires > ?"
        found = db.execute(find, (caller, kind, after, now)).fetchone()
        if found is None:
            return []
        [below] = found
    rows = db.execute(
        "SELECT name, head, written FROM logs"
        " WHERE caller = ? AND kind = ? AND rank < ? AND expires > ? ORDER BY rank DESC LIMIT ?",
        (caller, kind, below, now, limit),
    )
    return [Log(name, head, max(0.0, now - written)) for name, head, written in rows]
