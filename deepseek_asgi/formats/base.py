"""Chat and Responses say the same things in different words.

A `Dialect` knows one set of words, so that repairs, state and the relay are written once for both.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple

from deepseek_asgi.formats.codec import JSON, plain
from deepseek_asgi.formats.reply import Answer
from deepseek_asgi.formats.shapes import Shape


class Format:
    """A route that generates text."""

    name: ClassVar[str]
    path: ClassVar[str]
    shape: ClassVar[type[Shape]]
    answer_type: ClassVar[type[Answer]]
    token_cap_field: ClassVar[str]

    def with_defaults(self, request: JSON, defaults: JSON) -> JSON:
        """Fill in an alias's defaults, which are written in chat's words."""
        unset = {field: value for field, value in defaults.items() if request.get(field) is None}
        return request | unset


class AssistantTurn(NamedTuple):
    """One answer of the model's in a history."""

    start: int
    call_ids: Sequence[str]
    reasoning: str | None


class RememberedReasoning(NamedTuple):
    """The reasoning that led to a call."""

    text: str
    # The id of the turn's first call, which tells calls that were made together.
    turn: str


class Dialect(Format, ABC):
    """A format with a history, tools and thinking."""

    history_field: ClassVar[str]
    result_id_field: ClassVar[str]
    result_field: ClassVar[str]
    part_fields: ClassVar[tuple[str, ...]]
    text_part_type: ClassVar[str]
    # Whether each call is an item of its own, with an id that no other in the history may have.
    calls_are_items: ClassVar[bool]
    # The least that DeepSeek takes as reasoning.
    blank_reasoning: ClassVar[str]

    def history(self, request: JSON) -> list[JSON]:
        history: str | list[JSON] | None = request.get(self.history_field)
        return [{"role": "user", "content": history}] if isinstance(history, str) else history or []

    @abstractmethod
    def call_ids(self, item: JSON) -> Sequence[str]: ...

    @abstractmethod
    def with_call_ids(self, item: JSON, ids: Sequence[str]) -> JSON: ...

    @abstractmethod
    def flat_calls(self, history: list[JSON]) -> list[JSON]:
        """Each call, with its name and arguments beside a `type` of `function` or `custom`."""

    @abstractmethod
    def edit_calls(self, item: JSON, edit: Callable[[JSON], JSON]) -> JSON:
        """Pass each call in the item through `edit`, in that flat form."""

    @abstractmethod
    def result_id(self, item: JSON) -> str | None:
        """The id of the call that the item answers, or None if it is not a result."""

    @abstractmethod
    def result(self, call_id: str, text: str) -> JSON: ...

    @abstractmethod
    def turns(self, history: list[JSON]) -> Iterator[AssistantTurn]: ...

    @abstractmethod
    def with_reasoning(self, history: list[JSON], texts: dict[int, str]) -> list[JSON]:
        """Give the turns that start at these positions this reasoning."""

    @abstractmethod
    def flat_tool(self, tool: JSON) -> JSON:
        """A tool or a tool choice, with its definition beside its `type`."""

    @abstractmethod
    def wire_tool(self, flat: JSON) -> JSON: ...

    @abstractmethod
    def output_format(self, request: JSON) -> JSON:
        """The format asked for, flat. Empty if none is."""

    @abstractmethod
    def thinking(self, request: JSON) -> bool | None:
        """Whether the request asks for thinking, or None if it doesn't say."""

    @abstractmethod
    def without_thinking(self, request: JSON) -> JSON: ...

    def is_well_paired(self, history: list[JSON]) -> bool:
        """Whether each call has an id of its own, and one result straight after its turn."""
        used, waiting = {""}, set[str]()
        is_calling = False
        for item in history:
            if ids := self.call_ids(item):
                count = len(used)
                used.update(ids)
                if len(used) < count + len(ids) or (waiting and not is_calling):
                    return False
                waiting.update(ids)
                is_calling = self.calls_are_items
            elif (answered := self.result_id(item)) in waiting:
                waiting.remove(answered)
                is_calling = False
            elif waiting or answered is not None:
                return False
        return not waiting

    def part_lists(self, history: list[JSON]) -> list[tuple[int, str]]:
        """Where a history has lists of content parts: the item's position, and the field."""
        return [
            (position, field)
            for position, item in enumerate(history)
            for field in self.part_fields
            if type(item.get(field)) is list
            and (field == "content" or self.result_id(item) is not None)
        ]

    def text_part(self, text: str) -> JSON:
        return {"type": self.text_part_type, "text": text}


def text_of(content: str | list[JSON] | None, separator: str = "\n") -> str:
    if isinstance(content, list):
        return separator.join(part["text"] for part in content if part.get("text") is not None)
    return content if isinstance(content, str) else plain(content) or ""
