"""Reading a regular expression: its tokens, and the tree that they make."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      (?P<unsupported> \(\?[a-zA-Z-]{0,9}[xuR] | \(\?[\#(>] | \\g )
    | (?P<backreference> \\[1-9][0-9]{0,8} | \\k<[\w$]+> | \(\?P=\w+\) )
    | (?P<lookaround> \(\?<?[=!] )
    | (?P<flags> \(\?[a-zA-Z-]{1,9}\) )
    | (?P<group> \( (?: \?[a-zA-Z-]{0,9}: | \?P?<[\w$]+> | (?![?*]) ) )
    | (?P<end> \) )
    | (?P<count> \{ \s*+ (?=[0-9,]) [0-9]{0,9} \s*+ (?: , \s*+ [0-9]{0,9} \s*+ )? \} )
    | (?P<repeat> [*+?] )
    | (?P<character>
          \[ \^?+ (?: \] (?:\\.|[^][\\])*+ | (?:\\.|[^]\\])++ ) \]
        | \\[pPxuU]\{[^}]{0,64}\} | \\x\w\w | \\u\w{4} | \\U\w{8} | \\[pPc]\w
        | \\[dDsSwWafnrtv0] | \\[^\w<>] | \{(?![\s0-9,]) | [^[\\{(^$|] )
    | (?P<other> \\[bB]\{[a-z-]+\} | \\. | [\^$|] )
    | (?P<invalid> .+ )
    """,
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    """A piece of a pattern. Its `kind` is the name of the group in `_TOKEN` that matched."""

    kind: str
    text: str


def tokenize(source: str) -> list[Token]:
    return [Token(str(match.lastgroup), match[0]) for match in _TOKEN.finditer(source)]


def bounds(repeat: str) -> tuple[int, int | None]:
    """Return the least and the most of `*`, `+`, `?`, `{2}`, `{2,5}` or `{2,}`."""
    in_braces = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}.get(repeat, repeat)
    numbers = in_braces[1:-1].split(",")
    least = numbers[0].strip()
    most = numbers[-1].strip()
    return int(least or 0), int(most) if most else None


class Unsupported(Exception):
    """A pattern has something that the tree can't express."""


@dataclass(eq=False)
class Node:
    """A part of a pattern."""

    parts: "list[Node]"

    def __post_init__(self) -> None:
        # How many characters it takes, or None if that varies.
        self.width: int | None = self._width([part.width for part in self.parts])
        self.uses_captures: bool = isinstance(self, Capture | Backreference) or any(
            part.uses_captures for part in self.parts
        )

    def _width(self, widths: list[int | None]) -> int | None:
        return None

    def size(self, of_character: Callable[[str], int], of_other: int = 1) -> int:
        """Return the sum of a measure over all its parts, with counts written out."""
        if isinstance(self, Character):
            return of_character(self.source)
        size = sum(part.size(of_character, of_other) for part in self.parts)
        if isinstance(self, Repeat):
            size *= self.most or self.least or 1
        return size + of_other


@dataclass(eq=False)
class Character(Node):
    """One character, of those that the pattern `source` is found in."""

    source: str

    def _width(self, widths: list[int | None]) -> int:
        return 1


class Sequence(Node):
    """Its parts, one after another."""

    def _width(self, widths: list[int | None]) -> int | None:
        return None if None in widths else sum(filter(None, widths))


class Choice(Node):
    """Any one of its parts."""

    def _width(self, widths: list[int | None]) -> int | None:
        return widths[0] if len(set(widths)) == 1 else None


@dataclass(eq=False)
class Repeat(Node):
    """Its one part, from `least` to `most` times. None is no limit."""

    least: int
    most: int | None

    def _width(self, widths: list[int | None]) -> int | None:
        return widths[0] * self.least if widths[0] and self.least == self.most else None


@dataclass(eq=False)
class Lookaround(Node):
    """A lookahead or a lookbehind for its one part."""

    is_ahead: bool
    is_negative: bool

    def _width(self, widths: list[int | None]) -> int:
        return 0


@dataclass(eq=False)
class Edge(Node):
    """The start of the text, or its end."""

    is_start: bool

    def _width(self, widths: list[int | None]) -> int:
        return 0


@dataclass(eq=False)
class Capture(Node):
    """A group that a backreference names."""

    number: int


@dataclass(eq=False)
class Backreference(Node):
    """The text that the group with this number has captured."""

    number: int
    ignores_case: bool


def _look(opening: str, inner: Node) -> Node:
    if "<" in opening and inner.uses_captures:
        raise Unsupported("a backreference, or its group, in a lookbehind")
    return Lookaround([inner], is_ahead="<" not in opening, is_negative="!" in opening)


def _between(behind: str, ahead: str) -> Node:
    """Return a position, given the lookarounds for a word's character behind it and ahead."""
    # In a text of one character, `\b` is found exactly if that is a word's.
    word = Character([], r"\b")
    return Sequence([_look(behind, word), _look(ahead, word)])


