"""Logs: the part of a store that can change, and that is never evicted.

A log has a small head and numbered entries. A write is a compare-and-swap: it names the head that
it expects, and changes nothing if it finds another. There is no other locking. Conversations,
background responses, files and daily totals are all built on this, in every store.
"""

import asyncio
import random
import time
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import msgspec

from deepseek_asgi.state.store import StoreError, StoreFull

# A lifetime that does not end in practice.
FOREVER = 100 * 365 * 86400.0
# A limit on entries that no log reaches.
ALL = 2**31 - 1
# How long a write is retried while it keeps meeting conflicts.
CONFLICT_SECONDS = 10.0

Head = TypeVar("Head")
Outcome: TypeAlias = Literal["written", "conflict", "full"]


class LogId(NamedTuple):
    """Names a log. `kind` and `name` are ASCII letters, digits and underscores."""

    caller_id: str
    kind: str
    name: str


class Query(NamedTuple):
    """Asks for a log's head, and its first `limit` entries with a number above `after`."""

    log: LogId
    limit: int = 0
    after: int = -1


class Log(NamedTuple):
    """A log as it was at one moment, with the entries that were asked for in rising order."""

    name: str
    head: bytes
    # Seconds since it was last written, by the store's clock.
    age: float
    entries: Sequence[tuple[int, bytes]] = ()


class Change(NamedTuple):
    """A write to one log, of which all or nothing happens."""

    log: LogId
    # The head that the log must have. None says that it must not exist.
    expected: bytes | None
    # The new head. None removes the log, with its entries.
    head: bytes | None
    # The log expires so many seconds after this write, whatever earlier ones said.
    ttl: float = 0
    # Values by number, from 0 up. None removes an entry.
    entries: Mapping[int, bytes | None] = MappingProxyType({})
    # The bytes that must be free. With 0, the write is made even in a store that is full.
    room: int = 0


class Logs(Protocol):
    """A store's logs. Failures raise `StoreError`, and a write that fails may have been made.

    A store never sends a write twice, so a conflict is always another writer's doing. A log counts
    against the bound as `size_of` its head and entries. One that has expired is the same as none.
    """

    # Whether users expect the store to keep data until they delete it, as a database does.
    is_durable: bool

    async def read(self, queries: Sequence[Query]) -> list[Log | None]:
        """Answer each query, in one round trip."""

    async def write(self, changes: Sequence[Change]) -> list[Outcome]:
        """Try each change by itself, in one round trip. Those to one log are made in order."""

    async def recent(self, caller_id: str, kind: str, limit: int, after: str | None) -> list[Log]:
        """Return a page of a caller's logs without their entries, the last written first.

        The page starts after the log called `after`, and is empty if there is no such log.
        """


async def read_one(logs: Logs, log: LogId, limit: int = 0, after: int = -1) -> Log | None:
    """Read a single log."""
    [found] = await logs.read([Query(log, limit, after)])
    return found


async def write_one(logs: Logs, change: Change) -> bool:
    """Make a single change, and return False on a conflict. No room raises `StoreFull`."""
    [outcome] = await logs.write([change])
    if outcome == "full":
        raise no_room()
    return outcome == "written"


async def update(
    logs: Logs, query: Query, decide: Callable[[Log | None], Change | None]
) -> Change | None:
    """Read a log, write the change that `decide` makes of it, and return that. Retry conflicts."""
    retries = Retries()
    while True:
        [found] = await logs.read([query])
        change = decide(found)
        if change is None or await write_one(logs, change):
            return change
        await retries.pause()


async def remove(logs: Logs, log_id: LogId) -> bool:
    """Remove a log, whatever it holds, and return whether there was one."""

    def decide(log: Log | None) -> Change | None:
        return None if log is None else Change(log_id, log.head, None)

    return await update(logs, Query(log_id), decide) is not None


class Retries:
    """Paces the tries at a contended write, with exponential backoff and jitter."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + CONFLICT_SECONDS
        self._longest_pause = 0.002

    async def pause(self) -> None:
        """Wait after a conflict, or raise `StoreError` if they have gone on for too long."""
        if time.monotonic() > self._deadline:
            raise StoreError("too many requests are changing the same data at once")
        await asyncio.sleep(random.uniform(0, self._longest_pause))
        self._longest_pause = min(2 * self._longest_pause + 0.002, 0.25)


def decode_head(log: Log, shape: type[Head]) -> Head:
    """Decode a head that is JSON."""
    try:
        return msgspec.json.decode(log.head, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise StoreError("a log is damaged") from None


def no_room() -> StoreFull:
    """Make the error for a change whose outcome was `full`."""
    return StoreFull("there is no room for this caller's conversations and background responses")
