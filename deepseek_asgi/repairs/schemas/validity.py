"""Whether schemas are valid: by their draft's metaschema, their references and their patterns."""

import re
from abc import ABC, abstractmethod
from functools import cache
from typing import TYPE_CHECKING, Any

from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.repairs.schemas.document import (
    OLD_DRAFTS,
    ONE_SCHEMA,
    SCHEMA_LISTS,
    SCHEMA_MAPS,
    Document,
    draft_of,
)
from deepseek_asgi.repairs.schemas.limits import OUTPUT_BUDGET, TOOLS_BUDGET, Budget, TooCostly
from deepseek_asgi.repairs.schemas.pattern_syntax import Node, Unsupported
from deepseek_asgi.repairs.schemas.patterns import (
    Pattern,
    character_weight,
    compiled_bytes,
    compiles,
    parsing_weight,
    respelled,
)

if TYPE_CHECKING:
    from jsonschema_rs import Validator

# DeepSeek lets a pattern compile to 10 MiB. This leaves room for the error of our estimate.
_UPSTREAM_BYTES = 10_430_000
# The most that a unit of weight compiles to.
_BYTES_PER_WEIGHT = 256
_BYTES_PER_LETTER = 128
_URI = re.compile(r"[\w.~:/?#@!$&'()*+,;=%-]*", re.ASCII)
_METASCHEMA = re.compile(r"https?://json-schema\.org/")


class Validity(ABC):
    """Checks whether schemas are valid, on one budget. Subclasses judge references and patterns."""

    def __init__(self, units: int) -> None:
        self.budget = Budget(units)
        self._valid_patterns: dict[str, bool] = {}
        self._valid_skeletons: dict[str, bool] = {}

    def is_valid(self, schema: Any) -> bool:
        """Return whether a schema is valid. Raise if it is over a limit."""
        draft = draft_of(schema)
        if draft is None or not metaschema(draft).is_valid(schema):
            return False
        text = encode(schema)
        # Only patterns and references can be wrong in a way that the metaschema misses.
        if not (b'"pattern' in text or b'"$ref"' in text or b'Ref"' in text):
            return True
        document = Document(schema, self.budget)
        for subschema in document.reachable():
            is_unchecked = document.is_beyond_keywords(subschema)
            if is_unchecked and not metaschema(draft).is_valid(shallow(subschema)):
                return False
            if not self._has_valid_parts(document, subschema):
                return False
        # The old drafts' metaschemas check patterns, and so even those of unused definitions.
        return draft not in OLD_DRAFTS or all(
            self.is_valid_pattern(each["pattern"])
            for each in document.subschemas
            if isinstance(each.get("pattern"), str)
        )

    def is_valid_pattern(self, source: str) -> bool:
        """Return whether a regular expression is valid. Each is judged once."""
        if source not in self._valid_patterns:
            self._valid_patterns[source] = self._judge_pattern(source)
        return self._valid_patterns[source]

    def valid_spelling(self, source: str) -> str | None:
        """Return a pattern in a spelling that is valid, or None if it has none."""
        if self.is_valid_pattern(source):
            return source
        if not self._can_afford(source):
            return None
        other = respelled(source)
        return other if self.is_valid_pattern(other) else None

    def _can_afford(self, pattern: str) -> bool:
        return parsing_weight(pattern) <= self.budget.left // 4

    def _has_valid_parts(self, document: Document, schema: JSON) -> bool:
        for keyword in document.references:
            if keyword in schema and not self._is_valid_reference(document, schema, keyword):
                return False
        if "pattern" in schema and not self.is_valid_pattern(schema["pattern"]):
            return False
        return all(map(self.is_valid_pattern, schema.get("patternProperties", ())))

    @abstractmethod
    def _is_valid_reference(self, document: Document, schema: JSON, keyword: str) -> bool: ...

    @abstractmethod
    def _judge_pattern(self, source: str) -> bool: ...

    def _has_valid_syntax(self, pattern: Pattern) -> bool:
        if not pattern.is_well_formed():
            return False
        for skeleton in pattern.skeleton():
            if skeleton not in self._valid_skeletons:
                self.budget.spend(Pattern(skeleton).weight_without_counts())
                self._valid_skeletons[skeleton] = compiles(skeleton)
            if not self._valid_skeletons[skeleton]:
                return False
        return True


