"""`Search`, which looks for a pattern in a text, counts its work, and so can give up.

It doesn't backtrack. It follows all the ways to match at once, as a set of **offsets** in the text,
which are the bits of an integer. A character takes the set `starts` to `(starts & mask) << 1`,
where the mask has the offsets that such a character stands at. Counts are never written out.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeAlias

from deepseek_asgi.repairs.schemas.limits import MAX_MATCH_STEPS
from deepseek_asgi.repairs.schemas.pattern_syntax import (
    Backreference,
    Capture,
    Character,
    Choice,
    Edge,
    Lookaround,
    Node,
    Repeat,
    Sequence,
)

# Offsets, and the number and text of each group that was captured on the way to them.
_Path: TypeAlias = tuple[int, frozenset[tuple[int, str]]]


class GaveUp(Exception):
    """A search is out of steps, and has no verdict."""


class CharacterSet:
    """The characters that pass a test."""

    def __init__(self, contains: Callable[[str], bool]) -> None:
        self.contains = contains

    @cached_property
    def ascii_table(self) -> bytes:
        """For `bytes.translate`: the digit 1 for each member, and 0 for the others."""
        return bytes(b"01"[self.contains(chr(code))] for code in range(128)) * 2


class Search:
    """One search of one text."""

    def __init__(self, text: str, character_set: Callable[[str], CharacterSet]) -> None:
        self._text = text
        self._character_set = character_set
        self._steps_left = MAX_MATCH_STEPS
        self._everywhere = (2 << len(text)) - 1
        self._masks: dict[Node | str, int] = {}

    def finds(self, tree: Node) -> bool:
        """Return whether the pattern is anywhere in the text, or raise `GaveUp`."""
        return bool(self._follow(tree, {(self._everywhere, frozenset())}))

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise GaveUp

    def _spend_on(self, offsets: int) -> None:
        """Pay for a few operations on a set."""
        self._spend(60 + offsets.bit_length() // 128)

    def _advance(self, node: Node, starts: int, backwards: bool = False) -> int:
        """Return where a node can end if it begins at one of `starts`, or the other way round."""
        self._spend_on(starts)
        if not starts:
            return 0
        if isinstance(node, Sequence):
            for part in reversed(node.parts) if backwards else node.parts:
                starts = self._advance(part, starts, backwards)
            return starts
        if isinstance(node, Choice):
            ends = 0
            for part in node.parts:
                ends |= self._advance(part, starts, backwards)
            return ends
        if isinstance(node, Repeat):
            repeat = self._repeat_fixed if node.parts[0].width else self._repeat
            return repeat(node, starts, backwards)
        return _step(starts, self._mask(node), node.width or 0, backwards)

    def _mask(self, node: Node) -> int:
        """Return the offsets that a node of a fixed width matches at."""
        key = node.source if isinstance(node, Character) else node
        if key not in self._masks:
            self._spend_on(self._everywhere)
            if isinstance(node, Character):
                mask = self._offsets_of(self._character_set(node.source))
            elif isinstance(node, Edge):
                mask = 1 if node.is_start else 1 << len(self._text)
            elif isinstance(node, Lookaround):
                mask = self._advance(node.parts[0], self._everywhere, backwards=node.is_ahead)
                if node.is_negative:
                    mask ^= self._everywhere
            else:
                mask = self._advance(node, self._everywhere, backwards=True)
            self._masks[key] = mask
        return self._masks[key]

    def _offsets_of(self, characters: CharacterSet) -> int:
        text = self._text
        if text.isascii():
            self._spend(50 + len(text) // 4)
            return int(b"0" + text.encode().translate(characters.ascii_table)[::-1], 2)
        self._spend(50 + 5 * len(text) + 40 * len(self._alphabet))
        table = {ord(each): "01"[characters.contains(each)] for each in self._alphabet}
        return int(text.translate(table)[::-1], 2)

    @cached_property
    def _alphabet(self) -> set[str]:
        alphabet: set[str] = set()
        for start in range(0, len(self._text), 10_000):
            piece, known = self._text[start : start + 10_000], len(alphabet)
            alphabet.update(piece)
            self._spend(3 * len(piece) + 20 * (len(alphabet) - known))
        return alphabet

    def _repeat(self, node: Repeat, starts: int, backwards: bool) -> int:
        for _ in range(node.least):
            before, starts = starts, self._advance(node.parts[0], starts, backwards)
            if starts == before:
                break
        ends = starts
        for _ in range(self._optional(node)):
            self._spend_on(ends)
            # Only the offsets that are new can lead further.
            reached = ends | self._advance(node.parts[0], starts, backwards)
            starts, ends = reached ^ ends, reached
            if not starts:
                break
        return ends

    def _repeat_fixed(self, node: Repeat, starts: int, backwards: bool) -> int:
        """Repeat a part of a fixed width, in strides that double."""
        part = node.parts[0]
        if part.width == 1 and node.least <= 1 and node.most is None and not backwards:
            # The carry of an addition runs through a whole row of ones.
            mask = self._mask(part)
            self._spend_on(mask)
            if node.least:
                starts = (starts & mask) << 1
            return (((starts & mask) + mask) ^ mask) | starts
        for count, is_optional in ((node.least, False), (self._optional(node), True)):
            mask, width = self._mask(part), part.width or 0
            while count and starts and (mask or not is_optional):
                # One stride or two, so as to leave an even count for strides twice as long.
                strides = 2 - count % 2
                for _ in range(strides):
                    self._spend_on(starts | mask)
                    ends = _step(starts, mask, width, backwards)
                    starts = starts | ends if is_optional else ends
                count = (count - strides) // 2
                mask &= mask >> width
                width *= 2
        return starts

    def _optional(self, node: Repeat) -> int:
        """Return how many repetitions may follow those that must be there."""
        return len(self._text) + 1 if node.most is None else node.most - node.least

    # With backreferences, the ways to match are kept apart by what they have captured.

    def _follow(self, node: Node, paths: set[_Path]) -> set[_Path]:
        """Return the paths that lead on from these, through a node."""
        self._spend(60 + 20 * len(paths))
        if not node.uses_captures:
            advanced = ((self._advance(node, starts), captured) for starts, captured in paths)
            return {path for path in advanced if path[0]}
        if isinstance(node, Sequence):
            for part in node.parts:
                paths = self._follow(part, paths)
            return paths
        if isinstance(node, Choice):
            return {path for part in node.parts for path in self._follow(part, paths)}
        if isinstance(node, Repeat):
            for _ in range(node.least):
                paths = self._follow(node.parts[0], paths)
            reached = set(paths)
            for _ in range(self._optional(node)):
                paths = self._follow(node.parts[0], paths) - reached
                if not paths:
                    break
                reached |= paths
            return reached
        return {
            path
            for starts, captured in paths
            for start in self._each(starts)
            for path in self._follow_from(node, start, captured)
        }

    def _follow_from(
        self, node: Node, start: int, captured: frozenset[tuple[int, str]]
    ) -> Iterator[_Path]:
        self._spend(60 + 20 * len(captured))
        if isinstance(node, Backreference):
            # As in JavaScript, a group that took no part stands for nothing.
            wanted = dict(captured).get(node.number, "")
            self._spend(len(wanted))
            found = self._text[start : start + len(wanted)]
            if found == wanted or (node.ignores_case and found.lower() == wanted.lower()):
                yield 1 << start + len(found), captured
            return
        paths = self._follow(node.parts[0], {(1 << start, captured)})
        if isinstance(node, Lookaround) and bool(paths) != node.is_negative:
            yield 1 << start, captured
        elif isinstance(node, Capture):
            for ends, inner in paths:
                for end in self._each(ends):
                    self._spend(120 + 20 * len(inner) + (end - start) // 2)
                    groups = dict(inner) | {node.number: self._text[start:end]}
                    yield 1 << end, frozenset(groups.items())

    def _each(self, offsets: int) -> Iterator[int]:
        while offsets:
            self._spend_on(offsets)
            offset = offsets.bit_length() - 1
            offsets ^= 1 << offset
            yield offset


def _step(starts: int, mask: int, width: int, backwards: bool) -> int:
    """Move over a part of this width, which matches at the offsets in `mask`."""
    return (starts >> width) & mask if backwards else (starts & mask) << width
