"""Token counts: read from a `usage` object, summed, or estimated from text."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from deepseek_asgi.formats.codec import JSON

CHARACTERS_PER_TOKEN = 4
IMAGE_TOKENS = 1024
# No call has more. A larger count is a fault, and would overflow prices and counters.
MAX_COUNT = 10**12

_IMAGE_PARTS = ("image_url", "input_image", "file")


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


def estimate(characters: int) -> int:
    """Estimate the tokens in a text of this length."""
    return max(1, characters // CHARACTERS_PER_TOKEN)


class PromptEstimator:
    """Estimates the tokens of requests. A history that several of them share is read only once."""

    def __init__(self) -> None:
        # By the id of a field's value: that value, which keeps the id in use, and its size.
        self._sizes: dict[int, tuple[object, int]] = {}

    def estimate(self, request: JSON) -> int:
        """Estimate one request's tokens."""
        return estimate(sum(map(self._size_of, request.values())))

    def _size_of(self, value: object) -> int:
        if id(value) not in self._sizes:
            self._sizes[id(value)] = (value, _text_size(value))
        return self._sizes[id(value)][1]


def _text_size(root: object) -> int:
    """Return the bytes of text in a value. Chinese takes more bytes and tokens for a character."""
    size = 0
    pending: list[Any] = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            size += len(value.encode(errors="replace"))
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, dict) and _is_image(value):
            size += IMAGE_TOKENS * CHARACTERS_PER_TOKEN
        elif isinstance(value, dict):
            pending += value.values()
    return size


def _is_image(value: JSON) -> bool:
    # A message could pose as an image, to be counted as less than it is.
    return value.get("type") in _IMAGE_PARTS and "role" not in value
