"""The entries in the file: reading, writing and evicting them."""

import sqlite3
import time
from collections.abc import Mapping, Sequence

from deepseek_asgi.state.sqlite.connection import transaction
from deepseek_asgi.state.store import ENTRY_OVERHEAD, LOW_WATER, evict_fairly, too_large


def get(db: sqlite3.Connection, caller_id: str, keys: Sequence[str]) -> list[bytes | None]:
    """Return each key's value, or None where there is none."""
    query = (
        "SELECT value FROM entries JOIN contents USING (id)"
        " WHERE caller = ? AND key = ? AND expires > ?"
    )
    rows = (db.execute(query, (caller_id, key, time.time())).fetchone() for key in keys)
    return [row and row[0] for row in rows]


def list_keys(db: sqlite3.Connection, caller_id: str) -> list[str]:
    """Return the keys of a caller's entries."""
    query = "SELECT key FROM entries WHERE caller = ? AND expires > ?"
    return [key for (key,) in db.execute(query, (caller_id, time.time()))]


def put(
    db: sqlite3.Connection, caller_id: str, entries: Mapping[str, bytes], ttl: float, max_bytes: int
) -> None:
    """Add or renew the entries, and evict others to stay within `max_bytes`."""
    renew = "UPDATE entries SET written = ?, expires = max(expires, ?) WHERE caller = ? AND key = ?"
    with transaction(db):
        now = time.time()
        db.execute("DELETE FROM entries WHERE expires <= ?", (now,))
        for key, value in entries.items():
            if not db.execute(renew, (now, now + ttl, caller_id, key)).rowcount:
                row = (caller_id, key, len(value) + ENTRY_OVERHEAD, now, now + ttl)
                added = db.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?)", row)
                db.execute("INSERT INTO contents VALUES (?, ?)", (added.lastrowid, value))
        total = total_size(db)
        if total > max_bytes:
            _evict(db, total - int(max_bytes * LOW_WATER))
            kept = "SELECT count(*) FROM entries WHERE caller = ? AND written = ?"
            if db.execute(kept, (caller_id, now)).fetchone()[0] < len(entries):
                raise too_large()


def delete(db: sqlite3.Connection, caller_id: str, keys: Sequence[str]) -> None:
    """Remove these entries."""
    rows = [(caller_id, key) for key in keys]
    with transaction(db):
        db.executemany("DELETE FROM entries WHERE caller = ? AND key = ?", rows)


def total_size(db: sqlite3.Connection) -> int:
    """Return what all callers' entries count for."""
    return int(db.execute("SELECT size FROM total").fetchone()[0])


def _evict(db: sqlite3.Connection, excess: int) -> None:
    def evict_oldest(caller_id: str) -> int:
        oldest = "SELECT id, size FROM entries WHERE caller = ? ORDER BY written LIMIT 1"
        entry_id, size = db.execute(oldest, (caller_id,)).fetchone()
        db.execute("DELETE FROM entries WHERE id = ?", (entry_id,))
        return int(size)

    sizes = dict(db.execute("SELECT caller, sum(size) FROM entries GROUP BY caller"))
    evict_fairly(sizes, excess, evict_oldest)
