"""Regular expressions. What one costs is worked out from its text, before the engine sees it.

A pattern's **positions** are its parts, with counts written out: `[ab]{3}c` has about four. They
bound the work for each byte that is matched. Its **weight** bounds the work of compiling it.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import jsonschema_rs
from jsonschema_rs import FancyRegexOptions, RegexOptions, ValidationErrorKind

from deepseek_asgi.repairs.schemas.limits import MAX_MATCH_STEPS, TooCostly

# A backstop, above what the heaviest pattern that is allowed compiles to.
_SIZE_LIMIT = 32 * 1024 * 1024
_CACHE_LIMIT = 256 * 1024
# The limit is fixed when a pattern is compiled, so there are only a few.
_BACKTRACK_LIMITS = (65_536, 16_384, 4_096, 512, 64, 8, 1)

_TOKEN = re.compile(
    r"""
      (?P<unsupported> \(\?[a-zA-Z-]{0,9}x | \(\?[\#(>] | \\g )
    | (?P<backreference> \\[1-9k] | \(\?P=\w+\) )
    | (?P<lookaround> \(\?<?[=!] )
    | (?P<flags> \(\?[a-zA-Z-]{1,9}\) )
    | (?P<group> \( (?: \?[a-zA-Z-]{0,9}: | \?P?<[\w$]+> | (?![?*]) ) )
    | (?P<end> \) )
    | (?P<count> \{ \s*+ (?=[0-9,]) [0-9]{0,9} \s*+ (?: , \s*+ [0-9]{0,9} \s*+ )? \} )
    | (?P<repeat> [*+?] )
    | (?P<character>
          \[ \^?+ (?: \] (?:\\.|[^][\\])*+ | (?:\\.|[^]\\])++ ) \]
        | \\[pPxuU]\{[^}]{0,64}\} | \\[pP]\w | \\[dDsSwWnrt] | \\[^\w<>]
        | \{(?![\s0-9,]) | [^[\\{(^$|] )
    | (?P<other> \\. | [\^$|] )
    | (?P<invalid> .+ )
    """,
    re.VERBOSE | re.DOTALL,
)
# Other escapes match too, so that an escaped backslash is passed over.
_PROPERTY = re.compile(r"(\\[pP](?:\{[^}]{0,64}\}|\w)|\\[wW])|\\.")
_ESCAPE = re.compile(r"\\.")
_ASCII_RANGES = {r"\w": "0-9A-Z_a-z", r"\d": "0-9"}
_BEYOND_ASCII = re.compile(r"^\.|^\[\^|\\[DSWsxuU]|[^\x00-\x7f]")
_WIDE_RANGE = re.compile(r"\\[pPDSW]|-\\[xuU]|-[^\x00-\x7f]")
_IGNORES_CASE = re.compile(r"\(\?[a-zA-Z]{0,9}i")


@dataclass(slots=True)
class _Size:
    positions: int = 1
    weight: int = 1
    has_lookaround: bool = False
    is_repeat: bool = False

    def add(self, other: "_Size", times: int = 1) -> None:
        self.positions += other.positions * times
        self.weight += other.weight * times
        self.has_lookaround |= other.has_lookaround


def parsing_weight(source: str) -> int:
    """Return the part of a pattern's weight that is known without reading it."""
    return 70 + 6 * len(source) + source.count("\\") * (20 + len(source) // 50)


def compiles(source: str, options: RegexOptions | None = None) -> bool:
    """Return whether the engine takes a pattern. Its weight must have been checked."""
    try:
        jsonschema_rs.validator_for({"pattern": source}, pattern_options=options, offline=True)
    except jsonschema_rs.ValidationError:
        return False
    return True


class Pattern:
    """A regular expression. Making one measures it, and it is compiled when first matched."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._tokens = [(match.lastgroup, match[0]) for match in _TOKEN.finditer(source)]
        kinds = {kind for kind, _ in self._tokens}
        self._backtracks = "lookaround" in kinds or "backreference" in kinds
        self.is_well_formed = "invalid" not in kinds
        # Whether its cost can be known. What rules that out is rare, and mostly not JavaScript's.
        self.is_supported = "unsupported" not in kinds
        self._repeats_lookaround = False
        # Whether one pass of the engine can cover all the text. It can't in `^((?!--).)*$`,
        # which is anchored and repeats only a lookaround: each repetition is a pass of its own.
        is_anchored = source.startswith("^(")
        self._scans = "backreference" in kinds or not (self._backtracks and is_anchored)
        self._size = self._measure()
        self._compiled: dict[int, jsonschema_rs.Validator] = {}

    @property
    def weight(self) -> int:
        return self._size.weight

    def outline(self) -> list[str]:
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

    def fits_default_size(self) -> bool:
        """Return whether it compiles to 10 MiB or less. That takes up to 0.1 seconds."""
        return compiles(self._for_engine(), RegexOptions())

    def is_one_counted_character(self) -> bool:
        """Return whether it is of the form `^.{1,500}$`."""
        return len(self._tokens) == 4 and self.lightened is not None

    @cached_property
    def lightened(self) -> "tuple[Pattern, range] | None":
        """For a form like `^a.{0,500}$`: the far lighter `^a.*$`, and the lengths that fit."""
        inner = self._tokens[1:-1]
        kinds = [kind for kind, _ in inner]
        characters = kinds.count("character")
        is_anchored = self._tokens[:1] + self._tokens[-1:] == [("other", "^"), ("other", "$")]
        if not (is_anchored and "count" in kinds[1:] and characters == len(kinds) - 1):
            return None
        least, most = _bounds(inner[kinds.index("count")][1])
        source = "".join("*" if kind == "count" else text for kind, text in self._tokens)
        stop = 2**62 if most is None else characters + most
        return Pattern(source), range(characters - 1 + least, stop)

    def matches(self, text: str) -> bool:
        """Return whether the pattern is found in the text. Raise if that may take too long."""
        if self.lightened:
            lighter, lengths = self.lightened
            return len(text) in lengths and lighter.matches(text)
        size = len(text) if text.isascii() else len(text.encode())
        # Each time that the engine backtracks or repeats a lookaround, it makes another pass.
        covered = size if self._scans else 0
        passes = MAX_MATCH_STEPS // (self._size.positions * (covered + 32))
        if self._repeats_lookaround:
            passes -= size
        for limit in _BACKTRACK_LIMITS:
            if limit <= passes:
                return self._search(text, limit if self._backtracks else 0)
        raise self._too_long(text)

    def _search(self, text: str, backtrack_limit: int) -> bool:
        if backtrack_limit not in self._compiled:
            options: jsonschema_rs.PatternOptionsType = RegexOptions(_SIZE_LIMIT, _CACHE_LIMIT)
            if backtrack_limit:
                options = FancyRegexOptions(backtrack_limit, _SIZE_LIMIT, _CACHE_LIMIT)
            try:
                self._compiled[backtrack_limit] = jsonschema_rs.validator_for(
                    {"pattern": self._for_engine()}, pattern_options=options, offline=True
                )
            except jsonschema_rs.ValidationError:
                raise TooCostly(f"The pattern {self.source[:100]!r} can't be compiled.") from None
        if not backtrack_limit:
            return self._compiled[0].is_valid(text)
        try:
            self._compiled[backtrack_limit].validate(text)
        except jsonschema_rs.ValidationError as error:
            # Giving up is no verdict: under `not`, it would let a wrong answer pass.
            if not isinstance(error.kind, ValidationErrorKind.Pattern):
                raise self._too_long(text) from None
            return False
        return True

    def _for_engine(self) -> str:
        """Return it with `\\w` and `\\d` written out.

        The library does so only if it reads the pattern as JavaScript's. Otherwise they stand for
        all of Unicode's letters and digits, and are hundreds of times heavier than was measured.
        """
        return "".join(_in_ascii(text) for _, text in self._tokens)

    def _too_long(self, text: str) -> TooCostly:
        return TooCostly(
            f"Matching {len(text):,} characters with the pattern {self.source[:100]!r} may take "
            f"more than {MAX_MATCH_STEPS:,} steps. Simplify it."
        )

    def _measure(self) -> _Size:
        """Return the size, and note what is found on the way."""
        ignores_case = _IGNORES_CASE.search(self.source) is not None
        # The groups that are open. The innermost doesn't hold the last piece yet.
        groups = [_Size()]
        last = _Size(0, 0)
        folding = 0
        # How many groups were open outside the lookaround that we are in.
        lookaround_depth = None
        for kind, text in self._tokens:
            if kind in ("count", "repeat"):
                # A possessive repeat, such as `a*+`, backtracks without that being counted.
                self.is_supported &= not (self._backtracks and last.is_repeat and text == "+")
                least, most = _bounds(text) if kind == "count" else (0, None)
                self.is_well_formed &= most is None or least <= most
                self._scans |= most is None and text != "?" and not last.has_lookaround
                self._repeats_lookaround |= last.has_lookaround and text != "?"
                repeated = _Size(is_repeat=True)
                # Capped, so that stacked counts don't make huge numbers.
                repeated.add(last, (most or least + 1) if last.positions < 2**40 else 1)
                last = repeated
                continue
            groups[-1].add(last)
            if kind == "end" and len(groups) > 1:
                last = groups.pop()
                if lookaround_depth == len(groups):
                    lookaround_depth = None
            elif kind == "lookaround":
                self.is_supported &= lookaround_depth is None
                lookaround_depth = len(groups)
                groups.append(_Size(weight=50, has_lookaround=True))
                last = _Size(0, 0)
            elif kind == "group":
                groups.append(_Size())
                last = _Size(0, 0)
            else:
                last = _Size(weight=_weight_of(text))
                # What follows an outermost `|` is not anchored.
                self._scans |= text == "|" and len(groups) == 1
                if ignores_case and text.startswith(("[", "\\p", "\\P")):
                    # The engine goes through a class's members one by one, for their other cases.
                    folding += 10_000 * len(_WIDE_RANGE.findall(text))
        self.is_well_formed &= len(groups) == 1
        groups[0].add(last)
        groups[0].weight += folding
        return groups[0]


def _in_ascii(token: str) -> str:
    if token.lower() in _ASCII_RANGES:
        negation = "^" if token.isupper() else ""
        return f"[{negation}{_ASCII_RANGES[token.lower()]}]"
    return _ESCAPE.sub(lambda match: _ASCII_RANGES.get(match[0], match[0]), token)


def _bounds(count: str) -> tuple[int, int | None]:
    """Return the least and the most of `{2}`, `{2,5}` or `{2,}`."""
    numbers = count[1:-1].split(",")
    return int(numbers[0].strip() or 0), int(numbers[-1]) if numbers[-1].strip() else None


def _weight_of(character: str) -> int:
    """Return the weight of one position, which goes by how many byte sequences it stands for."""
    if character.isalnum():
        return 1
    properties = character.count("\\p") + character.count("\\P")
    if character.startswith("["):
        # These two can't be written out within a class.
        properties += character.count("\\W") + character.count("\\D")
    unicode = 400 + 50 * properties if properties else 0
    return 1 + len(character) // 8 + 10 * len(_BEYOND_ASCII.findall(character)) + unicode
