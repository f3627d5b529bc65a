"""`MarkupScanner`, which finds leaked markup in a text and holds it until it is known what it is.

Markup that is being talked about is left alone: in code, in a sentence, or by `intent.py`.
"""

from collections.abc import Callable
from enum import Enum, auto

from deepseek_asgi.repairs.answers.block import Block
from deepseek_asgi.repairs.answers.intent import LEAD_IN_SIZE, Intent, Surroundings, intent_of
from deepseek_asgi.repairs.answers.markdown import Markdown, Place
from deepseek_asgi.repairs.answers.tags import Tag, TagSplitter

# About all that a model can write in one answer. A longer block ends there.
MAX_BLOCK_LENGTH = 1_000_000


class Verdict(Enum):
    """What becomes of a block of markup."""

    PASS = auto()
    REMOVE = auto()
    # What follows broken markup can't be told from its remains.
    REMOVE_WITH_THE_REST = auto()


class MarkupScanner:
    """Takes a text in pieces, and gives it back without the blocks that `judge` removes.

    A block is held only for as long as `may_hold` is true of it. The result is the same wherever
    the pieces are cut.
    """

    def __init__(
        self, may_hold: Callable[[Block], bool], judge: Callable[[Block, Intent], Verdict]
    ) -> None:
        # All that has been given back. It is read as Markdown only when a tag comes.
        self.passed = bytearray()
        # Whether nothing is held, so that a piece without `<` would pass as it is.
        self._is_idle = True
        self._may_hold = may_hold
        self._judge = judge
        self._splitter = TagSplitter()
        self._markdown = Markdown()
        self._bytes_read = 0
        self._block: Block | None = None
        self._block_place = Place.LINE_START
        self._removed_length = 0
        self._drops_the_rest = False
        # Once an opening tag has been quoted, the next tags are part of the quotation.
        self._is_quoting = False
        self._has_shown_example = False

    def feed(self, piece: str) -> str:
        """Take the next piece, and return the text that can be passed on now."""
        if self._is_idle and "<" not in piece:
            self.passed += piece.encode()
            return piece
        return self._scan(piece, is_last=False)

    def flush(self) -> str:
        """Return what is still to be passed on when the text has ended."""
        return "" if self._is_idle else self._scan("", is_last=True)

    def withheld_length(self) -> int:
        """Return how many characters of markup have not been given back."""
        return self._removed_length + len(self._block or "")

    def _scan(self, piece: str, is_last: bool) -> str:
        start = len(self.passed)
        for token in self._splitter.split(piece, is_last=is_last):
            if isinstance(token, Tag):
                self._take_tag(token)
            else:
                self._take_text(token)
            if self._block and len(self._block) > MAX_BLOCK_LENGTH:
                self._end_block(self._block, next_character="")
        if is_last and self._block:
            self._end_block(self._block, next_character="")
        self._is_idle = not (self._block or self._splitter.held or self._drops_the_rest)
        return self.passed[start:].decode()

    def _take_text(self, text: str) -> None:
        if self._block:
            text = self._block.take_text(text)
            if text:
                self._end_block(self._block, next_character=text[0])
        self._pass(text)

    def _take_tag(self, tag: Tag) -> None:
        if self._block is None:
            self._block = self._begin_block(tag)
        if self._block is None:
            self._pass(tag.text)
            return
        self._block.take_tag(tag)
        if not self._may_hold(self._block):
            self._release(self._block)

    def _begin_block(self, tag: Tag) -> Block | None:
        place = self._markdown.advance(self.passed[self._bytes_read :].decode())
        self._bytes_read = len(self.passed)
        is_inner = tag.is_closer or tag.name == "parameter"
        if place is Place.CODE or (is_inner and not _may_be_stray(tag)):
            return None
        if place is Place.SENTENCE and not tag.is_closer:
            self._is_quoting = True
        elif place is Place.PARAGRAPH_START and not is_inner and tag.name != "invoke":
            # This is how a model begins its calls.
            self._is_quoting = False
        self._block_place = place
        return None if self._is_quoting else Block()

    def _end_block(self, block: Block, next_character: str) -> None:
        lead_in = self.passed[-LEAD_IN_SIZE:].decode(errors="ignore")
        around = Surroundings(self._block_place, lead_in, next_character, self._has_shown_example)
        intent = intent_of(block, around)
        self._has_shown_example |= intent is Intent.MENTION and block.has_opener
        is_left_alone = self._drops_the_rest or intent is Intent.MENTION
        verdict = Verdict.PASS if is_left_alone else self._judge(block, intent)
        if verdict is Verdict.PASS:
            self._release(block)
            return
        self._drops_the_rest = verdict is Verdict.REMOVE_WITH_THE_REST
        self._block = None
        self._removed_length += len(block)
        if next_character:
            self._pass(block.blanks)

    def _release(self, block: Block) -> None:
        self._block = None
        self._is_quoting = block.has_opener
        self._pass(block.text())

    def _pass(self, text: str) -> None:
        if self._drops_the_rest:
            self._removed_length += len(text)
        else:
            self.passed += text.encode()


def _may_be_stray(tag: Tag) -> bool:
    """Return whether a closer or a parameter may be what is left of a call."""
    return tag.has_marker or (tag.is_closer and tag.name in ("parameter", "invoke"))
