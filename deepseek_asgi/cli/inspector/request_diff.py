"""Compares the client's request with the upstream's, by following each entry through the stages.

Two neighbouring stages differ only by what one cause did. So an entry that is edited, added,
removed or moved between them gets that cause, and no other entry does.
"""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from deepseek_asgi.cli.inspector import exact_json, translation
from deepseek_asgi.cli.inspector.alignment import Alignment, align
from deepseek_asgi.cli.inspector.outline import (
    Entry,
    Outline,
    Value,
    outline_of_request,
    outline_of_stage,
)
from deepseek_asgi.cli.inspector.stages import Stage
from deepseek_asgi.cli.inspector.translation import TRANSLATIONS
from deepseek_asgi.formats.codec import encode, replace_lone_surrogates
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.repairs.content import lone_surrogate


@dataclass(eq=False)
class Row:
    """One field, tool or message, from where it first appeared to where it ended up.

    A translation may split a message or join several, and then a side has more than one entry.
    """

    before: list[Entry]
    # The cause that added it, or None if the client sent it.
    origin: str | None = None
    after: list[Entry] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)
    is_moved: bool = False
    # Its places straight after a translation, which is what later errors name.
    translated_places: list[str] = field(default_factory=list)

    def add_causes(self, *causes: str) -> None:
        """Note what has acted on it."""
        self.causes = list(dict.fromkeys([*self.causes, *causes]))

    def is_edited(self) -> bool:
        """Return whether its two sides differ."""
        if len(self.before) != len(self.after):
            return True
        pairs = zip(self.before, self.after, strict=True)
        return not all(old.value.equals(new.value) for old, new in pairs)


class RequestDiff(NamedTuple):
    """The rows of each section of an `Outline`, in the upstream's order."""

    fields: list[Row]
    tools: list[Row]
    messages: list[Row]

    def rows(self) -> list[Row]:
        """Return all rows. The page names one by its position here."""
        return self.fields + self.tools + self.messages


class _Section:
    """The rows of one section, and which of them each entry of the latest stage belongs to."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries
        self.owners = [Row([entry]) for entry in entries]
        self.rows = list(self.owners)

    def advance(self, cause: str, entries: list[Entry], alignment: Alignment) -> Steps[None]:
        """Go on to the next stage."""
        owners = []
        for position, entry in enumerate(entries):
            source = alignment.sources.get(position)
            if source is None:
                owners.append(Row([entry], origin=cause, causes=[cause]))
                continue
            row = self.owners[source]
            owners.append(row)
            if position in alignment.moved:
                row.is_moved = True
                row.add_causes(cause)
            if entry.value is not self.entries[source].value:
                yield
                if not entry.value.equals(self.entries[source].value):
                    row.add_causes(cause)
        for removed in set(range(len(self.entries))) - set(alignment.sources.values()):
            self.owners[removed].add_causes(cause)
        self._reorder(entries, owners)

    def regroup(
        self, cause: str, groups: list[translation.Group], reported: Container[str]
    ) -> None:
        """Go on to what a translation makes of each group of messages."""
        entries, owners = [], []
        joined = set()
        for group in groups:
            row, *others = dict.fromkeys(self.owners[position] for position in group.positions)
            for other in others:
                row.before += other.before
                row.is_moved |= other.is_moved
                row.add_causes(*other.causes)
                if other.origin is None:
                    row.origin = None
            joined.update(others)
            made = [Entry("", Value(encode(message))) for message in group.messages]
            old = self.entries[group.positions[0]]
            if len(made) != 1 or others or not made[0].value.equals(old.value):
                row.add_causes(cause)
            row.add_causes(
                *(change for change in group.changes if change in reported and change != cause)
            )
            entries += made
            owners += [row] * len(made)
        self.rows = [row for row in self.rows if row not in joined]
        self._reorder(entries, owners)

    def finish(self) -> list[Row]:
        """Return the rows, with the latest stage as their second side."""
        for row, entry in zip(self.owners, self.entries, strict=True):
            row.after.append(entry)
        return self.rows

    def _reorder(self, entries: list[Entry], owners: list[Row]) -> None:
        """Put the rows in the new order. A removed one stays after its old neighbour."""
        present = dict.fromkeys(owners)
        removed_after: defaultdict[Row | None, list[Row]] = defaultdict(list)
        neighbour = None
        for row in self.rows:
            if row in present:
                neighbour = row
            else:
                removed_after[neighbour].append(row)
        self.rows = removed_after[None]
        for row in present:
            self.rows += [row, *removed_after.get(row, ())]
        self.entries, self.owners = entries, owners


def compare(sent: bytes, stages: list[Stage], reported: Container[str]) -> Steps[RequestDiff]:
    """Follow a client's body through its stages. With none, each row is as the client sent it.

    `reported` has the request's changes. Translated alone, a piece may need one that the whole
    request doesn't.
    """
    outline = outline_of_request(exact_json.parse_object(sent) or {})
    yield
    sections = [_Section(entries) for entries in outline]
    if stages:
        # This repair acts on the bytes, ahead of the first stage.
        repaired = yield from replace_lone_surrogates(sent)
        if repaired != sent:
            outline = outline_of_request(exact_json.parse_object(repaired) or {})
            yield from _advance(sections, lone_surrogate.name, outline)
    values: dict[int, Value] = {}
    for stage in stages:
        yield
        if stage.cause in TRANSLATIONS:
            yield from _translate(sections, stage.cause, reported)
        yield from _advance(sections, stage.cause, outline_of_stage(stage, values))
        if stage.cause in TRANSLATIONS:
            messages = sections[-1]
            for row, entry in zip(messages.owners, messages.entries, strict=True):
                row.translated_places.append(entry.place)
    return RequestDiff(*(section.finish() for section in sections))


def _advance(sections: list[_Section], cause: str, outline: Outline) -> Steps[None]:
    fields, tools, messages = sections
    old = {entry.place: position for position, entry in enumerate(fields.entries)}
    sources = {at: old[each.place] for at, each in enumerate(outline.fields) if each.place in old}
    yield from fields.advance(cause, outline.fields, Alignment(sources, set()))
    for section, entries in ((tools, outline.tools), (messages, outline.messages)):
        alignment = yield from align(section.entries, entries)
        yield from section.advance(cause, entries, alignment)


def _translate(sections: list[_Section], cause: str, reported: Container[str]) -> Steps[None]:
    fields, _, messages = sections
    for row, entry in zip(fields.owners, fields.entries, strict=True):
        changes = yield from translation.changes_for_field(cause, entry)
        row.add_causes(*(change for change in changes if change in reported and change != cause))
    outline = Outline(*(section.entries for section in sections))
    messages.regroup(cause, (yield from translation.groups_of(cause, outline)), reported)
