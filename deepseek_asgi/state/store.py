"""The seam between what we keep and where it is kept."""

import heapq
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol, TypeVar

from deepseek_asgi.errors import ConfigurationError

# Covers each store's own layout and the values that `conversations` and `reasoning` put in it.
FORMAT_VERSION = 1
# What an entry is charged beyond its value, so that tiny ones are bounded too.
ENTRY_OVERHEAD = 256
# A full store is cut down to this share of its bound, so that it seldom has to rank its callers.
LOW_WATER = 0.95

Owner = TypeVar("Owner", str, bytes)


class StoreError(Exception):
    """The store is down, damaged or too small. The message holds nothing that a caller wrote."""


class Store(Protocol):
    """Bytes by key, in a separate space for each caller. Any entry may be evicted."""

    async def get(self, caller_id: str, keys: Sequence[str]) -> list[bytes | None]: ...

    async def put(self, caller_id: str, entries: Mapping[str, bytes], ttl: float) -> None:
        """Keep all the entries for `ttl` more seconds, or raise. A key's value never changes."""

    async def delete(self, caller_id: str, keys: Sequence[str]) -> None: ...

    async def erase(self, caller_id: str) -> None:
        """Remove all that one caller stored."""

    async def check(self) -> None:
        """Raise `StoreError` if it is down, and `ConfigurationError` if it can never work."""

    async def aclose(self) -> None: ...


def size_of(values: Collection[bytes]) -> int:
    return sum(map(len, values)) + len(values) * ENTRY_OVERHEAD


def too_large() -> StoreError:
    return StoreError("the entries don't fit in this caller's share of the store")


def checked_bound(name: str, value: int) -> int:
    if not isinstance(value, int) or value <= 0:
        raise ConfigurationError(f"{name} must be a number of bytes above 0, not {value!r}.")
    return value


def evict_fairly(sizes: Mapping[Owner, int], excess: int, evict: Callable[[Owner], int]) -> None:
    """Free `excess` bytes, always from whoever holds most, so a greedy caller hurts only itself.

    `evict` removes an owner's oldest entry and returns its size.
    """
    largest_first = [(-size, owner) for owner, size in sizes.items()]
    heapq.heapify(largest_first)
    while excess > 0:
        negative_size, owner = largest_first[0]
        freed = evict(owner)
        excess -= freed
        heapq.heapreplace(largest_first, (negative_size + freed, owner))
