"""The rows of the daily totals, and the bounds on how many there can be."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from deepseek_asgi.state.store import stored_name

MAX_ROWS_PER_CALLER = 50
MAX_ROWS_PER_SHEET = 256
MAX_LABEL_LENGTH = 64

# These stand in for a name that is not kept.
OTHER = "(other)"
UNKNOWN = "(unknown)"
ERASED = "(erased)"


class Key(NamedTuple):
    """What tells one day's rows apart."""

    caller: str
    client: str
    model: str
    currency: str


class Counts(Struct, array_like=True, gc=False):
    """What some requests add up to. It is stored as an array, so a new field must come last."""

    requests: int = 0
    failed_requests: int = 0
    prompt_tokens: int = 0
    cache_hit_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    # Of the requests whose model has a price.
    cost: float = 0.0
    unpriced_requests: int = 0
    estimated_requests: int = 0
    # The part that a simulator or a recording answered, and that no one was billed for.
    simulated_requests: int = 0
    simulated_cost: float = 0.0

    def add(self, other: "Counts") -> None:
        """Add other counts to these."""
        self.requests += other.requests
        self.failed_requests += other.failed_requests
        self.prompt_tokens += other.prompt_tokens
        self.cache_hit_tokens += other.cache_hit_tokens
        self.completion_tokens += other.completion_tokens
        self.reasoning_tokens += other.reasoning_tokens
        self.cost += other.cost
        self.unpriced_requests += other.unpriced_requests
        self.estimated_requests += other.estimated_requests
        self.simulated_requests += other.simulated_requests
        self.simulated_cost += other.simulated_cost

    def known_cost(self) -> float | None:
        """Return the cost as far as it is known, or None if none of it is."""
        if self.unpriced_requests and not self.cost:
            return None
        return round(self.cost, 12)

    def cache_hit_share(self) -> float | None:
        """Return the share of the prompt tokens that hit the cache, or None if there were none."""
        if not self.prompt_tokens:
            return None
        return self.cache_hit_tokens / self.prompt_tokens

    def as_json(self) -> dict[str, Any]:
        """Return the counts by name, with what follows from them."""
        return {
            **msgspec.structs.asdict(self),
            "cost": self.known_cost(),
            "simulated_cost": round(self.simulated_cost, 12),
            "cache_hit_share": self.cache_hit_share(),
        }


class Rows(dict[Key, Counts]):
    """The rows of one sheet. Past a bound, a request is counted in a row named `OTHER`."""

    def add(self, key: Key, counts: Counts) -> Key:
        """Add to a row, or to the one that stands in for it. Return which it was."""
        if key not in self:
            key = self._key_with_room(key)
            self.setdefault(key, Counts())
        self[key].add(counts)
        return key

    def _key_with_room(self, key: Key) -> Key:
        has_room = len(self) < MAX_ROWS_PER_SHEET
        if has_room and sum(each.caller == key.caller for each in self) < MAX_ROWS_PER_CALLER:
            return key
        overflow_row = Key(key.caller, OTHER, OTHER, key.currency)
        if has_room or overflow_row in self:
            return overflow_row
        return Key(OTHER, OTHER, OTHER, key.currency)


def label(name: str) -> str:
    """Return a name as it is kept: short and printable, and still different from all others."""
    if len(name) <= MAX_LABEL_LENGTH and name.isprintable():
        return name
    suffix = "~" + stored_name(name)[:16]
    start = name[: MAX_LABEL_LENGTH - len(suffix)]
    return "".join(char if char.isprintable() else "?" for char in start) + suffix
