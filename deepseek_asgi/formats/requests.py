"""A client's body, decoded and checked.

Most of a large request is tool results, which we only pass on. Their text stays undecoded, as
`msgspec.Raw`, which `encode` copies as it is and `plain` opens.
"""

import codecs
from typing import Any

import msgspec
from msgspec import Raw

from deepseek_asgi.errors import GatewayError, bad_request
from deepseek_asgi.formats import shapes
from deepseek_asgi.formats.codec import JSON, decode_object, plain

LARGE_BYTES = 32 << 10
_QUOTE = ord('"')
_RESULT_FIELDS = {b'"tool"': "content", b'"function_call_output"': "output"}

# One pass opens the request and its lists, and stops short of the fields of the items in those.
_Scalar = str | int | float | bool | None
_Item = dict[str, Raw] | list[Any] | _Scalar
_decode_outline = msgspec.json.Decoder(dict[str, list[_Item] | JSON | _Scalar]).decode

_Result = tuple[JSON, str, Raw]


def read_request(body: bytes, shape: type[shapes.Shape]) -> JSON:
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        request, results = (decode_object(body), []) if len(body) < LARGE_BYTES else _open(body)
    except RecursionError:
        raise nested_too_deeply() from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        message = f"The request body must be a JSON object in UTF-8: {error}."
        raise bad_request(message, None, "invalid_json") from None
    shapes.check(request, shape)
    for item, field, text in results:
        item[field] = text
    return request


def _open(body: bytes) -> tuple[JSON, list[_Result]]:
    """The request with empty tool results, and what belongs in each."""
    if not body.isascii():
        # Skipping a string checks its escapes, but not its UTF-8.
        body.decode()
    outline: JSON = _decode_outline(body)
    texts = []
    for name, items in outline.items():
        for position, item in enumerate(items if type(items) is list else ()):
            if type(item) is not dict:
                continue
            field = _RESULT_FIELDS.get(bytes(item.get("role") or item.get("type") or b""), "")
            if field and len(text := item.get(field, "")) > 2 and memoryview(text)[0] == _QUOTE:
                # A copy, or it would keep the whole body in memory.
                texts.append((name, position, field, text.copy()))
                item[field] = ""
    request = plain(outline)
    return request, [(request[name][at], field, text) for name, at, field, text in texts]


def nested_too_deeply() -> GatewayError:
    return bad_request("The request body is nested too deeply.", None, "invalid_json")
