"""`MemoryStore`, the default store."""

import threading
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from deepseek_asgi.state.memory.counters import ProcessCounters
from deepseek_asgi.state.memory.prefixes import MemoryPrefixes
from deepseek_asgi.state.store import (
    ENTRY_OVERHEAD,
    LOW_WATER,
    SWEEP_SECONDS,
    Counters,
    checked_bound,
    evict_fairly,
    size_of,
    too_large,
)

if TYPE_CHECKING:
    from deepseek_asgi.state.memory.logs import MemoryLogs


class MemoryStore:
    """A store in the process's memory. It is lost at a restart, and workers don't share it."""

    def __init__(self, *, max_bytes: int = 256 << 20) -> None:
        self._max_bytes = checked_bound("max_bytes", max_bytes)
        # Event loops in several threads may share a store.
        self._lock = threading.Lock()
        # For each caller, oldest first: the value and when it expires.
        self._entries: dict[str, OrderedDict[str, tuple[bytes, float]]] = {}
        self._sizes: dict[str, int] = {}
        self._size = 0
        self._next_sweep = 0.0
        self.erasures = 0
        self.prefixes = MemoryPrefixes(self._max_bytes // 4)

    def __repr__(self) -> str:
        return "memory"

    @cached_property
    def counters(self) -> Counters:
        """The counters for quotas. They live in this process."""
        return ProcessCounters()

    @cached_property
    def logs(self) -> "MemoryLogs":
        """The logs. They have a bound of their own, as large as that of the entries."""
        from deepseek_asgi.state.memory.logs import MemoryLogs

        return MemoryLogs(self._max_bytes)

    async def get(self, caller_id: str, keys: Sequence[str]) -> list[bytes | None]:
        with self._lock:
            own = self._entries.get(caller_id, OrderedDict())
            now = time.time()
            values = []
            for key in keys:
                value, expires = own.get(key, (None, now))
                values.append(value if expires > now else None)
            return values

    async def put(self, caller_id: str, entries: Mapping[str, bytes], ttl: float) -> None:
        with self._lock:
            now = time.time()
            if now >= self._next_sweep:
                self._sweep(now)
            size = size_of(entries.values())
            if self._size + size > self._max_bytes and not self._is_fair_share(caller_id, size):
                raise too_large()
            own = self._entries.setdefault(caller_id, OrderedDict())
            added = 0
            for key, value in entries.items():
                if key in own:
                    kept, expires = own.pop(key)
                    if expires <= now:
                        # It has only not been swept yet.
                        added += len(value) - len(kept)
                        kept = value
                    own[key] = (kept, max(expires, now + ttl))
                else:
                    own[key] = (value, now + ttl)
                    added += len(value) + ENTRY_OVERHEAD
            self._sizes[caller_id] = self._sizes.get(caller_id, 0) + added
            self._size += added
            if self._size > self._max_bytes:
                excess = self._size - int(self._max_bytes * LOW_WATER)
                evict_fairly(self._sizes, excess, self._evict_oldest)

    async def delete(self, caller_id: str, keys: Sequence[str]) -> None:
        with self._lock:
            for key in keys:
                if key in self._entries.get(caller_id, ()):
                    self._remove(caller_id, key)

    async def keys(self, caller_id: str) -> list[str]:
        with self._lock:
            now = time.time()
            own = self._entries.get(caller_id, OrderedDict())
            return [key for key, (_, expires) in own.items() if expires > now]

    async def erase(self, caller_id: str) -> None:
        """Remove all that one caller stored."""
        with self._lock:
            self._entries.pop(caller_id, None)
            self._size -= self._sizes.pop(caller_id, 0)
            self.logs.erase(caller_id)
            self.prefixes.erase(caller_id)
            self.erasures += 1

    async def check(self) -> list[str]:
        return []

    async def aclose(self) -> None:
        pass

    def _is_fair_share(self, caller_id: str, size: int) -> bool:
        """Return whether eviction, which takes from the largest, would spare the new entries."""
        others = (min(held, size) for other, held in self._sizes.items() if other != caller_id)
        return size + sum(others) <= int(self._max_bytes * LOW_WATER)

    def _evict_oldest(self, caller_id: str) -> int:
        return self._remove(caller_id, next(iter(self._entries[caller_id])))

    def _remove(self, caller_id: str, key: str) -> int:
        value, _ = self._entries[caller_id].pop(key)
        size = len(value) + ENTRY_OVERHEAD
        self._size -= size
        self._sizes[caller_id] -= size
        if not self._entries[caller_id]:
            del self._entries[caller_id], self._sizes[caller_id]
        return size

    def _sweep(self, now: float) -> None:
        self._next_sweep = now + SWEEP_SECONDS
        self.prefixes.sweep(now)
        for caller_id, own in list(self._entries.items()):
            for key in [key for key, (_, expires) in own.items() if expires <= now]:
                self._remove(caller_id, key)
