"""JSON, with non-ASCII text left unescaped."""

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

# Escaped backslashes and whole pairs match first, so that the group catches only lone halves.
_SURROGATE = re.compile(
    rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE
)


def plain(value: Any) -> Any:
    """A copy with nothing left undecoded in it."""
    return decode(encode(value))


def digest(data: bytes) -> str:
    """Stored data is named by this, so it can change only with the format's version."""
    # Without its own instructions, SHA-256 would take a fifth of a large request's time.
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def decode_answer(body: bytes) -> JSON:
    try:
        return decode_object(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise malformed_answer("it is not a JSON object") from None


def replace_lone_surrogates(body: bytes) -> bytes:
    """Put U+FFFD for each escaped half of a surrogate pair, as left by cutting an emoji in two."""
    return _SURROGATE.sub(lambda match: rb"\ufffd" if match[1] else match[0], body)


def without(source: JSON, *fields: str) -> JSON:
    return {field: value for field, value in source.items() if field not in fields}
