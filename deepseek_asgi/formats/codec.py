"""JSON encoding and decoding. Non-ASCII text is left unescaped."""

import hashlib
import math
import re
from typing import Any, Final, TypeAlias

import msgspec

from deepseek_asgi.errors import malformed_answer
from deepseek_asgi.formats.steps import Steps, finish

JSON: TypeAlias = dict[str, Any]


def _finite_float(text: str) -> float:
    """Read a float. msgspec's own way takes 20 times as long over some, such as `1e308`."""
    number = float(text)
    if math.isinf(number):
        raise ValueError("Number out of range")
    return number


encode = msgspec.json.encode
encode_lines = msgspec.json.Encoder().encode_lines
decode = msgspec.json.Decoder(float_hook=_finite_float).decode
decode_object = msgspec.json.Decoder(JSON, float_hook=_finite_float).decode
DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
NOT_JSON: Final = object()

# Any escape. A whole surrogate pair matches first, so that the group catches only lone halves.
_ESCAPE = re.compile(
    rb"\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2})|.)", re.IGNORECASE
)
_ESCAPES_IN_A_STEP = 20_000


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


def replace_lone_surrogates(body: bytes) -> Steps[bytes]:
    """Put U+FFFD for each escaped half of a surrogate pair, as left by cutting an emoji in two."""
    if rb"\ud" not in body and rb"\uD" not in body:
        return body
    mended = bytearray(body)
    for count, escape in enumerate(_ESCAPE.finditer(body)):
        if escape[1]:
            mended[escape.start() : escape.end()] = rb"\ufffd"
        if count % _ESCAPES_IN_A_STEP == 0:
            yield
    return bytes(mended)


def parse(text: str) -> Any:
    """Return the value of a JSON text, or `NOT_JSON`."""
    try:
        return decode(finish(replace_lone_surrogates(text.encode())))
    except DECODE_ERRORS:
        return NOT_JSON


def without(source: JSON, *fields: str) -> JSON:
    """Return a copy of an object, less these fields."""
    return {field: value for field, value in source.items() if field not in fields}


def without_nulls(source: JSON) -> JSON:
    """Return a copy of an object, less the fields that are null."""
    return {field: value for field, value in source.items() if value is not None}
