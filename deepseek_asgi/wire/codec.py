"""JSON, with non-ASCII text left unescaped."""

import codecs
import re
from typing import Any, TypeAlias

import msgspec

from deepseek_asgi.errors import GatewayError, bad_request, malformed_answer

JSON: TypeAlias = dict[str, Any]

encode = msgspec.json.encode
encode_lines = msgspec.json.Encoder().encode_lines
decode = msgspec.json.Decoder().decode
_decode_object = msgspec.json.Decoder(JSON).decode

# Escaped backslashes and whole pairs match first, so that the group catches only lone halves.
_SURROGATE = re.compile(
    rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE
)


def decode_request(body: bytes) -> JSON:
    try:
        return _decode_object(body.removeprefix(codecs.BOM_UTF8))
    except RecursionError:
        raise nested_too_deeply() from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        message = f"The request body must be a JSON object in UTF-8: {error}."
        raise bad_request(message, None, "invalid_json") from None


def decode_answer(body: bytes) -> JSON:
    try:
        return _decode_object(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise malformed_answer("it is not a JSON object") from None


def replace_lone_surrogates(body: bytes) -> bytes:
    """Put U+FFFD for each escaped half of a surrogate pair, as left by cutting an emoji in two."""
    return _SURROGATE.sub(lambda match: rb"\ufffd" if match[1] else match[0], body)


def nested_too_deeply() -> GatewayError:
    return bad_request("The request body is nested too deeply.", None, "invalid_json")


def without(source: JSON, *fields: str) -> JSON:
    return {field: value for field, value in source.items() if field not in fields}
