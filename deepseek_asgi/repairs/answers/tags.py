"""The tags of DSML, the markup in which DeepSeek's models write tool calls.

    <｜DSML｜ calls>
    <｜DSML｜ invoke name="stock">
    <｜DSML｜ parameter name="part" string="true">bolt</｜DSML｜ parameter>
    </｜DSML｜ invoke>
    </｜DSML｜ calls>

A server that fails to parse it passes it on as text, often with other bars, or with no marker.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

# The patterns below match nothing that is longer.
MAX_TAG_LENGTH = 400
# Only a model in a loop writes more, and reading them would hold up other requests.
MAX_TAGS = 10_000
END_OF_SENTENCE = "<｜end▁of▁sentence｜>"

_BARS = "[｜‖| ]"
MARKER = f"{_BARS}{{1,6}}DSML{_BARS}{{0,6}}+"
_PLAIN_NAMES = ("invoke", "parameter", "calls", "tool_call", "tool_calls", "function_calls")
_PLAIN_NAME = "|".join(_PLAIN_NAMES)
_ATTRIBUTES = r"[^<>\n]{0,330}+"

# A tag with a marker may lack its `>`. It is markup all the same.
_TAG = re.compile(
    rf"</?{MARKER}(?P<marked_name>\w{{0,40}}+){_ATTRIBUTES}>?"
    rf"|</?(?P<plain_name>{_PLAIN_NAME})(?: {_ATTRIBUTES})?>"
    rf"|{END_OF_SENTENCE}"
)
_UNFINISHED_TAG = re.compile(
    rf"</?(?:{_BARS}{{1,6}}(?:D|DS|DSM)?|{MARKER}\w{{0,40}}+{_ATTRIBUTES}"
    rf"|(?:{_PLAIN_NAME}) {_ATTRIBUTES})"
)
_STARTS_OF_NAMES = frozenset(
    start[:length]
    for name in _PLAIN_NAMES
    for start in (f"<{name}", f"</{name}", END_OF_SENTENCE[:-1])
    for length in range(1, len(start) + 1)
)
_ATTRIBUTE = re.compile(r""" (\w++) ?= ?(["'])(.*?)\2""")


class Tag(NamedTuple):
    """One tag, with the text that it was written as."""

    text: str
    name: str
    # Whether it is DeepSeek's beyond doubt, as the end-of-sentence token is too.
    has_marker: bool

    @property
    def is_closer(self) -> bool:
        """Whether it ends something, as the end-of-sentence token does too."""
        return self.text.startswith(("</", END_OF_SENTENCE))

    @property
    def is_whole(self) -> bool:
        """Whether it ends in `>`, and not in `/>` or in nothing."""
        return self.text.endswith(">") and not self.text.endswith("/>")

    def attribute(self, name: str) -> str | None:
        """Return an attribute's value, if the tag has it."""
        for found, _, value in _ATTRIBUTE.findall(self.text):
            if found == name:
                return str(value)
        return None


class TagSplitter:
    """Splits text, which may be cut anywhere, into tags and the text between them.

    Whatever follows the first `MAX_TAGS` tags is text.
    """

    def __init__(self) -> None:
        # What may be the start of a tag.
        self.held = ""
        self._tags_left = MAX_TAGS

    def split(self, piece: str, *, is_last: bool = False) -> Iterator[str | Tag]:
        """Take the next piece, and yield all that can be told by now."""
        text = self.held + piece
        self.held = ""
        # No tag has a second `<`, so only the last one can be unfinished.
        last_start = text.rfind("<", -MAX_TAG_LENGTH)
        if last_start >= 0 and not is_last and _may_grow(text[last_start:]):
            self.held = text[last_start:]
            text = text[:last_start]
        done = 0
        for match in islice(_TAG.finditer(text), self._tags_left):
            self._tags_left -= 1
            yield text[done : match.start()]
            name = match["marked_name"] or match["plain_name"] or ""
            yield Tag(match[0], name, has_marker=match["plain_name"] is None)
            done = match.end()
        yield text[done:]


def _may_grow(text: str) -> bool:
    """Return whether more text could still make this a tag, or a longer one."""
    return text in _STARTS_OF_NAMES or _UNFINISHED_TAG.fullmatch(text) is not None
