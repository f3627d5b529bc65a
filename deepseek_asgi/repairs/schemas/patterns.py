"""Regular expressions: whether one is valid, what it costs, and whether a text matches it.

The library can't be interrupted, so it gets only what is known to be light. A pattern's **weight**
bounds the work of compiling it. Its **positions** are its parts, with counts written out, and bound
the work for each byte that is matched. `Search` matches the rest, and asks the library only about
single characters.
"""

import re
from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate

from deepseek_asgi.repairs.schemas.limits import MAX_MATCH_STEPS, TooCostly
from deepseek_asgi.repairs.schemas.pattern_search import CharacterSet, GaveUp, Search
from deepseek_asgi.repairs.schemas.pattern_syntax import Parser, bounds, tokenize

_LIGHT_WEIGHT = 1_000
# The size is a backstop, above what a light pattern or one character compiles to.
_SIZE_LIMIT = 2 * 1024 * 1024
_DFA_SIZE_LIMIT = 256 * 1024
# What it takes to compile anything at all.
_COMPILING_WEIGHT = 60
# What a trial's pattern compiles to, besides the character that is measured.
_EMPTY_BYTES = 176

# Other escapes match too, so that an escaped backslash is passed over.
_PROPERTY = re.compile(r"(\\[pP](?:\{[^}]{0,64}\}|\w)|\\[wW])|\\.")
_BEYOND_ASCII = re.compile(r"^\.|^\[\^|\\[DSWsxuU]|[^\x00-\x7f]")
_WIDE_RANGE = re.compile(r"\\[pPDSW]|-\\[xuU]|-[^\x00-\x7f]")
_ESCAPE = re.compile(r"\\.")
_UNICODE_CLASSES = {
    r"\w": r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}",
    r"\d": r"\p{Nd}",
    r"\s": r"\p{White_Space}",
    r"\D": r"\P{Nd}",
    r"\S": r"\P{White_Space}",
}
_IGNORES_CASE = re.compile(r"\(\?[a-zA-Z]{0,9}i")
_ESCAPE_WITH_DIGITS = re.compile(r"\\(?:[0-9]+|.)", re.DOTALL)
_CLASS_OR_ESCAPE = re.compile(r"\[(?:\\.|[^]\\])*+\]?|\\(?:[0-9]+|.)", re.DOTALL)
# JavaScript's escapes that DeepSeek lacks. Outside a class, `\b` is a word's boundary.
_CODES = {r"\0": r"\u0000"}
_CODES_IN_A_CLASS = _CODES | {r"\b": r"\u0008"}
_NESTING = {"group": 1, "lookaround": 1, "end": -1}


