"""Finding, making and checking the store's file."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.state.sqlite.connection import connect, transaction
from deepseek_asgi.state.store import FORMAT_VERSION, version_mismatch

APPLICATION_ID = int.from_bytes(b"dsag")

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


def default_path() -> Path:
    """Return the file in the user's data folder."""
    from platformdirs import user_data_path

    return user_data_path("deepseek-asgi", appauthor=False) / "store.sqlite3"


def resolve_path(path: str | os.PathLike[str] | None) -> Path:
    """Return the absolute path of the file that is named, or else of the default one."""
    return Path(path or default_path()).expanduser().absolute()


def prepare_file(path: Path) -> None:
    """Make the file if there is none. Raise `ConfigurationError` if it can't be used."""
    try:
        _prepare(path)
    except (sqlite3.Error, OSError) as error:
        is_busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
        advice = "stop what is holding it" if is_busy else "name another file, or move it away"
        message = f"The store {path} can't be opened ({error}), and is untouched"
        raise ConfigurationError(f"{message}: {advice}.") from None


def _prepare(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Closing a file drops the process's locks on it, so never open one that may be in use.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    with closing(connect(path)) as db:
        if _is_empty(db):
            with transaction(db):
                # Another worker may have got here first.
                if _is_empty(db):
                    for statement in _SCHEMA:
                        db.execute(statement)
            path.chmod(0o600)
        _check_file(db)


def _is_empty(db: sqlite3.Connection) -> bool:
    has_version = db.execute("PRAGMA user_version").fetchone()[0]
    return not (has_version or db.execute("SELECT 1 FROM sqlite_master").fetchall())


def _check_file(db: sqlite3.Connection) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise sqlite3.DatabaseError("it is another program's database")
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version != FORMAT_VERSION:
        raise sqlite3.DatabaseError(f"it {version_mismatch(version)}")
    if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
        raise sqlite3.DatabaseError("it is damaged")
