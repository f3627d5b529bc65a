"""Token counts: read from a `usage` object, summed, or estimated from text."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import Raw

from deepseek_asgi.formats.codec import JSON, plain

CHARACTERS_PER_TOKEN = 4
IMAGE_TOKENS = 1024

_IMAGE_PARTS = ("image_url", "input_image", "file")


class Tokens(NamedTuple):
    prompt: int = 0
    cache_hit: int = 0
    completion: int = 0
    reasoning: int = 0

    @classmethod
    def read(cls, usage: JSON) -> "Tokens":
        """From either of OpenAI's two namings."""
        sent, got = ("input", "output") if "input_tokens" in usage else ("prompt", "completion")
        cached = (usage.get(f"{sent}_tokens_details") or {}).get("cached_tokens")
        return cls(
            int(usage.get(f"{sent}_tokens") or 0),
            int(cached or usage.get("prompt_cache_hit_tokens") or 0),
            int(usage.get(f"{got}_tokens") or 0),
            int((usage.get(f"{got}_tokens_details") or {}).get("reasoning_tokens") or 0),
        )


def sum_usage(usages: Iterable[JSON | None]) -> JSON | None:
    """Add up `usage` objects field by field, those that we don't know included."""
    total: JSON | None = None
    for usage in filter(None, usages):
        total = usage if total is None else _add(total, usage)
    return total


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, dict) and isinstance(right, dict):
        return {field: _add(left.get(field), right.get(field)) for field in left | right}
    if isinstance(left, int) and isinstance(right, int):
        return left + right
    return right if left is None else left


def estimate(characters: int) -> int:
    return max(1, characters // CHARACTERS_PER_TOKEN)


def estimate_prompt(request: JSON) -> int:
    """By bytes, since a character of Chinese is worth about three of English."""
    size = 0
    pending: list[Any] = [request]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            size += len(value.encode(errors="replace"))
        elif isinstance(value, Raw):
            pending.append(plain(value))
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            is_image = value.get("type") in _IMAGE_PARTS and not value.keys() & {"role", "model"}
            size += IMAGE_TOKENS * CHARACTERS_PER_TOKEN * is_image
            pending += () if is_image else value.values()
    return estimate(size)
