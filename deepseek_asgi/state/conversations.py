"""The conversations of the Conversations API, each in a log.

A log's entry is what one turn or one call has added, so two turns can't interleave. It lists items,
and among them, as plain strings, the context that the host has added.
"""

import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

import anyio
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.base import Context
from deepseek_asgi.formats.codec import JSON, decode, digest, encode
from deepseek_asgi.formats.sizes import measure
from deepseek_asgi.state.event_log import with_room
from deepseek_asgi.state.logs import (
    ALL,
    FOREVER,
    Change,
    Log,
    LogId,
    Logs,
    Query,
    decode_head,
    read_one,
    remove,
    update,
    write_one,
)
from deepseek_asgi.state.store import NoSuchConversation, size_of

KIND = "conversation"
# How many bytes are decoded before other work gets a turn.
STEP_BYTES = 1 << 20

_USABLE_ID = re.compile(r"\w[\w.:=-]{0,255}")

Addition: TypeAlias = list[JSON | str]


class Head(Struct, frozen=True):
    """A conversation without its items."""

    created_at: int
    metadata: dict[str, str]
    # The number that the next entry gets.
    next_entry: int = 0
    # The bytes and the JSON values in all the entries.
    size: int = 0
    values: int = 0
    # The entry number that is reserved for the latest streamed turn, until that has been added.
    open_turn: int | None = None

    def as_resource(self, conversation_id: str) -> JSON:
        """Return the conversation as the API gives it."""
        return {
            "id": conversation_id,
            "object": "conversation",
            "created_at": self.created_at,
            "metadata": self.metadata,
        }


class Contents(NamedTuple):
    """A conversation's items, and the host's added contexts, which no client may see."""

    items: list[JSON]
    contexts: tuple[Context, ...]


class _Edit(NamedTuple):
    """The new head, the entries to write or remove, and the bytes that must be free."""

    head: Head
    entries: Mapping[int, bytes | None] = MappingProxyType({})
    room: int = 0


class _Named(Struct, gc=False):
    """An item, of which only the id is decoded."""

    id: str


async def recent(logs: Logs, caller_id: str, limit: int, after: str | None) -> list[JSON]:
    """Return a caller's conversations, the most recently used first."""
    found = await logs.recent(caller_id, KIND, limit, after)
    return [_head_of(log).as_resource(log.name) for log in found]


class ConversationLog:
    """One conversation, which lasts `lifetime` from its last change or turn.

    Any method may raise `NoSuchConversation`, and one that adds may raise `StoreFull`.
    """

    def __init__(
        self, logs: Logs, caller_id: str, conversation_id: str, lifetime: float = FOREVER
    ) -> None:
        self._logs = logs
        self._id = LogId(caller_id, KIND, conversation_id)
        self._lifetime = lifetime

    async def create(self, metadata: dict[str, str], items: list[JSON]) -> Head:
        """Make the conversation."""
        edit = _Edit(Head(int(time.time()), metadata))
        if items:
            edit = _adding(edit.head, 0, _with_ids(list(items), 0, set()))
        head = encode(edit.head)
        room = edit.room + size_of([head])
        change = Change(self._id, None, head, self._lifetime, edit.entries, room)
        await with_room(self._logs, self._id.caller_id, partial(write_one, self._logs, change))
        return edit.head

    async def head(self) -> Head:
        """Read the conversation without its items."""
        return _head_of(await read_one(self._logs, self._id))

    async def contents(self) -> Contents:
        """Read all its items."""
        log = await read_one(self._logs, self._id, ALL)
        if log is None:
            raise NoSuchConversation()
        items: list[JSON] = []
        contexts = []
        decoded = 0
        for _, value in log.entries:
            for each in decode(value):
                if isinstance(each, str):
                    contexts.append(Context(len(items), each))
                else:
                    items.append(each)
            decoded += len(value)
            if decoded > STEP_BYTES:
                decoded = 0
                await anyio.lowlevel.checkpoint()
        return Contents(items, tuple(contexts))

    async def begin_turn(self, room: int, *, keeps_place: bool) -> Head:
        """Renew the conversation for a turn, or raise unless `room` bytes are free.

        With `keeps_place`, an entry number is reserved for the turn, as the head's `open_turn`.
        """

        def edit(head: Head, log: Log) -> _Edit:
            if keeps_place:
                head = replace(head, next_entry=head.next_entry + 1, open_turn=head.next_entry)
            else:
                head = replace(head, open_turn=None)
            return _Edit(head, room=room)

        return await self._update(0, edit)

    async def end_turn(self, addition: Addition, place: int | None, *, is_in_place: bool) -> None:
        """Add a turn, even if the store is full.

        `place` is the number that `begin_turn` reserved. With `is_in_place` the turn gets that
        number, and otherwise it goes at the end.
        """

        def edit(head: Head, log: Log) -> _Edit:
            if head.open_turn == place:
                head = replace(head, open_turn=None)
            if not addition:
                return _Edit(head)
            number = place if is_in_place and place is not None else head.next_entry
            named = _with_ids(addition, number, _ids_in(log))
            return _adding(head, number, named)._replace(room=0)

        await self._update(ALL, edit)

    async def add_items(self, items: list[JSON], check: Callable[[Head], None]) -> list[JSON]:
        """Add items unless `check` refuses the new head. Return them with their ids."""
        added: Addition = []

        def edit(head: Head, log: Log) -> _Edit:
            added[:] = _with_ids(list(items), head.next_entry, _ids_in(log))
            grown = _adding(head, head.next_entry, added)
            check(grown.head)
            return grown

        await self._update(ALL, edit)
        return [item for item in added if isinstance(item, dict)]

    async def remove_item(self, item_id: str) -> Head:
        """Remove an item."""

        def edit(head: Head, log: Log) -> _Edit:
            for number, value in log.entries:
                if item_id in _ids_of(value):
                    return _removing(head, number, value, item_id)
            raise no_such_item(item_id)

        return await self._update(ALL, edit)

    async def set_metadata(self, metadata: dict[str, str]) -> Head:
        """Replace the metadata."""

        def edit(head: Head, log: Log) -> _Edit:
            growth = len(encode(metadata)) - len(encode(head.metadata))
            return _Edit(replace(head, metadata=metadata), room=max(0, growth))

        return await self._update(0, edit)

    async def delete(self) -> bool:
        """Remove the conversation, and return whether there was one."""
        return await remove(self._logs, self._id)

    async def _update(self, limit: int, edit: Callable[[Head, Log], _Edit]) -> Head:
        """Change the conversation, given `limit` of its entries, and return its new head."""

        def decide(log: Log | None) -> Change:
            if log is None:
                raise NoSuchConversation()
            head, entries, room = edit(_head_of(log), log)
            return Change(self._id, log.head, encode(head), self._lifetime, entries, room)

        write = partial(update, self._logs, Query(self._id, limit), decide)
        change = await with_room(self._logs, self._id.caller_id, write)
        assert change and change.head, "each edit makes a head"
        return msgspec.json.decode(change.head, type=Head)


