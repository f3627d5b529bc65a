"""Token counts: read from a `usage` object, and summed."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from deepseek_asgi.formats.codec import JSON

# No call has more. A larger count is a fault, and would overflow prices and counters.
MAX_COUNT = 10**12


class Tokens(NamedTuple):
    """Token counts. Cache hits are part of the prompt, and reasoning of the completion."""

    prompt: int = 0
    cache_hit: int = 0
    completion: int = 0
    reasoning: int = 0

    @classmethod
    def read(cls, usage: object) -> "Tokens":
        """Read a `usage` object of any format. What is not a count is taken as 0."""
        if not isinstance(usage, dict):
            return cls()
        if "input_tokens" in usage:
            prompt, completion = "input_tokens", "output_tokens"
        else:
            prompt, completion = "prompt_tokens", "completion_tokens"
        cache_hit = _count(usage.get(f"{prompt}_details"), "cached_tokens")
        return cls(
            prompt=_count(usage, prompt),
            cache_hit=cache_hit or _count(usage, "prompt_cache_hit_tokens"),
            completion=_count(usage, completion),
            reasoning=_count(usage.get(f"{completion}_details"), "reasoning_tokens"),
        )

    @classmethod
    def total(cls, counts: list["Tokens"]) -> "Tokens":
        """Add up counts."""
        if len(counts) == 1:
            return counts[0]
        return cls(*map(sum, zip(*counts, strict=True)))


def _count(holder: object, field: str) -> int:
    if not isinstance(holder, dict):
        return 0
    try:
        count = int(holder.get(field) or 0)
    except (TypeError, ValueError, OverflowError):
        return 0
    return count if 0 <= count <= MAX_COUNT else 0


def sum_usage(usages: Iterable[object]) -> JSON | None:
    """Add up `usage` objects field by field, those that we don't know included."""
    total: JSON | None = None
    for usage in usages:
        if usage and isinstance(usage, dict):
            total = _add(total, usage)
    return total


def _add(left: Any, right: Any) -> Any:
    if left is None:
        return right
    if isinstance(left, dict) and isinstance(right, dict):
        return {field: _add(left.get(field), right.get(field)) for field in left | right}
    if isinstance(left, int) and isinstance(right, int):
        return left + right
    return left
