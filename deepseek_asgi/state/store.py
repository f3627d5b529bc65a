"""The interface that every store has, and the helpers that stores share."""

import heapq
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.formats.codec import digest

if TYPE_CHECKING:
    from deepseek_asgi.state.logs import Logs

# Covers each store's own layout and the values that the other modules here put in it.
FORMAT_VERSION = 1
# What an entry is charged beyond its value, so that tiny ones are bounded too.
ENTRY_OVERHEAD = 256
# A full store is cut down to this share of its bound, so that it seldom has to rank its callers.
LOW_WATER = 0.95
# How often a store that is written to looks for what has expired, unless it does so each time.
SWEEP_SECONDS = 60
# Longer than any run takes. It is the lifetime of what only runs in flight need.
LONGEST_RUN_SECONDS = 86400.0
# The namespace of the gateway's own data. No caller has this id.
NO_CALLER = ""
# How many values `get_in_batches` reads at a time.
BATCH_LENGTH = 32
PERIOD_SECONDS = MappingProxyType({"minute": 60, "hour": 3600, "day": 86400, "month": 30 * 86400})
# The length of the moving window in which a caller's requests are counted.
WINDOW_SECONDS = 60

Unit: TypeAlias = Literal["tokens", "cost"]
# Counts bytes of stored JSON against a memory bound, and raises if there is no room.
Reserve: TypeAlias = Callable[[int], None]


class StoreError(Exception):
    """The store is down, damaged or too small. The message holds nothing that a caller wrote."""


class StoreRefusesWrites(StoreError):
    """The store is up, but full or read-only. The message says what to do."""


class StoreFull(StoreError):
    """A log can't grow, since its caller's share of the store is used up."""


class UnusableStore(StoreError):
    """The store can't work until its owner acts, as with a format version that we don't know."""


class NoLog(GatewayError):
    """A response has no log: it is not a background one, or its events are gone."""

    def __init__(self) -> None:
        message = "The response's events have been deleted, or have expired (background_ttl)."
        super().__init__(404, message, code="response_not_found")


class NoSuchConversation(GatewayError):
    """A conversation is not there. It names no cause, so it tells nothing of other callers."""

    def __init__(self) -> None:
        message = (
            "No such conversation was found. It may have been deleted, have expired, or belong to "
            "another caller. With the memory store it is also lost at a restart, and unknown to "
            "other workers."
        )
        super().__init__(404, message, code="conversation_not_found")


class Window(NamedTuple):
    """A caller's moving window of requests. `seconds_left` is until its oldest one leaves it."""

    is_allowed: bool
    remaining: int
    seconds_left: int


class Meter(NamedTuple):
    """The key of a spending counter. An account and a caller of the same name are counted apart."""

    unit: Unit
    owner: str
    is_account: bool
    period: str


class Reading(NamedTuple):
    """A meter's value, and the time left in its period. Both are 0 until a charge begins one."""

    spent: int
    seconds_left: int


class Counters(Protocol):
    """A store's counts of requests and of spending. Failures raise `StoreError`."""

    async def count_request(self, caller_id: str, per_minute: int) -> Window:
        """Count one request, unless the caller has had `per_minute` in the last minute.

        Each limit has a window of its own, so a new limit begins an empty one.
        """

    async def read(self, meter: Meter, *, is_ahead_of_charge: bool) -> Reading:
        """Read a meter. With `is_ahead_of_charge`, fail if the store would refuse to write."""

    async def add(self, meter: Meter, amount: int) -> Reading:
        """Add to what has been spent in the current period."""


class Store(Protocol):
    """A key-value store with a separate namespace for each caller. Any entry may be evicted.

    It also has counters and logs. A store that a user has written may lack those, and `keys`.
    """

    # How many times `erase` has run. When it changes, this process drops its cached copies.
    erasures: int

    @property
    def counters(self) -> Counters:
        """The counters for quotas. They are made on first use."""

    @property
    def logs(self) -> "Logs":
        """The logs. They are made on first use."""

    async def get(self, caller_id: str, keys: Sequence[str]) -> list[bytes | None]:
        """Return each key's value, or None where there is none."""

    async def put(self, caller_id: str, entries: Mapping[str, bytes], ttl: float) -> None:
        """Keep all the entries for `ttl` more seconds, or raise.

        If a key has another value already, either of the two may be the one that is kept.
        """

    async def delete(self, caller_id: str, keys: Sequence[str]) -> None:
        """Remove these entries."""

    async def keys(self, caller_id: str) -> list[str]:
        """Return the keys of all of one caller's entries, in any order."""

    async def erase(self, caller_id: str) -> None:
        """Remove all of one caller's entries and logs, or raise."""

    async def check(self) -> list[str]:
        """Return warnings about how it is set up.

        Raise `StoreError` if it is down, and `ConfigurationError` if it can never work.
        """

    async def aclose(self) -> None:
        """Close any connections. A later use opens new ones."""


async def get_in_batches(
    store: Store, caller_id: str, keys: Sequence[str]
) -> AsyncIterator[tuple[str, bytes]]:
    """Yield each key that has a value, with that value.

    It is for keys that a request chooses, so that it can be refused before all are in memory.
    """
    for start in range(0, len(keys), BATCH_LENGTH):
        batch = keys[start : start + BATCH_LENGTH]
        for key, value in zip(batch, await store.get(caller_id, batch), strict=True):
            if value is not None:
                yield key, value


def stored_name(name: str) -> str:
    """Return a short name in ASCII for a caller or an account, whose own may hold any character."""
    return digest(name.encode(errors="surrogatepass"))


def size_of(values: Collection[bytes]) -> int:
    """Return what these values count for against a store's bound."""
    return sum(map(len, values)) + len(values) * ENTRY_OVERHEAD


def too_large() -> StoreError:
    """Make the error for a write that no eviction can make room for."""
    return StoreError("the entries don't fit in this caller's share of the store")


def version_mismatch(found: object) -> str:
    """Return the words, after a store's name, for a format version that we don't know."""
    return f"has format version {found}, and this release knows version {FORMAT_VERSION}"


def checked_bound(name: str, value: int) -> int:
    """Return a store's bound in bytes, or raise if it is not a positive whole number."""
    if not isinstance(value, int) or value <= 0:
        raise ConfigurationError(f"{name} must be a number of bytes above 0, not {value!r}.")
    return value


def evict_fairly(sizes: Mapping[str, int], excess: int, evict: Callable[[str], int]) -> None:
    """Free `excess` bytes, always from whoever holds most, so a greedy caller hurts only itself.

    `evict` removes a caller's oldest entry and returns its size.
    """
    largest_first = [(-size, caller_id) for caller_id, size in sizes.items()]
    heapq.heapify(largest_first)
    while excess > 0:
        negative_size, caller_id = largest_first[0]
        freed = evict(caller_id)
        excess -= freed
        heapq.heapreplace(largest_first, (negative_size + freed, caller_id))
