"""`Draft`, the value that repair rules take and return."""

from collections.abc import Callable, Container, Mapping
from itertools import chain
from typing import Any, NamedTuple, cast

import msgspec
from msgspec import Struct

# Unlike functools' own on Python 3.11, it takes no lock that all drafts would share.
from propcache.api import cached_property

from deepseek_asgi.formats.base import AssistantTurn, Context, Dialect, Format, RememberedReasoning
from deepseek_asgi.formats.blocks import Block, covering
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.history_encoder import HistoryEncoder
from deepseek_asgi.formats.prefixes import SentHistory
from deepseek_asgi.formats.sizes import Size, measure, measure_all
from deepseek_asgi.formats.tool_view import ToolView
from deepseek_asgi.repairs.profiles import DEEPSEEK, Profile
from deepseek_asgi.repairs.schemas import SchemaChecker
from deepseek_asgi.repairs.trail import Step, Trail

# The fields of items that rules ask about. A client's items may have any number of others.
ITEM_FIELDS = frozenset(
    {
        "audio",
        "call_id",
        "encrypted_content",
        "function_call",
        "name",
        "output",
        "parts",
        "prefix",
        "reasoning",
        "refusal",
        "summary",
        "tool_calls",
        "tools",
        "type",
    }
)
_CONTENT_TRAITS = {list: "parts", type(None): "no-content"}
# The cached views that depend on the history alone, and so outlast an edit of other fields.
_VIEWS_OF_HISTORY = frozenset(
    {
        "history",
        "blocks",
        "item_traits",
        "item_types",
        "calls",
        "part_lists",
        "turns",
        "is_well_paired",
    }
)


class Policy(Struct, frozen=True):
    """The settings that bear on repairs."""

    # From a name or a pattern to the fields of a request: `model`, and defaults for the rest.
    aliases: Mapping[str, JSON] = {}
    disabled: frozenset[str] = frozenset()
    max_choices: int = 8
    allow_files: bool = False
    allow_file_ids: bool = False
    allow_server_tools: bool = False
    checks_safety: bool = False
    isolates_callers: bool = False


class PartPlace(NamedTuple):
    """A content part, and where it is: `history[position][field][number]`."""

    part: JSON
    position: int
    field: str
    number: int


