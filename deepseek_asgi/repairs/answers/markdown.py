"""Where in a Markdown text something stands: in code, in a sentence, or by itself."""

import re
from enum import Enum, auto

FULL_STOPS = ".!?…。！？"

_FENCE = re.compile(r"[\s>*+-]*+(?:\d++[.)] ++)?(`{3,}+(?![^`]*+`)|~{3,})")
_BLANK_LINES = re.compile(r"\n\s*\n")
_BACKTICKS = re.compile("`+")
_SENTENCE_ENDS = (*FULL_STOPS, ":", "：")
_OPENING_MARK = re.compile(r"""(?:(?:^|\s)["'*_]|[“‘(\[（「【《])["'*_]*+\Z""")
# As much of a line's end as is looked at.
_LINE_END_LENGTH = 80


class Place(Enum):
    """A place in a text."""

    CODE = auto()
    PARAGRAPH_START = auto()
    LINE_START = auto()
    # Within a line: after a full stop, or straight after the last word with no space between.
    SENTENCE_END = auto()
    SENTENCE = auto()


class Markdown:
    """Follows a text as it is written. It must not be cut inside a run of backticks."""

    def __init__(self) -> None:
        self._fence = ""
        self._inline_code = ""
        self._line = ""
        self._is_quotation = False
        self._follows_blank_line = True

    def advance(self, text: str) -> Place:
        """Take more text, and return the place that follows it."""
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
        if not self._line:
            self._is_quotation = piece.lstrip().startswith(">")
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
        if self._is_quotation or _OPENING_MARK.search(line):
            return Place.SENTENCE
        if line.strip():
            is_end = not line[-1].isspace() or line.rstrip().endswith(_SENTENCE_ENDS)
            return Place.SENTENCE_END if is_end else Place.SENTENCE
        if len(line.expandtabs(4)) >= 4:
            return Place.CODE
        return Place.PARAGRAPH_START if self._follows_blank_line else Place.LINE_START
