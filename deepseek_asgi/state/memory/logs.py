"""Logs in the process's memory."""

import threading
import time
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, islice

from deepseek_asgi.state.logs import Change, Log, LogId, Outcome, Query
from deepseek_asgi.state.store import ENTRY_OVERHEAD, SWEEP_SECONDS


@dataclass(slots=True)
class _Stored:
    head: bytes = b""
    written: float = 0
    expires: float = 0
    size: int = ENTRY_OVERHEAD
    # The entries, in rising order.
    numbers: list[int] = field(default_factory=list)
    values: list[bytes] = field(default_factory=list)

    def set_entry(self, number: int, value: bytes | None) -> None:
        at = bisect_left(self.numbers, number)
        if self.numbers[at : at + 1] == [number]:
            del self.numbers[at]
            self.size -= len(self.values.pop(at)) + ENTRY_OVERHEAD
        if value is not None:
            self.numbers.insert(at, number)
            self.values.insert(at, value)
            self.size += len(value) + ENTRY_OVERHEAD


class MemoryLogs:
    """`Logs` of up to `max_bytes` in all, of which one caller may hold half."""

    is_durable = False

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        # Event loops in several threads may share a store.
        self._lock = threading.Lock()
        # For each caller, in the order of their last writes.
        self._logs: dict[str, dict[LogId, _Stored]] = {}
        self._sizes: Counter[str] = Counter()
        self._size = 0
        self._next_sweep = 0.0

    async def read(self, queries: Sequence[Query]) -> list[Log | None]:
        with self._lock:
            return [self._read(query) for query in queries]

    async def write(self, changes: Sequence[Change]) -> list[Outcome]:
        with self._lock:
            if time.monotonic() >= self._next_sweep:
                self._sweep()
            return [self._write(change) for change in changes]

    async def recent(self, caller_id: str, kind: str, limit: int, after: str | None) -> list[Log]:
        with self._lock:
            ids = [log for log in reversed(self._logs.get(caller_id, {})) if log.kind == kind]
            logs = filter(None, (self._read(Query(log)) for log in ids))
            if after is None:
                return list(islice(logs, limit))
            from_cursor = dropwhile(lambda log: log.name != after, logs)
            return list(islice(from_cursor, 1, limit + 1))

    def erase(self, caller_id: str) -> None:
        """Remove all of one caller's logs."""
        with self._lock:
            for log in list(self._logs.get(caller_id, ())):
                self._remove(log)

    def _find(self, log: LogId) -> _Stored | None:
        stored = self._logs.get(log.caller_id, {}).get(log)
        return stored if stored and stored.expires > time.monotonic() else None

    def _read(self, query: Query) -> Log | None:
        stored = self._find(query.log)
        if stored is None:
            return None
        start = bisect_right(stored.numbers, query.after)
        page = slice(start, start + query.limit)
        entries = list(zip(stored.numbers[page], stored.values[page], strict=True))
        return Log(query.log.name, stored.head, time.monotonic() - stored.written, entries)

    def _write(self, change: Change) -> Outcome:
        log = change.log
        stored = self._find(log)
        if change.expected != (stored.head if stored else None):
            return "conflict"
        if change.room and not self._has_room(change):
            self._sweep()
            if not self._has_room(change):
                return "full"
        self._remove(log)
        if change.head is None:
            return "written"
        stored = stored or _Stored()
        stored.size += len(change.head) - len(stored.head)
        stored.head = change.head
        stored.written = time.monotonic()
        stored.expires = stored.written + change.ttl
        for number, value in change.entries.items():
            stored.set_entry(number, value)
        self._logs.setdefault(log.caller_id, {})[log] = stored
        self._sizes[log.caller_id] += stored.size
        self._size += stored.size
        return "written"

    def _has_room(self, change: Change) -> bool:
        own_room = self._max_bytes // 2 - self._sizes[change.log.caller_id]
        return change.room <= min(own_room, self._max_bytes - self._size)

    def _remove(self, log: LogId) -> None:
        own = self._logs.get(log.caller_id, {})
        if log not in own:
            return
        size = own.pop(log).size
        self._size -= size
        self._sizes[log.caller_id] -= size
        if not own:
            del self._logs[log.caller_id], self._sizes[log.caller_id]

    def _sweep(self) -> None:
        now = time.monotonic()
        self._next_sweep = now + SWEEP_SECONDS
        for own in list(self._logs.values()):
            for log in [log for log, stored in own.items() if stored.expires <= now]:
                self._remove(log)
