"""The tables of counters in the SQLite file."""

import sqlite3
import time

from deepseek_asgi.state.database_counters import Count
from deepseek_asgi.state.sqlite.connection import has_table, make_if_missing, transaction
from deepseek_asgi.state.sqlite.worker import Worker

# How many expired rows a write removes. It adds one at most, so they never pile up.
SWEEP_ROWS = 100

_SCHEMA = (
    # A window's requests are numbered, so that its two ends tell how many it holds.
    "CREATE TABLE requests (name TEXT NOT NULL, expires REAL NOT NULL, number INTEGER NOT NULL,"
    " PRIMARY KEY (name, expires, number))",
    "CREATE INDEX requests_by_expiry ON requests (expires)",
    # `spent` is text, since it may outgrow an integer. `used` makes each write change the row:
    # SQLite skips one that doesn't, and so would not notice a full disk.
    "CREATE TABLE meters (name TEXT PRIMARY KEY, spent TEXT NOT NULL, expires REAL NOT NULL,"
    " used REAL NOT NULL)",
    "CREATE INDEX meters_by_expiry ON meters (expires)",
)


class SQLiteCounterTables:
    """`CounterTables` that one machine's workers share."""

    def __init__(self, reader: Worker, writer: Worker) -> None:
        self._reader = reader
        self._writer = writer

    async def add_request(self, name: str, limit: int, seconds: int) -> tuple[bool, Count]:
        return await self._writer.run(lambda db: _add_request(db, name, limit, seconds))

    async def read_meter(self, name: str) -> Count:
        def read(db: sqlite3.Connection) -> Count:
            if not has_table(db, "meters"):
                return Count(0, 0)
            now = time.time()
            spent, expires = _find_meter(db, name, now)
            return Count(spent, expires - now)

        return await self._reader.run(read)

    async def add_to_meter(self, name: str, amount: int, seconds: int) -> Count:
        return await self._writer.run(lambda db: _add_to_meter(db, name, amount, seconds))


def _add_request(db: sqlite3.Connection, name: str, limit: int, seconds: int) -> tuple[bool, Count]:
    window = "SELECT number, expires FROM requests WHERE name = ? AND expires > ? ORDER BY"
    with transaction(db):
        now = _begin_write(db, "requests")
        oldest = db.execute(f"{window} expires, number LIMIT 1", (name, now)).fetchone()
        newest = db.execute(f"{window} expires DESC, number DESC LIMIT 1", (name, now)).fetchone()
        first, first_expires = oldest or (1, now + seconds)
        last, last_expires = newest or (0, now)
        held = last - first + 1
        if held >= limit:
            return False, Count(held, first_expires - now)
        # The order must hold even if the clock has gone back.
        expires = max(now + seconds, last_expires)
        db.execute("INSERT INTO requests VALUES (?, ?, ?)", (name, expires, last + 1))
        return True, Count(held + 1, first_expires - now)


def _add_to_meter(db: sqlite3.Connection, name: str, amount: int, seconds: int) -> Count:
    with transaction(db):
        now = _begin_write(db, "meters")
        spent, expires = _find_meter(db, name, now)
        if amount and not spent:
            expires = now + seconds
        spent += amount
        db.execute("REPLACE INTO meters VALUES (?, ?, ?, ?)", (name, str(spent), expires, now))
        return Count(spent, expires - now)


def _find_meter(db: sqlite3.Connection, name: str, now: float) -> tuple[int, float]:
    """Return what has been spent, and when the period ends. With no period, that is now."""
    query = "SELECT spent, expires FROM meters WHERE name = ? AND expires > ?"
    spent, expires = db.execute(query, (name, now)).fetchone() or (0, now)
    return int(spent), expires


def _begin_write(db: sqlite3.Connection, table: str) -> float:
    """Make the tables if need be, remove some expired rows of this one, and return the time."""
    make_if_missing(db, table, _SCHEMA)
    now = time.time()
    expired = f"SELECT rowid FROM {table} WHERE expires <= ? LIMIT {SWEEP_ROWS}"
    db.execute(f"DELETE FROM {table} WHERE rowid IN ({expired})", (now,))
    return now
