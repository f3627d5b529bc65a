"""Finds which messages or tools are the same ones before and after one step."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import pairwise, product
from typing import NamedTuple

from deepseek_asgi.cli.inspector.outline import Entry
from deepseek_asgi.formats.steps import Steps

# The most pairs in one gap whose words are compared, and how much of each text counts.
MAX_COMPARISONS = 400
COMPARED_CHARACTERS = 4000


class Alignment(NamedTuple):
    """How the entries after a step match those before it."""

    # The old position of each entry that has one, by its new position.
    sources: dict[int, int]
    # The new positions of the entries that have changed their order.
    moved: set[int]


def align(old: list[Entry], new: list[Entry]) -> Steps[Alignment]:
    """Match entries by identity, then by equality, call ids and text, and last by position.

    A step copies only what it edits, so identity matches most of them.
    """
    sources: dict[int, int] = {}
    yield from _pair_by(lambda entry: id(entry.value), old, new, sources)
    if len(old) == len(new):
        taken = set(sources.values())
        for position, (before, after) in enumerate(zip(old, new, strict=True)):
            yield
            is_free = position not in sources and position not in taken
            if is_free and before.value.equals(after.value):
                sources[position] = position
    for key in (lambda entry: entry.value.encoded, _ids, _text):
        yield from _pair_by(key, old, new, sources)
    moved = _moved(sources, new)
    yield from _pair_in_gaps(old, new, sources, moved)
    return Alignment(sources, moved)


def _ids(entry: Entry) -> Hashable:
    if entry.is_tool:
        return entry.title
    return tuple((part.kind, part.call_id) for part in entry.value.message.parts if part.call_id)


def _text(entry: Entry) -> str:
    if entry.is_tool:
        return ""
    return "".join(part.text for part in entry.value.message.of_kind("text", "result"))


def _pair_by(
    key: Callable[[Entry], Hashable], old: list[Entry], new: list[Entry], sources: dict[int, int]
) -> Steps[None]:
    """Pair free entries that have the same key, from the end, since the store adds at the start."""
    taken = set(sources.values())
    free: defaultdict[Hashable, list[int]] = defaultdict(list)
    for position, entry in enumerate(old):
        if position not in taken:
            yield
            free[key(entry)].append(position)
    for position in reversed(range(len(new))):
        if free and position not in sources:
            yield
            wanted = key(new[position])
            if wanted and free.get(wanted):
                sources[position] = free[wanted].pop()


def _moved(sources: dict[int, int], new: list[Entry]) -> set[int]:
    """Return the entries that moved: tool results if those explain it, or else the fewest."""
    moved_up = set()
    least = float("inf")
    for position in sorted(sources, reverse=True):
        if sources[position] > least:
            moved_up.add(position)
        least = min(least, sources[position])
    if all(new[position].value.message.of_kind("result") for position in moved_up):
        return moved_up
    return sources.keys() - _longest_increasing_subsequence(sources)


def _longest_increasing_subsequence(sources: dict[int, int]) -> set[int]:
    # For each length, the position that ends the best run of that length so far.
    ends: list[int] = []
    previous: dict[int, int | None] = {}
    for position in sorted(sources):
        length = bisect_left(ends, sources[position], key=sources.__getitem__)
        previous[position] = ends[length - 1] if length else None
        ends[length : length + 1] = [position]
    run = set()
    last: int | None = ends[-1]
    while last is not None:
        run.add(last)
        last = previous[last]
    return run


def _pair_in_gaps(
    old: list[Entry], new: list[Entry], sources: dict[int, int], moved: set[int]
) -> Steps[None]:
    """Pair what is left between two entries that have stayed in place."""
    taken = set(sources.values())
    fixed = [(sources[position], position) for position in sorted(sources.keys() - moved)]
    anchors = [(-1, -1), *fixed, (len(old), len(new))]
    for (old_start, new_start), (old_end, new_end) in pairwise(anchors):
        removed = [each for each in range(old_start + 1, old_end) if each not in taken]
        added = [each for each in range(new_start + 1, new_end) if each not in sources]
        if len(removed) == len(added):
            sources.update(zip(added, removed, strict=True))
        elif len(removed) * len(added) <= MAX_COMPARISONS:
            last_before, last_after = old_start, new_start
            for before, after in product(removed, added):
                yield
                is_in_order = before > last_before and after > last_after
                if is_in_order and _are_alike(old[before], new[after]):
                    sources[after] = before
                    last_before, last_after = before, after


def _are_alike(old: Entry, new: Entry) -> bool:
    before, after = (set(_text(entry)[:COMPARED_CHARACTERS].split()) for entry in (old, new))
    return 2 * len(before & after) > min(len(before), len(after))
