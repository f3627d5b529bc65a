"""Blocks: the pieces in which a history is stored, and by which it is recognised next turn.

A history that grows keeps its blocks, so whatever is worked out for a block serves every turn.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from operator import is_
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from deepseek_asgi.formats.codec import JSON

# Long blocks keep a stored record short. Short ones let a history grow without rewriting its end.
BLOCK_LENGTHS = (1024, 32)

Summary = TypeVar("Summary")


class Block:
    """Consecutive items of a history. They must never be changed, since requests share them."""

    # First `Snapshot.as_entries` sets these: its items as a JSON list, and the digest of that.
    encoded = b""
    name = ""
    # Then `spelled_blocks` sets this: its items as the client writes them, without brackets.
    spelling: bytes | memoryview = b""

    def __init__(self, items: list[JSON], start: int) -> None:
        self.items = items
        self.start = start
        self.stop = start + len(items)
        self._summaries: dict[object, Any] = {}

    def summary(self, summarize: Callable[..., Summary], *arguments: Hashable) -> Summary:
        """Return `summarize(items, *arguments)`, which is worked out only once.

        The function and the arguments are its key. So they must not be made for each request.
        """
        key = (summarize, arguments)
        if key not in self._summaries:
            self._summaries[key] = summarize(self.items, *arguments)
        summary: Summary = self._summaries[key]
        return summary

    @cached_property
    def encoded_items(self) -> dict[int, Raw]:
        """Each item's part of `encoded`, by the item's id."""
        parts = msgspec.json.decode(self.encoded, type=list[Raw])
        return dict(zip(map(id, self.items), parts, strict=True))

    def bytes_held(self) -> int:
        """Return the memory that its encoded forms take. A spelling that is a view takes none."""
        return len(self.encoded) + (len(self.spelling) if isinstance(self.spelling, bytes) else 0)

    def is_in(self, history: list[JSON]) -> bool:
        """Return whether a history has these very items, in the same place."""
        there = history[self.start : self.stop]
        return len(there) == len(self.items) and all(map(is_, there, self.items))


def cut(history: list[JSON], known: Sequence[Block] = ()) -> list[Block]:
    """Return a history's blocks, using those of `known` that fit. Its last items are in none."""
    if len(history) < BLOCK_LENGTHS[-1]:
        return []
    by_place = {(block.start, block.stop): block for block in known}
    blocks = []
    for start, stop in _places(len(history)):
        block = by_place.get((start, stop))
        if block is None or not block.is_in(history):
            block = Block(history[start:stop], start)
        blocks.append(block)
    return blocks


def covering(history: list[JSON], blocks: Sequence[Block]) -> list[Block]:
    """Return the first blocks, as far as a history has them, and one more for the rest of it."""
    pieces = []
    start = 0
    for block in blocks:
        if not block.is_in(history):
            break
        pieces.append(block)
        start = block.stop
    return [*pieces, Block(history[start:], start)]


def item_count(blocks: Sequence[Block]) -> int:
    """Return the number of items in a history's first blocks."""
    return blocks[-1].stop if blocks else 0


def _places(count: int) -> Iterator[tuple[int, int]]:
    start = 0
    for length in BLOCK_LENGTHS:
        while start + length <= count:
            yield start, start + length
            start += length
