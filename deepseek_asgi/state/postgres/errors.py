"""Turns the driver's errors into the store's.

The server's own messages may quote a row or an argument, so only an error's kind is passed on.
"""

import os

from deepseek_asgi.state.store import StoreError, StoreRefusesWrites, UnusableStore

_REFUSES_WRITES = {
    "25006": "is read-only: name the primary",
    "53100": "is on a full disk: make room there",
}
_NAME_IS_TAKEN = ("42P07", "42710", "42723")
_REASONS = {
    "28000": "doesn't let this user in",
    "28P01": "refuses the user or the password",
    "3D000": "has no such database",
    "42501": "denies this user a right that it needs on the store's schema",
    "42704": "doesn't know one of the options in its URL",
    "53300": "has too many connections",
    "55P03": "kept a lock for too long",
    "57P03": "is starting or stopping",
}


def explain(name: str, error: Exception) -> StoreError:
    """Return the error to raise for one of the driver's. `name` is the store's."""
    code = getattr(error, "sqlstate", None)
    if code in _REFUSES_WRITES:
        return StoreRefusesWrites(f"{name} {_REFUSES_WRITES[code]}")
    if code in _NAME_IS_TAKEN:
        return UnusableStore(f"{name} has another program's tables or functions in the schema")
    if code in _REASONS:
        return StoreError(f"{name} {_REASONS[code]}")
    if code:
        return StoreError(f"{name}: {type(error).__name__} (SQLSTATE {code})")
    if isinstance(error, TimeoutError):
        return StoreError(f"{name}: no answer in time")
    if isinstance(error, ConnectionError) and error.errno:
        return StoreError(f"{name}: {os.strerror(error.errno)}")
    if isinstance(error, OSError):
        return StoreError(f"{name} can't be reached ({type(error).__name__})")
    return StoreError(f"{name}: {type(error).__name__}")
