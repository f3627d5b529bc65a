"""The keywords that look at a value itself, and hold no subschema.

A mismatch is worded as `jsonschema_rs` words it. The words go to the model, and so into recordings.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.repairs.schemas.patterns import Pattern

if TYPE_CHECKING:
    from jsonschema_rs import Validator

# The library checks these. Not `enum`, `const` or `uniqueItems`: on numbers, they take it seconds.
_SIMPLE = frozenset(
    {"type", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
    | {"required", "dependentRequired", "contentEncoding", "contentMediaType"}
)
# The library's error holds a copy of the value, which is slow to make.
_MAX_DESCRIBED_BYTES = 50_000


@dataclass(slots=True)
class Mismatch:
    """Why a value doesn't fit. Most are thrown away, so the wording is put off."""

    describe: Callable[[], str]
    # The key or index of the member at fault, and the path within that member.
    path: tuple[str | int, Any] | None = None

    @classmethod
    def of(cls, template: str, *values: Any) -> "Mismatch":
        """Make one whose words are the template, with the values put in as JSON."""
        return cls(lambda: template.format(*map(_show, values)))

    def within(self, step: str | int) -> "Mismatch":
        """Return the mismatch of the value that has this one's under a key or an index."""
        return Mismatch(self.describe, (step, self.path))

    def __str__(self) -> str:
        steps = []
        path = self.path
        while path:
            step, path = path
            steps.append(str(step))
        return f"at /{'/'.join(steps)}, {self.describe()}"


Assertion: TypeAlias = Callable[[Any], Mismatch | None]


class Assertions:
    """Makes the assertions of one schema's subschemas, which share what is compiled."""

    def __init__(self, draft: str) -> None:
        self._draft = draft
        self._simple: dict[bytes, Assertion] = {}
        self.pattern = cache(Pattern)

    def of(self, schema: JSON) -> Iterator[Assertion]:
        """Yield a function for each kind of assertion that a subschema makes."""
        simple = {keyword: value for keyword, value in schema.items() if keyword in _SIMPLE}
        if simple:
            text = encode(simple)
            if text not in self._simple:
                from jsonschema_rs import validator_for

                whole = {"$schema": self._draft, **simple}
                validator = validator_for(whole, offline=True)
                self._simple[text] = partial(_simple, simple, validator)
            yield self._simple[text]
        if "const" in schema:
            yield partial(_const, schema["const"], equality_key(schema["const"]))
        if "enum" in schema:
            yield partial(_enum, schema["enum"], set(map(equality_key, schema["enum"])))
        if "pattern" in schema:
            yield partial(_pattern, self.pattern(schema["pattern"]))


def equality_key(value: Any) -> str | bytes:
    """Return a key that values share exactly if they are equal as JSON, as 1 and 1.0 are."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return encode(_whole(value))
    if isinstance(value, dict | list):
        return _encode_sorted(_decode_whole(encode(value)))
    return encode(value)


def _whole(number: str | float) -> float:
    number = float(number)
    return int(number) if number.is_integer() and abs(number) < 1e30 else number


_decode_whole = msgspec.json.Decoder(float_hook=_whole).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def _show(value: Any) -> str:
    return _encode_sorted(value).decode()


def _simple(keywords: JSON, validator: "Validator", value: Any) -> Mismatch | None:
    def describe() -> str:
        from jsonschema_rs import ValidationError

        if len(encode(value)) > _MAX_DESCRIBED_BYTES:
            return f"it does not fit {_show(keywords)}"
        try:
            validator.validate(value)
        except ValidationError as error:
            return error.message
        raise AssertionError("the value was found not to be valid")

    return None if validator.is_valid(value) else Mismatch(describe)


def _const(expected: Any, key: str | bytes, value: Any) -> Mismatch | None:
    return None if equality_key(value) == key else Mismatch.of("{} was expected", expected)


def _enum(options: list[Any], keys: set[str | bytes], value: Any) -> Mismatch | None:
    if equality_key(value) in keys:
        return None
    if len(options) > 3:
        others = len(options) - 2
        return Mismatch.of(
            "{} is not one of {}, {} or {} other candidates", value, *options[:2], others
        )
    listing = ("nothing", "{}", "{} or {}", "{}, {} or {}")[len(options)]
    return Mismatch.of("{} is not one of " + listing, value, *options)


def _pattern(pattern: Pattern, value: Any) -> Mismatch | None:
    if not isinstance(value, str) or pattern.matches(value):
        return None
    return Mismatch(lambda: f'{_show(value)} does not match "{pattern.source}"')