def no_such_item(item_id: str) -> GatewayError:
    """Make the error for an item that a conversation doesn't have."""
    message = f"The conversation has no item with the id {item_id[:100]!r}."
    return GatewayError(404, message, code="item_not_found")


def without_trailing_contexts(addition: Addition) -> Addition:
    """Return an addition without the contexts at its end, which no item follows."""
    end = len(addition)
    while end and isinstance(addition[end - 1], str):
        end -= 1
    return addition[:end]


def _head_of(log: Log | None) -> Head:
    if log is None:
        raise NoSuchConversation()
    return decode_head(log, Head)


def _adding(head: Head, number: int, addition: Addition) -> _Edit:
    value = encode(addition)
    grown = replace(
        head,
        next_entry=max(head.next_entry, number + 1),
        size=head.size + len(value),
        values=head.values + _values_in(addition),
    )
    return _Edit(grown, {number: value}, size_of([value]))


def _removing(head: Head, number: int, value: bytes, item_id: str) -> _Edit:
    addition = decode(value)
    head = replace(head, size=head.size - len(value), values=head.values - _values_in(addition))
    kept = without_trailing_contexts(
        [each for each in addition if isinstance(each, str) or each["id"] != item_id]
    )
    if not kept:
        return _Edit(head, {number: None})
    return _adding(head, number, kept)._replace(room=0)


def _values_in(addition: Addition) -> int:
    return sum(measure(each).values for each in addition if isinstance(each, dict))


def _ids_in(log: Log) -> set[str]:
    return {item_id for _, value in log.entries for item_id in _ids_of(value)}


def _ids_of(value: bytes) -> list[str]:
    addition = msgspec.json.decode(value, type=list[_Named | str])
    return [each.id for each in addition if isinstance(each, _Named)]


def _with_ids(addition: Addition, number: int, taken: set[str]) -> Addition:
    """Give each item a unique id that is safe in a URL's path, since paging goes by id."""
    named: Addition = []
    for each in addition:
        if not isinstance(each, str):
            while not _USABLE_ID.fullmatch(each.get("id") or "") or each["id"] in taken:
                # Not random, or no later turn could be replayed from a recording.
                name = digest(encode([number, len(named), each]))
                each = {**each, "id": f"msg_{name}" if "role" in each else f"item_{name}"}
            taken.add(each["id"])
        named.append(each)
    return named
