"""The app's own tables. Nothing here knows of the gateway."""

import hashlib
import secrets
import sqlite3
from contextlib import closing
from dataclasses import astuple, dataclass
from typing import Any

_TABLES = """
CREATE TABLE IF NOT EXISTS tenants (name TEXT PRIMARY KEY, prompt TEXT, monthly_budget REAL);
CREATE TABLE IF NOT EXISTS users (name TEXT PRIMARY KEY, tenant TEXT REFERENCES tenants);
CREATE TABLE IF NOT EXISTS sessions (token_hash TEXT PRIMARY KEY, user TEXT REFERENCES users);
CREATE TABLE IF NOT EXISTS audit (user TEXT, question TEXT, answer TEXT, outcome TEXT);

INSERT OR IGNORE INTO tenants VALUES
    ('bikes', 'You answer for a bicycle shop. Never offer a discount.', 50),
    ('books', 'You answer for a bookshop. Never give away an ending.', 5),
    ('lapsed', 'You answer for a florist.', 0);
INSERT OR IGNORE INTO users VALUES
    ('sales', 'bikes'), ('workshop', 'bikes'), ('counter', 'books'), ('trial', 'lapsed');
"""


@dataclass(frozen=True)
class Tenant:
    name: str
    prompt: str
    monthly_budget: float


@dataclass(frozen=True)
class User:
    name: str
    tenant: Tenant


@dataclass(frozen=True)
class AuditRow:
    user: str
    question: str
    answer: str
    outcome: str


class Database:
    """A SQLite file, with a connection for each query so that any thread can use it."""

    def __init__(self, path: str) -> None:
        self._path = path
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(_TABLES)

    def open_session(self, name: str) -> str | None:
        """Return a new token for a user, or None if there is no such user."""
        if not self._execute("SELECT 1 FROM users WHERE name = ?", name):
            return None
        token = secrets.token_urlsafe()
        self._execute("INSERT INTO sessions VALUES (?, ?)", _hash(token), name)
        return token

    def close_session(self, token: str) -> None:
        self._execute("DELETE FROM sessions WHERE token_hash = ?", _hash(token))

    def user_with_session(self, token: str) -> User | None:
        rows = self._execute("SELECT user FROM sessions WHERE token_hash = ?", _hash(token))
        return self.user(rows[0][0]) if rows else None

    def user(self, name: str) -> User:
        query = "SELECT tenants.* FROM users JOIN tenants ON tenant = tenants.name"
        [tenant] = self._execute(f"{query} WHERE users.name = ?", name)
        return User(name, Tenant(*tenant))

    def add_to_audit(self, row: AuditRow) -> None:
        self._execute("INSERT INTO audit VALUES (?, ?, ?, ?)", *astuple(row))

    def audit_of(self, tenant: Tenant) -> list[AuditRow]:
        """Return a tenant's latest rows, newest first."""
        query = "SELECT audit.* FROM audit JOIN users ON user = users.name WHERE tenant = ?"
        rows = self._execute(f"{query} ORDER BY audit.rowid DESC LIMIT 100", tenant.name)
        return [AuditRow(*row) for row in rows]

    def _execute(self, query: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self._path)) as connection, connection:
            return connection.execute(query, values).fetchall()


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
