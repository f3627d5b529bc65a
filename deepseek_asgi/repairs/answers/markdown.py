"""Where in a Markdown text something stands: in code, in a sentence, or by itself."""

import re
from enum import Enum, auto

_FENCE = re.compile(r"[\s>*+-]*+(?:\d++[.)] ++)?(`{3,}+(?![^`]*+`)|~{3,})")
_BLANK_LINES = re.compile(r"\n\s*\n")
_BACKTICKS = re.compile("`+")
_COLONS = (":", "：")
_SENTENCE_ENDS = (*_COLONS, *".!?…。！？")
# As much of a line's end as is looked at.
_LINE_END_LENGTH = 80


class Place(Enum):
    """A place in a text."""

    CODE = auto()
    PARAGRAPH_START = auto()
    LINE_START = auto()
    # Within a line: after a full stop, or straight after a word with no space between.
    SENTENCE_END = auto()
    SENTENCE = auto()


class Markdown:
    """Follows a text as it is written. It must not be cut inside a run of backticks."""

    def __init__(self) -> None:
        # Whether the last thing that was written, blanks aside, is a colon.
        self.follows_colon = False
        self._fence = ""
        self._inline_code = ""
        self._line = ""
        self._follows_blank_line = True

    def advance(self, text: str) -> Place:
        """Take more text, and return the place that follows it."""
        if text.strip():
            self.follows_colon = text.rstrip().endswith(_COLONS)
        *ended_lines, rest = _BLANK_LINES.sub("\n\n", text).split("\n")
        for piece in ended_lines:
            self._take(piece)
            self._follows_blank_line = not self._line.strip()
            if self._follows_blank_line:
                self._inline_code = ""
            self._line = ""
        self._take(rest)
        return self._place()

    def _take(self, piece: str) -> None:
        fence = None if self._line else _FENCE.match(piece)
        if fence and not self._fence:
            self._fence = fence[1]
        elif fence and fence[1].startswith(self._fence):
            self._fence = ""
        elif not self._fence:
            for backticks in _BACKTICKS.findall(piece):
                if not self._inline_code:
                    self._inline_code = backticks
                elif backticks == self._inline_code:
                    self._inline_code = ""
        self._line = (self._line + piece)[-_LINE_END_LENGTH:]

    def _place(self) -> Place:
        line = self._line
        if self._fence or self._inline_code:
            return Place.CODE
        if line.strip():
            is_end = line[-1].isalnum() or line.rstrip().endswith(_SENTENCE_ENDS)
            return Place.SENTENCE_END if is_end else Place.SENTENCE
        if len(line.expandtabs(4)) >= 4:
            return Place.CODE
        return Place.PARAGRAPH_START if self._follows_blank_line else Place.LINE_START
