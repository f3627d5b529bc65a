"""The base classes of formats."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from deepseek_asgi.formats import sse
from deepseek_asgi.formats.blocks import Block
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.formats.shapes import Shape

_MEDIA_FIELDS = frozenset({"image_url", "file", "file_id"})


class ToolCall(NamedTuple):
    """A call that the model made. `arguments` is JSON text, or a custom tool's input."""

    id: str
    name: str
    arguments: str


class Output(NamedTuple):
    """What one choice's items say, whatever their format. A refusal counts as text."""

    text: str
    reasoning: str
    tool_calls: list[ToolCall]


class Format:
    """One API for generating text, such as chat completions."""

    name: ClassVar[str]
    path: ClassVar[str]
    request_shape: ClassVar[type[Shape]]
    reply_shape: ClassVar[type[Shape]]
    batch_shape: ClassVar[type[Shape]]
    reply_builder: ClassVar[type[ReplyBuilder]]
    token_cap_field: ClassVar[str]
    # Encodes events as server-sent events.
    frame = staticmethod(sse.frame)
    # What follows the last event of a stream that ended well.
    end_of_stream: ClassVar[bytes] = sse.DONE_EVENT
    # The field of a request that holds the history. Only a `Dialect` has one.
    history_field: ClassVar[str] = ""

    def with_defaults(self, request: JSON, defaults: JSON) -> JSON:
        """Fill in an alias's defaults, which are written as chat parameters."""
        unset = {field: value for field, value in defaults.items() if request.get(field) is None}
        return request | unset

    def read_output(self, items: list[JSON]) -> Output:
        """Read the items that a choice adds to a history."""
        return Output("".join(item["content"] for item in items), "", [])


class AssistantTurn(NamedTuple):
    """One of the model's answers in a history. In Responses it can span several items."""

    # The position of its first item.
    start: int
    call_ids: Sequence[str]
    reasoning: str | None


class RememberedReasoning(NamedTuple):
    """The reasoning that led to a tool call."""

    text: str
    # Calls that were made in one turn have the same value here.
    first_call_id: str


class Context(NamedTuple):
    """Text that the host has added to a history, ahead of the client's item at `position`."""

    position: int
    text: str


class OpenCalls(NamedTuple):
    """The tool calls that have no result yet, at some point of a history."""

    ids: frozenset[str] = frozenset()
    # Whether more calls may join their turn.
    is_turn_open: bool = False