def parsing_weight(source: str) -> int:
    """Return the part of a pattern's weight that is known without reading it."""
    return 70 + 6 * len(source) + source.count("\\") * (20 + len(source) // 50)


def respelled(source: str) -> str:
    """Return a pattern with `\\0` and `[\\b]` as character codes, which DeepSeek takes."""
    if "\\0" not in source and "\\b" not in source:
        return source

    def respell(token: re.Match[str]) -> str:
        codes = _CODES_IN_A_CLASS if token[0].startswith("[") else _CODES
        return _ESCAPE_WITH_DIGITS.sub(lambda escape: codes.get(escape[0], escape[0]), token[0])

    return _CLASS_OR_ESCAPE.sub(respell, source)


def compiles(source: str, size_limit: int | None = None) -> bool:
    """Return whether the library takes a pattern. Its weight must have been checked."""
    import jsonschema_rs

    options = None if size_limit is None else jsonschema_rs.RegexOptions(size_limit=size_limit)
    try:
        jsonschema_rs.validator_for({"pattern": source}, pattern_options=options, offline=True)
    except jsonschema_rs.ValidationError:
        return False
    return True


def compiled_bytes(character: str) -> int:
    """Return what each repetition of a character compiles to. It takes 15 trials to find out."""
    # DeepSeek's `.` leaves out less than the library's, and so is smaller.
    source = character.removeprefix("(?i)")
    source = r"[^\n]" if source == "." else source

    def fits(eighths: int) -> bool:
        return compiles(f"{source}+x", size_limit=8 * eighths + _EMPTY_BYTES)

    return 8 * bisect_left(range(2**15 - 1), True, key=fits)


def character_weight(source: str) -> int:
    """Return the weight of one position, which goes by how many byte sequences it stands for."""
    if source.isalnum():
        return 1
    character = source.removeprefix("(?i)")
    properties = character.count("\\p") + character.count("\\P")
    if character.startswith("["):
        # These two can't be written out within a class.
        properties += character.count("\\W") + character.count("\\D")
    unicode = 400 + 50 * properties if properties else 0
    return 1 + len(character) // 8 + 10 * len(_BEYOND_ASCII.findall(character)) + unicode


def _folding_weight(source: str) -> int:
    """Return the work of going through the members of its classes, for their other cases."""
    if not _IGNORES_CASE.search(source):
        return 0
    classes = (text for _, text in tokenize(source) if text.startswith(("[", "\\p", "\\P")))
    return 10_000 * sum(len(_WIDE_RANGE.findall(text)) for text in classes)


class Pattern:
    """A regular expression. Making one only splits it up, and the rest is done when needed."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._tokens = tokenize(source)
        self._character_sets: dict[str, CharacterSet] = {}
        # If not, even its syntax can't be judged. That is rare, and not JavaScript's.
        self.is_readable = all(kind != "unsupported" for kind, _ in self._tokens)

    def is_well_formed(self) -> bool:
        """Return whether it is free of the mistakes that its skeleton would hide."""
        counts = [bounds(text) for kind, text in self._tokens if kind == "count"]
        depths = [0, *accumulate(_NESTING.get(kind, 0) for kind, _ in self._tokens)]
        return (
            min(depths) == depths[-1] == 0
            and all(kind != "invalid" for kind, _ in self._tokens)
            and all(most is None or least <= most for least, most in counts)
        )

    def skeleton(self) -> list[str]:
        """Return light patterns that are all valid exactly if this one's syntax is.

        Counts and Unicode properties are what is slow to compile. So each count becomes one, and
        each property stands alone. An anchor spares the engine its preparations for a search.
        """
        pieces = (
            re.sub("[0-9]+", "1", text) if kind == "count" else text for kind, text in self._tokens
        )
        text = "".join(pieces)
        properties = [match[1] for match in _PROPERTY.finditer(text) if match[1]]
        text = _PROPERTY.sub(lambda match: r"\d" if match[1] else match[0], text)
        return [f"^(?:{text})", *properties]

    def as_deepseek_reads_it(self) -> "Pattern":
        """Return the pattern as DeepSeek compiles it.

        In one with a lookaround or a backreference, `\\w`, `\\d` and `\\s` are Unicode's classes.
        """
        if all(kind not in ("lookaround", "backreference") for kind, _ in self._tokens):
            return self
        return Pattern("".join(_in_unicode(text) for _, text in self._tokens))

    def weight_without_counts(self) -> int:
        """Return the weight if each count were 1, as in a skeleton. It needs no valid syntax."""
        weights = (
            50 if kind == "lookaround" else character_weight(text) for kind, text in self._tokens
        )
        return sum(weights) + _folding_weight(self.source)

    # What follows needs valid syntax, and can raise `Unsupported`.

    @cached_property
    def parsed(self) -> Parser:
        return Parser(self._tokens)

    @cached_property
    def weight(self) -> int:
        return self.parsed.tree.size(character_weight) + _folding_weight(self.source)

    def matching_weight(self) -> int:
        """Return the weight of what is compiled to match an ordinary text."""
        if self._is_light:
            return self.weight
        return sum(
            _COMPILING_WEIGHT + character_weight(each) + _folding_weight(each)
            for each in self.parsed.characters
        )

    def matches(self, text: str) -> bool:
        """Return whether the pattern is found in the text. Raise if that takes too long."""
        size = len(text) if text.isascii() else len(text.encode())
        if self._is_light and self._positions * (size + 32) <= MAX_MATCH_STEPS:
            return self._library_test(text)
        try:
            return Search(text, self._character_set).finds(self.parsed.tree)
        except GaveUp:
            # Giving up is no verdict: under `not`, it would let a wrong answer pass.
            raise TooCostly(
                f"Matching {len(text):,} characters with the pattern {self.source[:100]!r} takes "
                f"more than {MAX_MATCH_STEPS:,} steps. Simplify it."
            ) from None

    @cached_property
    def _is_light(self) -> bool:
        return self.parsed.is_regular and self.weight <= _LIGHT_WEIGHT

    @cached_property
    def _positions(self) -> int:
        return self.parsed.tree.size(lambda _: 1)

    @cached_property
    def _library_test(self) -> Callable[[str], bool]:
        return _compile(self.source)

    def _character_set(self, source: str) -> CharacterSet:
        if source not in self._character_sets:
            self._character_sets[source] = CharacterSet(_compile(f"^{source}"))
        return self._character_sets[source]


def _in_unicode(token: str) -> str:
    if token.lower() in _UNICODE_CLASSES:
        negation = "^" if token.isupper() else ""
        return f"[{negation}{_UNICODE_CLASSES[token.lower()]}]"
    return _ESCAPE.sub(lambda match: _UNICODE_CLASSES.get(match[0], match[0]), token)


def _compile(source: str) -> Callable[[str], bool]:
    import jsonschema_rs

    schema = {"pattern": source}
    options = jsonschema_rs.RegexOptions(size_limit=_SIZE_LIMIT, dfa_size_limit=_DFA_SIZE_LIMIT)
    try:
        return jsonschema_rs.validator_for(schema, pattern_options=options, offline=True).is_valid
    except jsonschema_rs.ValidationError:
        raise TooCostly(f"The pattern {source[:100]!r} can't be compiled.") from None
