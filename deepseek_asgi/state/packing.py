"""Batches as a script on a server takes them: one JSON document, and one payload of bytes.

Two arguments cost a client much less than thousands. JSON can't hold bytes, so it has the span of
each value in the payload.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import msgspec
from msgspec import Struct

from deepseek_asgi.state.store import stored_name

if TYPE_CHECKING:
    from deepseek_asgi.state.logs import Change, Query

# A value's start and length. The first byte is number 1, as in both Lua and SQL.
Span: TypeAlias = tuple[int, int]


class _Entry(Struct, omit_defaults=True):
    number: int
    value: Span | None = None


class _Change(Struct, omit_defaults=True):
    caller: str
    kind: str
    name: str
    ttl: float
    room: int
    entries: list[_Entry]
    expected: Span | None = None
    head: Span | None = None


class _Query(Struct):
    caller: str
    kind: str
    name: str
    limit: int
    after: int


class _Payload:
    """Values, one behind the other."""

    def __init__(self) -> None:
        self._values: list[bytes] = []
        self._length = 0

    def __bytes__(self) -> bytes:
        return b"".join(self._values)

    def add(self, value: bytes | None) -> Span | None:
        if value is None:
            return None
        start = self._length + 1
        self._values.append(value)
        self._length += len(value)
        return start, len(value)


def pack_entries(entries: Mapping[str, bytes]) -> tuple[str, bytes]:
    """Return an object with each key's span, and the payload."""
    payload = _Payload()
    spans = {key: payload.add(value) for key, value in entries.items()}
    return msgspec.json.encode(spans).decode(), bytes(payload)


def pack_changes(changes: Sequence["Change"]) -> tuple[str, bytes]:
    """Return an array of the changes, and the payload. A field that is None is left out."""
    payload = _Payload()
    packed = [
        _Change(
            caller=stored_name(change.log.caller_id),
            kind=change.log.kind,
            name=change.log.name,
            ttl=change.ttl,
            room=change.room,
            entries=[
                _Entry(number, payload.add(value)) for number, value in change.entries.items()
            ],
            expected=payload.add(change.expected),
            head=payload.add(change.head),
        )
        for change in changes
    ]
    return msgspec.json.encode(packed).decode(), bytes(payload)


def pack_queries(queries: Sequence["Query"]) -> str:
    """Return an array of the queries."""
    packed = [
        _Query(stored_name(log.caller_id), log.kind, log.name, limit, after)
        for log, limit, after in queries
    ]
    return msgspec.json.encode(packed).decode()
