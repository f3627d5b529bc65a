"""The starts of the histories that each caller has stored lately, kept in decoded form.

An agent's next request begins with one of them, and so only its end has to be read and hashed.
Only the memory store has these. With a shared store, another process could erase a caller, and
that would not reach the copies here.
"""

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from deepseek_asgi.formats.blocks import Block
from deepseek_asgi.formats.sizes import measure_all
from deepseek_asgi.state.store import evict_fairly

# A request is compared with each of its caller's.
MAX_PER_CALLER = 64
LIFETIME_SECONDS = 600
# About what the summaries of a block take for each of its items.
SUMMARY_BYTES = 400


class _Prefix(NamedTuple):
    format_name: str
    blocks: Sequence[Block]
    size: int
    expires: float


class MemoryPrefixes:
    """Each caller's prefixes. When they are too many, whoever holds most loses its oldest."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        # Event loops in several threads may share a store.
        self._lock = threading.Lock()
        # For each caller, oldest first.
        self._prefixes: dict[str, list[_Prefix]] = {}
        self._sizes: dict[str, int] = {}
        self.size = 0

    def get(self, caller_id: str, format_name: str) -> list[Sequence[Block]]:
        """Return the blocks of each of a caller's prefixes in one format."""
        with self._lock:
            now = time.time()
            return [
                prefix.blocks
                for prefix in self._prefixes.get(caller_id, ())
                if prefix.format_name == format_name and prefix.expires > now
            ]

    def keep(self, caller_id: str, format_name: str, blocks: Sequence[Block], ttl: float) -> None:
        """Keep blocks that the store has for `ttl` seconds, in place of any that they extend."""
        with self._lock:
            size = sum(map(_size_of, blocks))
            if not blocks or size > self._max_bytes // 2:
                return
            own = [
                prefix
                for prefix in self._prefixes.get(caller_id, ())
                if prefix.blocks[-1] not in blocks
            ]
            own.append(_Prefix(format_name, blocks, size, time.time() + min(ttl, LIFETIME_SECONDS)))
            self._set(caller_id, own[-MAX_PER_CALLER:])
            if self.size > self._max_bytes:
                evict_fairly(self._sizes, self.size - self._max_bytes, self._evict_oldest)

    def erase(self, caller_id: str) -> None:
        """Drop all of a caller's prefixes."""
        with self._lock:
            self._set(caller_id, [])

    def sweep(self, now: float) -> None:
        """Drop those that have expired."""
        with self._lock:
            for caller_id, own in list(self._prefixes.items()):
                self._set(caller_id, [prefix for prefix in own if prefix.expires > now])

    def _evict_oldest(self, caller_id: str) -> int:
        oldest, *others = self._prefixes[caller_id]
        self._set(caller_id, others)
        return oldest.size

    def _set(self, caller_id: str, own: list[_Prefix]) -> None:
        self._prefixes.pop(caller_id, None)
        self.size -= self._sizes.pop(caller_id, 0)
        if own:
            self._prefixes[caller_id] = own
            self._sizes[caller_id] = sum(prefix.size for prefix in own)
            self.size += self._sizes[caller_id]


def _size_of(block: Block) -> int:
    decoded = block.summary(measure_all).memory + len(block.items) * SUMMARY_BYTES
    # A text that is not ASCII keeps a copy in UTF-8 once it has been encoded.
    utf8_copies = len(block.encoded)
    return decoded + utf8_copies + block.bytes_held()
