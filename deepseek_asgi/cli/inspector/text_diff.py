"""Compares two texts by line, and then by word, for the page to show side by side."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from deepseek_asgi.formats.steps import Steps

# The comparisons for one difference, which take some 20 ms. A greater one is marked as a whole.
MAX_WORK = 200_000
_WORK_OF_A_PATH = 10
# Longer texts are compared in blocks, and not in words.
MAX_SPLIT = 100_000
CONTEXT_LINES = 3
# How much is shown of a text that has no difference at all.
OPENING_LINES = 30

_WORD = re.compile(r"\\u[0-9a-f]{4}|\\.|\w+|\s+|.")

# Texts that are unmarked and marked in turn. The first is unmarked, and may be empty.
Marked = list[str]


class Hunk(NamedTuple):
    """Some lines of each side. `kind` is same, folded or changed."""

    kind: str
    before: Marked
    after: Marked


class _Match(NamedTuple):
    """A stretch that two sequences share, and the one before it."""

    old: int
    new: int
    length: int
    previous: "_Match | None" = None

    @property
    def old_end(self) -> int:
        return self.old + self.length

    def path(self) -> list["_Match"]:
        matches = [self]
        while matches[-1].previous:
            matches.append(matches[-1].previous)
        return [match for match in reversed(matches) if match.length]


def compare_lines(before: list[str], after: list[str]) -> Steps[list[Hunk]]:
    """Return the hunks of two indented JSON texts. Indentation and closing commas don't count."""
    old, new = _bare(before), _bare(after)
    if old == new:
        if len(old) <= 2 * OPENING_LINES:
            return [_hunk("same", before, after, slice(None))]
        opening, rest = slice(OPENING_LINES), slice(OPENING_LINES, None)
        return [_hunk("same", before, after, opening), _hunk("folded", before, after, rest)]
    hunks = []
    for is_same, old_span, new_span in _spans(old, new):
        yield
        if is_same:
            hunks += _unchanged(before[old_span], after[new_span])
        else:
            marked = compare_words("\n".join(before[old_span]), "\n".join(after[new_span]))
            hunks.append(Hunk("changed", *marked))
    return hunks


def compare_words(before: str, after: str) -> tuple[Marked, Marked]:
    """Return two texts, in each of which the words that the other lacks are marked."""
    if len(before) + len(after) > MAX_SPLIT:
        old, new = _blocks(before), _blocks(after)
    else:
        old, new = _WORD.findall(before), _WORD.findall(after)
    marked: tuple[Marked, Marked] = ([""], [""])
    for is_same, old_span, new_span in _spans(old, new):
        texts = ("".join(old[old_span]), "".join(new[new_span]))
        # A space that two changes happen to share would only chop them up.
        is_marked = not is_same or (texts[0] == " " and _ends_marked(marked[0]))
        for side, text in zip(marked, texts, strict=True):
            if is_marked == _ends_marked(side):
                side[-1] += text
            else:
                side.append(text)
    return marked


def compare_excerpts(before: str, after: str) -> tuple[Marked, Marked]:
    """Compare two excerpts. If both end in "…", they were cut, and that is no difference."""
    if not (before.endswith("…") and after.endswith("…")):
        return compare_words(before, after)
    marked = compare_words(before[:-1], after[:-1])
    for side in marked:
        # The first mark is the difference that the excerpts are about.
        if len(side) > 2 and _ends_marked(side):
            side[-2:] = [side[-2] + side[-1]]
        side += ["…"] if _ends_marked(side) else ["", "…"]
    return marked


def _ends_marked(texts: Marked) -> bool:
    return len(texts) % 2 == 0


def _bare(lines: list[str]) -> list[str]:
    # Where a line goes on with a string, its spaces are the string's own.
    return [
        (line if previous.endswith("\\n") else line.lstrip()).removesuffix(",")
        for previous, line in pairwise(["", *lines])
    ]


def _blocks(text: str) -> list[str]:
    return [text[start : start + 1000] for start in range(0, len(text), 1000)]


def _unchanged(before: list[str], after: list[str]) -> list[Hunk]:
    if len(before) <= 4 * CONTEXT_LINES:
        return [_hunk("same", before, after, slice(None))]
    return [
        _hunk("same", before, after, slice(CONTEXT_LINES)),
        _hunk("folded", before, after, slice(CONTEXT_LINES, -CONTEXT_LINES)),
        _hunk("same", before, after, slice(-CONTEXT_LINES, None)),
    ]


def _hunk(kind: str, before: list[str], after: list[str], span: slice) -> Hunk:
    return Hunk(kind, ["\n".join(before[span])], ["\n".join(after[span])])


def _spans(old: Sequence[str], new: Sequence[str]) -> list[tuple[bool, slice, slice]]:
    """Split two sequences into stretches, and say of each pair whether it is the same."""
    shortest = min(len(old), len(new))
    head = next((at for at in range(shortest) if old[at] != new[at]), shortest)
    rest = shortest - head
    tail = next((at for at in range(rest) if old[-1 - at] != new[-1 - at]), rest)
    old_end, new_end = len(old) - tail, len(new) - tail
    middle = _matches(old[head:old_end], new[head:new_end])
    matches = [
        _Match(0, 0, head),
        *(_Match(head + each.old, head + each.new, each.length) for each in middle),
        _Match(old_end, new_end, tail),
    ]
    spans = []
    old_at = new_at = 0
    for match in matches:
        spans.append((False, slice(old_at, match.old), slice(new_at, match.new)))
        old_at, new_at = match.old + match.length, match.new + match.length
        spans.append((True, slice(match.old, old_at), slice(match.new, new_at)))
    return [(is_same, left, right) for is_same, left, right in spans if old[left] or new[right]]


def _matches(old: Sequence[str], new: Sequence[str]) -> list[_Match]:
    """Return what two sequences share, by Myers' algorithm, or nothing if that takes too long.

    `difflib` has no bound on its time, and misses matches in repetitive text such as JSON.
    """
    # For each diagonal, which is an old position less a new one: the path that gets furthest.
    furthest = {1: _Match(0, -1, 0)}
    work = edits = 0
    while old and new and work < MAX_WORK:
        for diagonal in range(-edits, edits + 1, 2):
            below, above = furthest.get(diagonal - 1), furthest.get(diagonal + 1)
            if above and (not below or below.old_end < above.old_end):
                previous, start = above, above.old_end
            else:
                assert below
                previous, start = below, below.old_end + 1
            end = start
            while end < len(old) and end - diagonal < len(new) and old[end] == new[end - diagonal]:
                end += 1
            work += _WORK_OF_A_PATH + end - start
            match = _Match(start, start - diagonal, end - start, previous)
            furthest[diagonal] = match
            if end >= len(old) and end - diagonal >= len(new):
                return match.path()
        edits += 1
    return []