class Draft(Struct, frozen=True, dict=True):
    """A request under repair.

    It is immutable, down to the last message, since the client's own history is what gets stored.
    Each method that edits returns a new draft, or the same one if there is nothing to change.
    """

    format: Format
    body: JSON
    # The names of the changes made so far.
    changes: tuple[str, ...] = ()
    encoder: HistoryEncoder = msgspec.field(default_factory=HistoryEncoder)
    # The client's own history in blocks, if it is large.
    sent: SentHistory = SentHistory()
    # While inspecting: where the run's steps are noted, and the last that led to this draft.
    trail: Trail | None = None
    step: Step | None = None

    # What the host has added. `additions.py` puts it into the body that goes upstream.
    hidden_instructions: str = ""
    contexts: tuple[Context, ...] = ()

    # What the rules go by.
    policy: Policy = Policy()
    # The name of the client's own format, if the request was translated from that at the edge.
    translated_from: str | None = None
    profile: Profile = DEEPSEEK
    schema_checker: SchemaChecker = msgspec.field(default_factory=SchemaChecker)
    # The reasoning that the store holds for the history's tool calls, by call id.
    remembered: Mapping[str, RememberedReasoning] = {}
    # Counts further copies of that reasoning against the run's memory bound, and may raise.
    reserve: Callable[[int], None] = lambda size: None
    # The positions of the client's tools, in the order in which the caller first sent them. It is
    # empty if they are in that order already.
    tool_order: tuple[int, ...] = ()
    # How many items at the history's start came from the store, not from this request.
    recalled_count: int = 0
    # Whether they are those of a conversation of the Conversations API.
    is_in_conversation: bool = False
    # How many items at its start stand for a compacted history. No client can send these anew.
    compacted_count: int = 0
    # The number that its conversation keeps for this turn, in case the client leaves.
    place_in_conversation: int | None = None
    # The model that will answer, if the body has a name for it that the profile doesn't know.
    underlying_model: str | None = None
    # The position of the upstream that has the files which the request names. It is set only once
    # they are known to be the caller's.
    files_upstream: int | None = None
    # The ids of those files that stand for inline documents.
    copy_ids: frozenset[str] = frozenset()

    # What the rules ask of the pipeline.
    beta: bool = False
    # Whether the oldest turns may be left out if the context overflows.
    may_truncate: bool = False
    # One upstream request is made for each of these, with its fields laid over the body.
    fan_out: tuple[JSON, ...] = ({},)
    tool_view: ToolView = ToolView()
    # The flat functions that the model may call although `tools` doesn't declare them.
    loaded_tools: tuple[JSON, ...] = ()
    # The JSON Schema that the answer must be validated against, since the upstream won't.
    answer_schema: JSON | None = None

    @property
    def dialect(self) -> Dialect:
        """The format, for code that runs only on requests with a history."""
        return cast(Dialect, self.format)

    @property
    def model(self) -> str:
        """The model that will answer."""
        return self.underlying_model or cast(str, self.body["model"])

    # Views of the body. They are cached, since most rules only look and find nothing to do.

    @cached_property
    def thinks(self) -> bool:
        """Whether thinking is on, as it is by default."""
        return self.dialect.thinking(self.body) is not False

    @cached_property
    def history(self) -> list[JSON]:
        return self.dialect.history(self.body)

    @cached_property
    def blocks(self) -> list[Block]:
        """The history in pieces: the client's blocks while it still has them, and then the rest."""
        return covering(self.history, self.sent.blocks)

    @property
    def sent_blocks(self) -> list[Block]:
        """Those of the pieces that are the client's own blocks."""
        return self.blocks[:-1] if self.sent.blocks else []

    @cached_property
    def tools(self) -> list[JSON]:
        return [self.dialect.flat_tool(tool) for tool in self.body.get("tools") or ()]

    @cached_property
    def calls(self) -> list[JSON]:
        flat_calls = self.dialect.flat_calls
        return [call for block in self.blocks for call in block.summary(flat_calls)]

    @cached_property
    def item_types(self) -> set[str]:
        """The types of a Responses request's input items."""
        return set().union(*[block.summary(_item_types) for block in self.blocks])

    @cached_property
    def part_lists(self) -> list[tuple[int, str]]:
        if "parts" not in self.item_traits:
            return []
        return [
            (block.start + position, field)
            for block in self.blocks
            for position, field in block.summary(self.dialect.part_lists)
        ]

    @cached_property
    def is_well_paired(self) -> bool:
        return self.dialect.is_well_paired(self.blocks)

    @cached_property
    def turns(self) -> list[AssistantTurn]:
        return self.dialect.turns(self.history)

    @cached_property
    def last_user_position(self) -> int:
        positions = (at for at, item in enumerate(self.history) if item.get("role") == "user")
        return max(positions, default=-1)

    @cached_property
    def last_answer_position(self) -> int:
        """Where the model's last turn starts. A prefix that it is yet to continue is none."""
        has_prefix = bool(self.history and self.history[-1].get("prefix"))
        answers = self.turns[:-1] if has_prefix else self.turns
        return answers[-1].start if answers else -1

    @cached_property
    def traits(self) -> set[str]:
        """What the request has, so that a rule that needs something else can be skipped.

        These are its fields that aren't null, its `ITEM_FIELDS` as `.field`, its roles as
        `role:name`, and whether any item has `no-content`, `parts`, or `odd-parts`, which are
        any but the format's own plain text.
        """
        traits = {field for field, value in self.body.items() if value is not None}
        return traits | self.item_traits

    @cached_property
    def item_traits(self) -> set[str]:
        if not self.format.history_field:
            return set()
        return set().union(*[block.summary(_item_traits, self.format) for block in self.blocks])

    def size(self) -> Size:
        """Return the size of the body."""
        if not self.sent.blocks:
            return measure(self.body)
        sizes = [block.summary(measure_all) for block in self.blocks]
        sizes.append(measure({**self.body, self.format.history_field: []}))
        return Size(sum(size.values for size in sizes), sum(size.memory for size in sizes))

    def any_item(self, test: Callable[[JSON, Dialect], bool]) -> bool:
        """Return whether any item passes a test, which must be a function of a module."""
        return any(block.summary(_any_item, test, self.format) for block in self.blocks)

    def parts_of_type(self, types: Container[str] | None) -> list[PartPlace]:
        """Return the history's content parts of these types, or with None all of them."""
        return [
            PartPlace(part, position, field, number)
            for position, field in self.part_lists
            for number, part in enumerate(self.history[position][field])
            if types is None or part["type"] in types
        ]

    def replace(self, **fields: Any) -> "Draft":
        """Return a new draft with these fields of its own."""
        draft = msgspec.structs.replace(self, **fields)
        views = vars(self)
        field = self.format.history_field
        if "body" not in fields:
            vars(draft).update(views)
        elif draft.format is self.format and draft.body.get(field) is self.body.get(field):
            vars(draft).update({name: views[name] for name in _VIEWS_OF_HISTORY & views.keys()})
        return draft

    def with_changes(self, *names: str) -> "Draft":
        """Add names to `changes`. The first is taken for the cause of the latest edits."""
        draft = self.replace(changes=(*self.changes, *names))
        return draft.caused_by(names[0]) if self.trail and names else draft

    def caused_by(self, cause: str, since: "Draft | None" = None) -> "Draft":
        """While inspecting, note the cause of the edits since the last step, or since a draft."""
        if self.trail is None:
            return self
        step = Step(cause, self.body, (since or self).step, self.fan_out)
        return self.replace(step=self.trail.add(step))

    def report_if(self, condition: object) -> "Draft":
        """Return a new, equal draft if the condition holds, so that the rule is reported."""
        return self.replace() if condition else self

    def edit(self, **fields: Any) -> "Draft":
        """Set fields of the body. None removes one."""
        removed = [field for field, value in fields.items() if value is None]
        body = self.body | fields
        return self.replace(body=without(body, *removed) if removed else body)

    def with_history(self, history: list[JSON]) -> "Draft":
        """Set the messages or input items."""
        # Lists compare by identity first, so untouched items cost next to nothing.
        if history == self.history:
            return self
        return self.edit(**{self.dialect.history_field: history})

    def following(self, items: list[JSON], contexts: tuple[Context, ...]) -> "Draft":
        """Put a history from the store ahead of the request's own."""
        extended = self.with_history(items + self.history)
        return extended.replace(recalled_count=len(items), contexts=contexts)

    def with_tools(self, tools: list[JSON]) -> "Draft":
        """Set the tools, which are given flat."""
        if tools == self.tools:
            return self
        return self.edit(tools=[self.dialect.wire_tool(tool) for tool in tools] or None)

    def edit_items(self, edit: Callable[[JSON], JSON]) -> "Draft":
        """Pass each item of the history through `edit`."""
        return self.with_history([edit(item) for item in self.history])

    def edit_calls(self, edit: Callable[[JSON], JSON]) -> "Draft":
        """Pass each earlier tool call through `edit`, flat and typed `function` or `custom`."""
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


def _item_traits(items: list[JSON], dialect: Dialect) -> set[str]:
    fields = ITEM_FIELDS.intersection(chain.from_iterable(items))
    traits = {f".{field}" for field in fields}
    for role, content_type in {(item.get("role"), type(item.get("content"))) for item in items}:
        traits.add(f"role:{role}")
        traits.add(_CONTENT_TRAITS.get(content_type, ""))
    if "output" in fields:
        traits.add("parts")
    if "parts" in traits and dialect.has_odd_parts(items):
        traits.add("odd-parts")
    return traits


def _item_types(items: list[JSON]) -> set[str]:
    return {item.get("type") or "message" for item in items}


def _any_item(items: list[JSON], test: Callable[[JSON, Dialect], bool], dialect: Dialect) -> bool:
    return any(test(item, dialect) for item in items)
