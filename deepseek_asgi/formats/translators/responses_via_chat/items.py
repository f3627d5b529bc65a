"""The output items of a response that is being written, and the events that stream them."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from deepseek_asgi.formats.codec import JSON


class TextKind(NamedTuple):
    """A kind of text: where chat has it, and how Responses holds it."""

    chat_field: str
    id_prefix: str
    item_fields: JSON
    part_type: str
    # The field of the part, and of its `.done` event, that holds the text.
    text_field: str


_MESSAGE: JSON = {"type": "message", "role": "assistant"}

REASONING = TextKind(
    "reasoning_content", "rs", {"type": "reasoning", "summary": []}, "reasoning_text", "text"
)
TEXT = TextKind("content", "msg", _MESSAGE, "output_text", "text")
REFUSAL = TextKind("refusal", "msg", _MESSAGE, "refusal", "refusal")


class OutputItem(ABC):
    """An item that grows by pieces of text."""

    kind: TextKind | None = None

    def __init__(self, item_id: str, output_index: int) -> None:
        self._id = item_id
        self._output_index = output_index
        self._status = "in_progress"
        # Bytes, since a list of one-token strings would take ten times the memory.
        self._text = bytearray()

    @abstractmethod
    def as_json(self) -> JSON:
        """Return the item as it stands."""

    @abstractmethod
    def opening_events(self) -> list[JSON]:
        """Return the events that announce the item."""

    @abstractmethod
    def append(self, text: str) -> JSON:
        """Add a piece, and return its event."""

    @abstractmethod
    def _done_events(self) -> list[JSON]: ...

    def finish(self, status: str) -> list[JSON]:
        """End the item, and return the events that say so."""
        self._status = status
        return [*self._done_events(), self._item_event("done", self.as_json())]

    def _item_event(self, step: str, item: JSON) -> JSON:
        kind = f"response.output_item.{step}"
        return {"type": kind, "output_index": self._output_index, "item": item}

    def _event(self, kind: str, **fields: object) -> JSON:
        place = {"item_id": self._id, "output_index": self._output_index}
        return {"type": f"response.{kind}", **place, **fields}


class TextItem(OutputItem):
    """A message or a piece of reasoning, with one content part."""

    kind: TextKind

    def __init__(self, kind: TextKind, item_id: str, output_index: int) -> None:
        super().__init__(item_id, output_index)
        self.kind = kind

    def as_json(self) -> JSON:
        fields = {"id": self._id, "status": self._status, "content": [self._part()]}
        return {**self.kind.item_fields, **fields}

    def opening_events(self) -> list[JSON]:
        return [
            self._item_event("added", {**self.as_json(), "content": []}),
            self._event("content_part.added", content_index=0, part=self._part()),
        ]

    def append(self, text: str) -> JSON:
        self._text += text.encode()
        return self._event(f"{self.kind.part_type}.delta", content_index=0, delta=text)

    def _done_events(self) -> list[JSON]:
        text = {self.kind.text_field: self._text.decode()}
        return [
            self._event(f"{self.kind.part_type}.done", content_index=0, **text),
            self._event("content_part.done", content_index=0, part=self._part()),
        ]

    def _part(self) -> JSON:
        return {"type": self.kind.part_type, self.kind.text_field: self._text.decode()}


class CallItem(OutputItem):
    """A function call."""

    def __init__(self, call_id: str, name: str, item_id: str, output_index: int) -> None:
        super().__init__(item_id, output_index)
        self.call_id = call_id
        self._name = name

    def as_json(self) -> JSON:
        return {
            "type": "function_call",
            "id": self._id,
            "status": self._status,
            "call_id": self.call_id,
            "name": self._name,
            "arguments": self._text.decode(),
        }

    def opening_events(self) -> list[JSON]:
        return [self._item_event("added", self.as_json())]

    def append(self, text: str) -> JSON:
        self._text += text.encode()
        return self._event("function_call_arguments.delta", delta=text)

    def _done_events(self) -> list[JSON]:
        return [self._event("function_call_arguments.done", arguments=self._text.decode())]