class ToolValidity(Validity):
    """For the schemas of a request's tools, which DeepSeek compiles and we don't apply."""

    def __init__(self) -> None:
        super().__init__(TOOLS_BUDGET)
        self._character_bytes: dict[str, int] = {}

    def _is_valid_reference(self, document: Document, schema: JSON, keyword: str) -> bool:
        reference = schema[keyword]
        if not isinstance(reference, str) or not _URI.fullmatch(reference):
            return False
        return document.target(schema, keyword) is not None or bool(_METASCHEMA.match(reference))

    def _judge_pattern(self, source: str) -> bool:
        if not self._can_afford(source):
            return _may_go_unchecked(source)
        self.budget.spend(parsing_weight(source))
        if respelled(source) != source:
            return False
        pattern = Pattern(source)
        if not pattern.is_readable:
            return _may_go_unchecked(source)
        if not self._has_valid_syntax(pattern):
            return False
        try:
            return self._fits_upstream(pattern.as_deepseek_reads_it())
        except Unsupported:
            return _may_go_unchecked(source)
        except TooCostly:
            # It may be too large. A tool is better off without a pattern than refused.
            return False

    def _fits_upstream(self, pattern: Pattern) -> bool:
        """Return whether DeepSeek can compile it. Compiling it here could take 0.1 seconds."""
        if pattern.weight * _BYTES_PER_WEIGHT <= _UPSTREAM_BYTES:
            return True
        # DeepSeek's engine backtracks up to the last lookaround, and writes out later counts.
        head, tail = pattern.parsed.split_at_last_lookaround()
        size = sum(map(self._backtracking_bytes, head)) + sum(map(self._bytes, tail))
        return size <= _UPSTREAM_BYTES

    def _backtracking_bytes(self, node: Node) -> int:
        if node.width is None:
            return sum(map(self._backtracking_bytes, node.parts))
        return self._bytes(node)

    def _bytes(self, node: Node) -> int:
        return node.size(self._bytes_of_character, of_other=64)

    def _bytes_of_character(self, source: str) -> int:
        if source.isalnum():
            return _BYTES_PER_LETTER
        if source not in self._character_bytes:
            units = 15 * (parsing_weight(source) + character_weight(source))
            # Enough is kept to repair the tools.
            if self.budget.left - units < TOOLS_BUDGET // 4:
                raise TooCostly("The pattern's size can't be measured.")
            self.budget.spend(units)
            self._character_bytes[source] = compiled_bytes(source)
        return self._character_bytes[source]


def _may_go_unchecked(source: str) -> bool:
    """Return whether a pattern that can't be judged shows no sign that DeepSeek would refuse it."""
    if "\\0" in source.replace("\\\\", ""):
        return False
    # A count repeats the whole pattern at most, so one with fewer digits than this is harmless.
    digits = len(str(_UPSTREAM_BYTES // (_BYTES_PER_LETTER * len(source) + 1)))
    return not re.search(rf"[{{,][0-9]{{{max(digits, 2)},}}+[,}}]", source)


class OutputValidity(Validity):
    """For an output schema, which answers are validated against. Too costly a one raises."""

    def __init__(self) -> None:
        super().__init__(OUTPUT_BUDGET)

    def _is_valid_reference(self, document: Document, schema: JSON, keyword: str) -> bool:
        if keyword != "$ref" and document.has_embedded_resources:
            raise TooCostly(f"{keyword} can't be checked where a subschema has its own $id.")
        return document.target(schema, keyword) is not None

    def _judge_pattern(self, source: str) -> bool:
        self.budget.spend(parsing_weight(source))
        pattern = Pattern(source)
        try:
            if not pattern.is_readable:
                raise Unsupported("a comment, atomic group, condition, subroutine or rare flag")
            if not self._has_valid_syntax(pattern):
                return False
            self.budget.spend(pattern.matching_weight())
        except Unsupported as error:
            raise TooCostly(f"The pattern {source[:100]!r} can't have {error}.") from None
        return True


def shallow(schema: JSON) -> JSON:
    """Return a schema with its subschemas emptied, so that each is checked only once."""
    emptied = dict(schema)
    for keyword, value in schema.items():
        if keyword in SCHEMA_MAPS and isinstance(value, dict):
            emptied[keyword] = {name: _emptied(each) for name, each in value.items()}
        elif keyword in SCHEMA_LISTS and isinstance(value, list):
            emptied[keyword] = [_emptied(each) for each in value]
        elif keyword in ONE_SCHEMA:
            emptied[keyword] = _emptied(value)
    return emptied


def _emptied(value: Any) -> Any:
    return {} if isinstance(value, dict) else value


@cache
def metaschema(draft: str) -> "Validator":
    """Return the validator of one of the five drafts' schemas."""
    from jsonschema_rs import validator_for

    # Not `jsonschema_rs.meta`, which fetches the URL in `$schema`.
    return validator_for(
        {"$schema": draft, "$ref": draft},
        offline=True,
        validate_formats=False,
        keywords={"uniqueItems": _UniqueItems},
    )


class _UniqueItems:
    """Stands in for the library's keyword, which is quadratic on large numbers."""

    def __init__(self, parent_schema: JSON, value: Any, schema_path: list[str | int]) -> None:
        pass

    def validate(self, instance: Any) -> None:
        if isinstance(instance, list) and len(set(map(encode, instance))) < len(instance):
            raise ValueError("has non-unique elements")
