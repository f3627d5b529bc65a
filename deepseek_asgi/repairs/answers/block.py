"""`Block`: tags of DSML that follow one another, parsed as they come."""

from dataclasses import dataclass, field
from io import StringIO

from deepseek_asgi.repairs.answers.tags import Tag


@dataclass
class Invocation:
    """An `invoke` element. Each parameter is its opening tag and its value."""

    name: str | None
    is_well_formed: bool
    parameters: list[tuple[Tag, str]] = field(default_factory=list)
    # As it was written. It stays empty if the element is never closed.
    text: str = ""

    def pieces(self) -> list[str]:
        """Return the pieces that an echo of it would hold, whatever the order of parameters."""
        if not self.is_well_formed:
            return [self.text]
        next_tag = "<parameter" if self.parameters else "</invoke>"
        parameters = [f"{opener.text}{value}</parameter>" for opener, value in self.parameters]
        return [f"<invoke name={self.name}>{next_tag}", *parameters]


class Block:
    """A run of markup. It ends at the first word that is outside an `invoke` element."""

    def __init__(self) -> None:
        self.invocations: list[Invocation] = []
        self.tag_count = 0
        self.has_marker = False
        self.has_opener = False
        # Whether it opens an element such as `calls`.
        self.has_wrapper = False
        self.closes_invoke = False
        # Whether it has a parameter that is outside any `invoke`.
        self.has_loose_parameter = False
        # The blanks since its last tag.
        self.blanks = ""
        self._text = StringIO(newline="")
        self._open_invocation: Invocation | None = None
        self._invocation_start = 0
        # The tags of the open parameter, and of any that its value quotes.
        self._open_parameters: list[Tag] = []
        self._value_start = 0

    def __len__(self) -> int:
        return self._text.tell()

    def text(self, start: int = 0) -> str:
        """Return the block as it was written."""
        self._text.seek(start)
        return self._text.read()

    def take_text(self, text: str) -> str:
        """Take text. If that ends the block, return the part of it that follows the block."""
        if self._open_parameters:
            self._text.write(text)
            return ""
        words = text.lstrip()
        blanks = text[: len(text) - len(words)]
        self.blanks += blanks
        invocation = self._open_invocation
        if words and invocation and not self._is_only_named(invocation, words):
            invocation.is_well_formed = False
            self._text.write(text)
            return ""
        self._text.write(blanks)
        return words

    def take_tag(self, tag: Tag) -> None:
        """Take a tag."""
        start = len(self)
        self._text.write(tag.text)
        self.tag_count += 1
        self.blanks = ""
        if self._open_parameters:
            self._take_tag_in_value(tag, start)
            return
        self.has_marker |= tag.has_marker
        if not tag.is_closer:
            self._open(tag, start)
        elif tag.name == "invoke":
            self._close_invocation()

    def _is_only_named(self, invocation: Invocation, words: str) -> bool:
        """Return whether a sentence goes on after an opening tag, and not its arguments."""
        is_bare = invocation.is_well_formed and not invocation.parameters
        return is_bare and "\n" not in self.blanks and not words.startswith(("{", "<"))

    def _open(self, tag: Tag, start: int) -> None:
        self.has_opener = True
        invocation = self._open_invocation
        if invocation and tag.name == "parameter" and tag.is_whole:
            self._open_parameters.append(tag)
            self._value_start = len(self)
        elif invocation:
            invocation.is_well_formed = False
        elif tag.name == "invoke":
            self._open_invocation = Invocation(tag.attribute("name"), is_well_formed=tag.is_whole)
            self._invocation_start = start
            self.invocations.append(self._open_invocation)
        elif tag.name == "parameter":
            self.has_loose_parameter = True
        else:
            self.has_wrapper = True

    def _close_invocation(self) -> None:
        self.closes_invoke = True
        if self._open_invocation:
            self._open_invocation.text = self.text(self._invocation_start)
            self._open_invocation = None

    def _take_tag_in_value(self, tag: Tag, start: int) -> None:
        """A value may quote markup, so only the closer that pairs with its opener ends it."""
        opener = self._open_parameters[0]
        if tag.name != "parameter" or tag.has_marker != opener.has_marker or not tag.is_whole:
            return
        if not tag.is_closer:
            self._open_parameters.append(tag)
            return
        self._open_parameters.pop()
        if self._open_invocation and not self._open_parameters:
            value = self.text(self._value_start)[: start - self._value_start]
            self._open_invocation.parameters.append((opener, value))
