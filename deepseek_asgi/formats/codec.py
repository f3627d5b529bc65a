"""JSON encoding and decoding. Non-ASCII text is left unescaped."""

import hashlib
import re
from typing import Any, TypeAlias

import msgspec

from deepseek_asgi.errors import malformed_answer

JSON: TypeAlias = dict[str, Any]

encode = msgspec.json.encode
encode_lines = msgspec.json.Encoder().encode_lines
decode = msgspec.json.Decoder().decode
decode_object = msgspec.json.Decoder(JSON).decode
DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

# Escaped backslashes and whole pairs match first, so that the group catches only lone halves.
_SURROGATE = re.compile(
    rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE
)


def copy_json(value: Any) -> Any:
    """Return a deep copy of a JSON value."""
    return decode(encode(value))


def digest(data: bytes) -> str:
    """Return the hash that names stored data. It can change only with the stores' version."""
    # On a processor without SHA instructions, SHA-256 takes a fifth of a large request's time.
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def decode_answer(body: bytes) -> JSON:
    """Decode an upstream's reply or event."""
    try:
        return decode_object(body)
    except DECODE_ERRORS:
        raise malformed_answer("it is not a JSON object") from None


def replace_lone_surrogates(body: bytes) -> bytes:
    """Put U+FFFD for each escaped half of a surrogate pair, as left by cutting an emoji in two."""
    return _SURROGATE.sub(lambda match: rb"\ufffd" if match[1] else match[0], body)


def without(source: JSON, *fields: str) -> JSON:
    """Return a copy of an object, less these fields."""
    return {field: value for field, value in source.items() if field not in fields}


def without_nulls(source: JSON) -> JSON:
    """Return a copy of an object, less the fields that are null."""
    return {field: value for field, value in source.items() if value is not None}
