"""The fields of a tool call in a chat answer, as servers variously write them."""

import secrets

from deepseek_asgi.errors import malformed_answer
from deepseek_asgi.formats.codec import JSON, encode


def call_id(call: JSON) -> str:
    """Return a call's id. One is made if it has none, since the client must answer by id."""
    return call.get("id") or f"call_{secrets.token_hex(12)}"


def call_name(first_piece: JSON) -> str:
    """Return the name of a streamed call's function, which only its first piece has."""
    name: str | None = first_piece.get("function", {}).get("name")
    if name is None:
        raise malformed_answer("a tool call begins without its name")
    return name


def begins_another_call(piece: JSON, earlier_id: str | None) -> bool:
    """Return whether a piece begins a call of its own. Some servers give every call the index 0."""
    has_name = bool(piece.get("function", {}).get("name"))
    return has_name and piece.get("id") not in (None, "", earlier_id)


def arguments_text(arguments: object) -> str:
    """Return a call's arguments as a string, even if they came as an object or as null."""
    if isinstance(arguments, str):
        return arguments
    return encode(arguments or {}).decode()
