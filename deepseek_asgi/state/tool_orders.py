"""The order in which each caller first sent a set of tools.

The key (`o:`) is a digest of the sorted names. The value lists, for each name in that sorted order,
where it stood in the first request. So no name is stored.
"""

import logging
import time
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import anyio
import msgspec

from deepseek_asgi.formats.codec import digest, encode
from deepseek_asgi.state.store import Store, StoreError

logger = logging.getLogger("deepseek_asgi")

# How many sets a process holds. Each takes two bytes a tool, so 8 KiB at the limit on tools.
MAX_CACHED = 2048
# How long a process goes by its own copy before it reads and renews the store's.
CACHE_SECONDS = 60.0
# The longest that a request waits for the store. The order saves money, but nothing depends on it.
WAIT_SECONDS = 0.5


class _Cached(NamedTuple):
    """A process's copy of a stored order."""

    places: Sequence[int]
    # The hash of the names in that order, by which most requests are settled without a sort.
    names_hash: int
    fresh_until: float


class ToolOrders:
    """Remembers orders in the store, behind a cache that spares most requests the round trip."""

    def __init__(self, store: Store, ttl: float) -> None:
        self._store = store
        self._ttl = ttl
        self._cache_seconds = min(CACHE_SECONDS, ttl / 2)
        # The one that was renewed longest ago comes first.
        self._cache: OrderedDict[tuple[str, int, int], _Cached] = OrderedDict()
        self._erasures_seen = 0

    async def first_order(self, run_id: str, caller_id: str, names: list[str]) -> tuple[int, ...]:
        """Return the positions in `names`, in the order in which the caller first sent them.

        The result is empty if this is that order. Equal names never change places with each other.
        """
        self._forget_if_erased()
        # A sum is the same in any order. If two sets had the same, one would get a needless order.
        cache_key = (caller_id, len(names), sum(map(hash, names)))
        cached = self._cache.get(cache_key)
        if cached is None or cached.fresh_until <= time.monotonic():
            cached = await self._refresh(run_id, caller_id, names, cached)
            self._cache.pop(cache_key, None)
            self._cache[cache_key] = cached
            if len(self._cache) > MAX_CACHED:
                self._cache.popitem(last=False)
        if hash(tuple(names)) == cached.names_hash:
            return ()
        return _rearranged(_places(names), cached.places)

    def _forget_if_erased(self) -> None:
        # An application's own wrapper around a store may not have the count.
        erasures = getattr(self._store, "erasures", 0)
        if erasures != self._erasures_seen:
            self._erasures_seen = erasures
            self._cache.clear()

    async def _refresh(
        self, run_id: str, caller_id: str, names: list[str], stale: _Cached | None
    ) -> _Cached:
        """Read and renew the stored order, or store this one. A failure leaves what was known."""
        sent = _places(names)
        key = "o:" + digest(encode([names[place] for place in sent]))
        first = stale.places if stale else sent
        try:
            with anyio.fail_after(WAIT_SECONDS):
                stored = await self._load(caller_id, key, len(sent))
                first = stored or first
                await self._store.put(caller_id, {key: encode(stored or sent)}, self._ttl)
                if stored is None:
                    # Another request may have stored its order in the meantime.
                    first = await self._load(caller_id, key, len(sent)) or sent
        except (StoreError, TimeoutError) as error:
            reason = str(error) or "the store did not answer in time"
            logger.warning("%s: the order of the tools was not stored: %s", run_id, reason)
        names_hash = hash(tuple(names[position] for position in _rearranged(sent, first)))
        return _Cached(array("H", first), names_hash, time.monotonic() + self._cache_seconds)

    async def _load(self, caller_id: str, key: str, count: int) -> list[int] | None:
        """Return the stored order. A damaged one counts as none, since it could lose a tool."""
        [value] = await self._store.get(caller_id, [key])
        if value is None:
            return None
        try:
            places = msgspec.json.decode(value, type=list[int])
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        return places if sorted(places) == list(range(count)) else None


def _places(names: list[str]) -> list[int]:
    """Return where each name stands, taking the names in sorted order."""
    return sorted(range(len(names)), key=names.__getitem__)


def _rearranged(places: Sequence[int], first_places: Sequence[int]) -> tuple[int, ...]:
    """Return the present places of the names, in the order of their first ones."""
    return tuple(place for _, place in sorted(zip(first_places, places, strict=True)))
