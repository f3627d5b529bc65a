"""A request on its way through the rules."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, cast

import msgspec
from msgspec import Struct

from deepseek_asgi.formats.base import AssistantTurn, Dialect, Format, RememberedReasoning
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.tool_view import ToolView
from deepseek_asgi.repairs.schemas import Checker

_CONTENT_TRAITS = {list: "parts", type(None): "no-content"}


class Policy(Struct, frozen=True):
    """What the owner has chosen."""

    # From a name or a pattern to the fields of a request: `model`, and defaults for the rest.
    aliases: Mapping[str, JSON] = {}
    disabled: frozenset[str] = frozenset()
    max_choices: int = 8
    allow_file_ids: bool = False
    allow_server_tools: bool = False


class Draft(Struct, frozen=True, dict=True):
    """Never changed in place, down to the last message: the client's own request is stored."""

    format: Format
    body: JSON
    policy: Policy = Policy()
    schema_checker: Checker = msgspec.field(default_factory=Checker)
    # The reasoning that we remember, by call id.
    remembered: Mapping[str, RememberedReasoning] = {}
    # How many items at the history's start came from the store, not from this request.
    recalled: int = 0
    changes: tuple[str, ...] = ()

    # What the rules ask of the rest of the way.
    beta: bool = False
    # One upstream call is made for each, with these fields laid over the body.
    parts: tuple[JSON, ...] = ({},)
    tool_view: ToolView = ToolView()
    answer_schema: JSON | None = None

    @property
    def dialect(self) -> Dialect:
        return cast(Dialect, self.format)

    # Views of the body, worked out once for all the rules that find nothing to do.

    @cached_property
    def history(self) -> list[JSON]:
        return self.dialect.history(self.body)

    @cached_property
    def tools(self) -> list[JSON]:
        return [self.dialect.flat_tool(tool) for tool in self.body.get("tools") or ()]

    @cached_property
    def calls(self) -> list[JSON]:
        return self.dialect.flat_calls(self.history)

    @cached_property
    def part_lists(self) -> list[tuple[int, str]]:
        return self.dialect.part_lists(self.history) if "parts" in self.traits else []

    @cached_property
    def is_well_paired(self) -> bool:
        return self.dialect.is_well_paired(self.history)

    @cached_property
    def turns(self) -> list[AssistantTurn]:
        return list(self.dialect.turns(self.history))

    @property
    def thinks(self) -> bool:
        return self.dialect.thinking(self.body) is not False

    @cached_property
    def traits(self) -> set[str]:
        """What the request has, so that a rule that needs something else costs nothing.

        These are its fields that aren't null, its items' fields as `.field`, their roles as
        `role:name`, and whether any item has `parts` or `no-content`.
        """
        traits = {field for field, value in self.body.items() if value is not None}
        if isinstance(self.format, Dialect):
            items = self.history
            traits.update(map(".".__add__, set[str]().union(*items)))
            for role, content in {(item.get("role"), type(item.get("content"))) for item in items}:
                traits.update((f"role:{role}", _CONTENT_TRAITS.get(content, "")))
            if ".output" in traits:
                traits.add("parts")
        return traits

    def replace(self, **fields: Any) -> "Draft":
        draft = msgspec.structs.replace(self, **fields)
        if "body" not in fields:
            # The cached views still hold.
            vars(draft).update(vars(self))
        return draft

    def report_if(self, is_so: object) -> "Draft":
        """For a rule that only reports: any new draft gets the rule's name into `changes`."""
        return self.replace() if is_so else self

    def edit(self, **fields: Any) -> "Draft":
        """Set fields of the body. None removes one."""
        removed = [field for field, value in fields.items() if value is None]
        return self.replace(body=without(self.body | fields, *removed))

    def with_history(self, history: list[JSON]) -> "Draft":
        # Lists compare by identity first, so untouched items cost next to nothing.
        if history == self.history:
            return self
        return self.edit(**{self.dialect.history_field: history})

    def edit_items(self, edit: Callable[[JSON], JSON]) -> "Draft":
        return self.with_history([edit(item) for item in self.history])

    def edit_calls(self, edit: Callable[[JSON], JSON]) -> "Draft":
        """Pass each earlier call through `edit`, flat and typed `function` or `custom`."""
        if all(edit(call) is call for call in self.calls):
            return self
        return self.edit_items(lambda item: self.dialect.edit_calls(item, edit))

    def edit_parts(self, edit: Callable[[JSON, JSON], JSON]) -> "Draft":
        """Pass each content part, and the item that holds it, through `edit`."""
        places = ((self.history[position], field) for position, field in self.part_lists)
        if all(edit(part, item) is part for item, field in places for part in item[field]):
            return self
        history = list(self.history)
        for position, field in self.part_lists:
            item = history[position]
            history[position] = {**item, field: [edit(part, item) for part in item[field]]}
        return self.with_history(history)

    def with_tools(self, tools: list[JSON]) -> "Draft":
        if tools == self.tools:
            return self
        return self.edit(tools=[self.dialect.wire_tool(tool) for tool in tools] or None)
