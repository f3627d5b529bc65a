"""Opening a connection, and the steps that the entries, logs and counters all take on one."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

LOCK_SECONDS = 5.0
# A checkpoint keeps all writers out while it waits for readers, so each try at one is short.
CHECKPOINT_SECONDS = 0.1


def connect(path: Path) -> sqlite3.Connection:
    """Open the file, but never create it, which would give it other permissions and no tables."""
    uri = f"{path.as_uri()}?mode=rw"
    return sqlite3.connect(uri, timeout=LOCK_SECONDS, isolation_level=None, uri=True)


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Make all of a block's writes, or none."""
    # Taking the write lock first lets other workers wait their turn, where an upgrade would fail.
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


@contextmanager
def snapshot(db: sqlite3.Connection) -> Iterator[None]:
    """Let all of a block's reads see the file as it was at one moment."""
    db.execute("BEGIN")
    with db:
        yield


def has_table(db: sqlite3.Connection, name: str) -> bool:
    """Return whether a table has been made, by any process."""
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchall())


def make_if_missing(db: sqlite3.Connection, table: str, schema: Sequence[str]) -> None:
    """Run `schema` unless `table` exists. In a `transaction`, only one process will do so."""
    if not has_table(db, table):
        for statement in schema:
            db.execute(statement)


def empty_wal(db: sqlite3.Connection) -> bool:
    """Move the write-ahead log into the file. Return False if another connection is in the way."""
    db.execute(f"PRAGMA busy_timeout = {CHECKPOINT_SECONDS * 1000:.0f}")
    try:
        is_busy, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    finally:
        db.execute(f"PRAGMA busy_timeout = {LOCK_SECONDS * 1000:.0f}")
    return not is_busy