_ANCHORS: dict[str, Node] = {
    **dict.fromkeys(["^", r"\A"], Edge([], is_start=True)),
    **dict.fromkeys(["$", r"\z"], Edge([], is_start=False)),
    r"\<": _between("(?<!", "(?="),
    r"\>": _between("(?<=", "(?!"),
    r"\b": Choice([_between("(?<!", "(?="), _between("(?<=", "(?!")]),
    r"\B": Choice([_between("(?<=", "(?="), _between("(?<!", "(?!")]),
}
_MULTILINE_ANCHORS = _ANCHORS | {
    "^": _look("(?<!", Character([], r"[^\n]")),
    "$": _look("(?!", Character([], r"[^\n]")),
}


class Parser:
    """Makes the tree of a pattern whose syntax is valid, and so is not deeply nested."""

    def __init__(self, tokens: list[Token]) -> None:
        # The sources of its characters.
        self.characters: set[str] = set()
        # Whether the library's linear engine can match it.
        self.is_regular = True
        self._rest = [Token("end", ")"), *reversed(tokens)]
        self._referred = {_name(text) for kind, text in tokens if kind == "backreference"}
        self._groups = 0
        # The groups that a backreference may name from here, by number and by name.
        self._captures: dict[str, int] = {}
        self._lookarounds = {_ANCHORS[r"\b"], _ANCHORS[r"\B"]}
        self.tree = self._choice("")

    def split_at_last_lookaround(self) -> tuple[list[Node], list[Node]]:
        """Return the outermost parts before the last lookaround or `\\b`, and the rest."""
        parts = self.tree.parts if isinstance(self.tree, Sequence) else [self.tree]
        last = max((n for n, part in enumerate(parts) if part in self._lookarounds), default=0)
        return parts[:last], parts[last:]

    def _choice(self, flags: str) -> Node:
        """Read to the end of a group."""
        branches: list[list[Node]] = [[]]
        while (token := self._rest.pop()).kind != "end":
            if token.text == "|":
                branches.append([])
            elif token.kind == "flags":
                flags = _changed(flags, token.text)
            else:
                branches[-1].append(self._repeated(self._atom(token, flags)))
        options = [parts[0] if len(parts) == 1 else Sequence(parts) for parts in branches]
        return options[0] if len(options) == 1 else Choice(options)

    def _atom(self, token: Token, flags: str) -> Node:
        kind, text = token
        self.is_regular &= kind not in ("lookaround", "backreference")
        if kind == "character":
            source = r"\{" if text == "{" else text
            if text == "." and "s" in flags:
                # The library's `.` takes no notice of the flag.
                source, self.is_regular = r"[\s\S]", False
            if "i" in flags:
                source = f"(?i){source}"
            self.characters.add(source)
            return Character([], source)
        if kind == "group":
            return self._group(text, flags)
        if kind == "lookaround":
            # What it captures depends on the order of trying, so nothing outside may name that.
            outside = dict(self._captures)
            lookaround = _look(text, self._choice(flags))
            self._captures = outside
            self._lookarounds.add(lookaround)
            return lookaround
        if kind == "backreference" and _name(text) in self._captures:
            return Backreference([], self._captures[_name(text)], "i" in flags)
        if text in _ANCHORS:
            return (_MULTILINE_ANCHORS if "m" in flags else _ANCHORS)[text]
        raise Unsupported(f"{text!r} where it stands")

    def _group(self, opening: str, flags: str) -> Node:
        if opening.endswith(":"):
            return self._choice(_changed(flags, opening))
        self._groups += 1
        number = self._groups
        inner = self._choice(flags)
        names = self._referred & {str(number), _name(opening)}
        self._captures.update(dict.fromkeys(names, number))
        # The library spends on any group, so each is a node that counts towards the size.
        return Capture([inner], number) if names else Sequence([inner])

    def _repeated(self, atom: Node) -> Node:
        if self._rest[-1].kind not in ("count", "repeat"):
            return atom
        least, most = bounds(self._rest.pop().text)
        repeat = Repeat([atom], least, most)
        if self._rest[-1].text == "?":
            # Being lazy changes which match is found, and not whether there is one.
            self._rest.pop()
        elif self._rest[-1].text == "+":
            self._rest.pop()
            if not isinstance(atom, Character):
                raise Unsupported("a possessive repeat of a group")
            self.is_regular = False
            exhausted = Sequence([repeat, _look("(?!", atom)])
            return exhausted if most is None else Choice([exhausted, Repeat([atom], most, most)])
        return repeat


def _name(token: str) -> str:
    """Return the name or the number in a backreference, or in a group's opening."""
    return re.sub(r"^(\\k<|\\|\(\?P?[<=])|[>)]$", "", token)


def _changed(flags: str, token: str) -> str:
    """Return the flags that hold after `(?i)` or `(?s-i:`."""
    added, _, removed = token.partition("-")
    return "".join(flag for flag in "ims" if flag in flags + added and flag not in removed)
