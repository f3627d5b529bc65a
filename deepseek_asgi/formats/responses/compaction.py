"""The `compaction` item: what ours holds, and how that is written into `encrypted_content`.

Clients store these items, so every later release must open them.
"""

import base64
import secrets

from deepseek_asgi.errors import GatewayError, bad_request
from deepseek_asgi.formats.codec import JSON, decode, encode
from deepseek_asgi.formats.limits import check_body
from deepseek_asgi.formats.responses.shapes import Item
from deepseek_asgi.formats.shapes import Shape, check_request, decode_request
from deepseek_asgi.formats.steps import Steps

ITEM_TYPE = "compaction"
TRIGGER_TYPE = "compaction_trigger"
UNREADABLE = "invalid_encrypted_content"
# The prefixes of `encrypted_content`. After the first comes JSON in URL-safe base64, and after the
# second a Fernet token of that JSON.
PLAIN = "dsa1.plain."
SEALED = "dsa1.sealed."


class Contents(Shape):
    """What an item holds."""

    summary: str
    # Whether the client may drop all that came before. If so, the item also has the system
    # messages, and the messages that had no answer yet or else the task of a tool loop.
    replaces_all: bool = False
    instructions: list[Item] = []  # noqa: RUF012
    task: list[Item] = []  # noqa: RUF012
    question: list[Item] = []  # noqa: RUF012


def new_item() -> JSON:
    """Make an item that is still empty."""
    return {"type": ITEM_TYPE, "id": "cmp_" + secrets.token_hex(24), "encrypted_content": ""}


def is_ours(item: JSON, *forms: str) -> bool:
    """Return whether an item is a compaction that a gateway has made, in one of these forms."""
    content = item.get("encrypted_content")
    if item.get("type") != ITEM_TYPE or not isinstance(content, str):
        return False
    return content.startswith(forms or (PLAIN, SEALED))


def pack_plain(contents: JSON) -> str:
    """Return the `encrypted_content` of an item that anyone can read."""
    return PLAIN + base64.urlsafe_b64encode(encode(contents)).decode()


def unpack_plain(item: JSON) -> bytes:
    """Return the JSON in such an item."""
    try:
        return base64.urlsafe_b64decode(item["encrypted_content"].removeprefix(PLAIN))
    except ValueError:
        raise unreadable() from None


def read_contents(data: bytes) -> Steps[JSON]:
    """Decode and check the JSON in an item, which a client may have written."""
    yield from check_body(data)
    try:
        contents = decode_request(data)
        check_request(contents, Contents)
    except GatewayError:
        raise unreadable() from None
    return contents


def readable_summary(item: JSON) -> str:
    """Return the summary in an output item, if it is a compaction that is not encrypted."""
    if not is_ours(item, PLAIN):
        return ""
    return str(decode(unpack_plain(item))["summary"])


def unreadable(cause: str = "It has been changed or cut.") -> GatewayError:
    """Make the error for an item of ours that doesn't open."""
    message = f"A compaction item can't be opened. {cause}"
    return bad_request(message, "input", UNREADABLE)
