"""`Outline`: a request as its fields, its tools and its messages, each with its place."""

from functools import cached_property
from typing import Any, NamedTuple

from deepseek_asgi.cli.inspector import exact_json
from deepseek_asgi.cli.inspector.messages import (
    HISTORY_FIELDS,
    SYSTEM_FIELDS,
    Message,
    read_message,
    tool_name,
)
from deepseek_asgi.cli.inspector.stages import LIST_FIELDS, Piece, Stage
from deepseek_asgi.formats.codec import JSON


class Value:
    """A message, a tool or a field's value. It is decoded, with exact numbers, at first use."""

    def __init__(self, encoded: bytes) -> None:
        self.encoded = encoded

    @classmethod
    def of(cls, data: Any) -> "Value":
        """Make a value of what `exact_json` has read."""
        value = cls(b"")
        value.data = data
        return value

    @cached_property
    def data(self) -> Any:
        return exact_json.DECODER.decode(self.encoded.decode())

    @cached_property
    def message(self) -> Message:
        return read_message(self.data)

    def equals(self, other: "Value") -> bool:
        """Return whether both have the same members, texts and spellings of numbers."""
        if self.encoded and self.encoded == other.encoded:
            return True
        return bool(self.data == other.data)


class Entry(NamedTuple):
    """A value, and where it is in a request, such as `messages[3]`."""

    place: str
    value: Value

    @property
    def is_tool(self) -> bool:
        return self.place.startswith("tools[")

    @property
    def title(self) -> str:
        """A tool's name, or a message's role."""
        if self.is_tool:
            return tool_name(self.value.data)
        return "system" if self.place in SYSTEM_FIELDS else self.value.message.role


class Outline(NamedTuple):
    """A request's three sections. A system prompt in a field of its own is the first message."""

    fields: list[Entry]
    tools: list[Entry]
    messages: list[Entry]


def outline_of_request(request: JSON) -> Outline:
    """Return the outline of what `exact_json` has read."""
    body: dict[str, Value | list[Value]] = {}
    for field, data in request.items():
        if field in LIST_FIELDS and data and isinstance(data, list):
            body[field] = [Value.of(each) for each in data]
        else:
            body[field] = Value.of(data)
    return _outline(body)


def outline_of_stage(stage: Stage, values: dict[int, Value]) -> Outline:
    """Return a stage's outline. Through `values`, stages that share a piece share its value."""

    def value_of(piece: Piece) -> Value:
        if piece.number not in values:
            values[piece.number] = Value(piece.encoded)
        return values[piece.number]

    body: dict[str, Value | list[Value]] = {}
    for field, packed in stage.body.items():
        body[field] = value_of(packed) if isinstance(packed, Piece) else [*map(value_of, packed)]
    return _outline(body)


def _outline(body: dict[str, Value | list[Value]]) -> Outline:
    outline = Outline([], [], [])
    for field, value in body.items():
        if isinstance(value, list):
            section = outline.tools if field == "tools" else outline.messages
            section += [Entry(f"{field}[{index}]", each) for index, each in enumerate(value)]
        elif field in SYSTEM_FIELDS and value.data:
            outline.messages.insert(0, Entry(field, value))
        elif field in HISTORY_FIELDS and value.data:
            outline.messages.append(Entry(field, value))
        else:
            outline.fields.append(Entry(exact_json.visible(field), value))
    return outline