class Dialect(Format, ABC):
    """A format with a history, tools and thinking.

    Chat and Responses hold the same things under different names. These methods hide the
    difference, so that repairs and stored conversations are written once for both.
    """

    result_id_field: ClassVar[str]
    result_field: ClassVar[str]
    part_fields: ClassVar[tuple[str, ...]]
    text_part_type: ClassVar[str]
    # The types that text may have outside a tool's result.
    own_text_types: ClassVar[tuple[str, ...]]
    # Whether each call is an item of its own, with an id that no other in the history may have.
    calls_are_items: ClassVar[bool]
    # The least that DeepSeek takes as reasoning.
    blank_reasoning: ClassVar[str]

    def history(self, request: JSON) -> list[JSON]:
        """Return the request's messages or input items."""
        history: str | list[JSON] | None = request.get(self.history_field)
        if isinstance(history, str):
            return [{"role": "user", "content": history}]
        return history or []

    @abstractmethod
    def is_by_model(self, item: JSON) -> bool:
        """Return whether the item is part of one of the model's answers."""

    @abstractmethod
    def call_ids(self, item: JSON) -> Sequence[str]:
        """Return the ids of the tool calls that the item makes."""

    @abstractmethod
    def with_call_ids(self, item: JSON, ids: Sequence[str]) -> JSON:
        """Return a copy of the item whose calls have these ids."""

    @abstractmethod
    def flat_calls(self, history: list[JSON]) -> list[JSON]:
        """Return each call, with its name and arguments beside a `type`: function or custom."""

    @abstractmethod
    def edit_calls(self, item: JSON, edit: Callable[[JSON], JSON]) -> JSON:
        """Pass each call in the item through `edit`, in that flat form."""

    @abstractmethod
    def result_id(self, item: JSON) -> str | None:
        """Return the id of the call that the item answers, or None if it is not a tool result."""

    @abstractmethod
    def result(self, call_id: str, text: str) -> JSON:
        """Make a tool result."""

    @abstractmethod
    def turns(self, history: list[JSON]) -> list[AssistantTurn]:
        """Find the model's answers in a history."""

    @abstractmethod
    def with_reasoning(self, history: list[JSON], texts: dict[int, str]) -> list[JSON]:
        """Return a history in which the turns that start at these positions have this reasoning."""

    @abstractmethod
    def flat_tool(self, tool: JSON) -> JSON:
        """Return a tool or a tool choice with its definition beside its `type`."""

    @abstractmethod
    def wire_tool(self, flat: JSON) -> JSON:
        """Undo `flat_tool`."""

    @abstractmethod
    def output_format(self, request: JSON) -> JSON:
        """Return the output format that the request asks for, flat. It is empty if none is."""

    @abstractmethod
    def thinking(self, request: JSON) -> bool | None:
        """Return whether the request asks for thinking, or None if it doesn't say."""

    @abstractmethod
    def without_thinking(self, request: JSON) -> JSON:
        """Return a copy of the request with thinking turned off."""

    @abstractmethod
    def final_text(self, reply: JSON) -> str | None:
        """Return a whole reply's text, unless the model was cut off or called a tool."""

    @abstractmethod
    def with_final_text(self, reply: JSON, text: str) -> JSON:
        """Return a copy of a whole reply with another final text."""

    def is_well_paired(self, blocks: Sequence[Block]) -> bool:
        """Return whether each call has an id of its own, and one result straight after its turn."""
        ids = [""]
        open_calls = OpenCalls()
        for block in blocks:
            paired = block.summary(self._pair_calls, open_calls)
            if paired is None:
                return False
            new_ids, open_calls = paired
            ids += new_ids
        return not open_calls.ids and len(set(ids)) == len(ids)

    def _pair_calls(
        self, items: list[JSON], before: OpenCalls
    ) -> tuple[list[str], OpenCalls] | None:
        """Return the ids of the items' calls, and what is open after them. None is for a fault."""
        new_ids: list[str] = []
        unanswered = set(before.ids)
        is_turn_open = before.is_turn_open
        for item in items:
            ids = self.call_ids(item)
            if ids:
                if unanswered and not is_turn_open:
                    return None
                new_ids += ids
                unanswered.update(ids)
                is_turn_open = self.calls_are_items
                continue
            answered = self.result_id(item)
            if answered in unanswered:
                unanswered.remove(answered)
                is_turn_open = False
            elif unanswered or answered is not None:
                return None
        return new_ids, OpenCalls(frozenset(unanswered), is_turn_open)

    def part_lists(self, history: list[JSON]) -> list[tuple[int, str]]:
        """Find a history's lists of content parts, as the item's position and the field."""
        return [
            (position, field)
            for position, item in enumerate(history)
            for field in self.part_fields
            if type(item.get(field)) is list
            and (field == "content" or self.result_id(item) is not None)
        ]

    def has_odd_parts(self, history: list[JSON]) -> bool:
        """Return whether any content part is other than plain text, as this format writes that."""
        for position, field in self.part_lists(history):
            item = history[position]
            types = self.own_text_types if self.result_id(item) is None else (self.text_part_type,)
            for part in item[field]:
                is_text = part["type"] in types and part.get("text") is not None
                if not (is_text and _MEDIA_FIELDS.isdisjoint(part)):
                    return True
        return False

    def text_part(self, text: str) -> JSON:
        """Make a content part that holds text."""
        return {"type": self.text_part_type, "text": text}
