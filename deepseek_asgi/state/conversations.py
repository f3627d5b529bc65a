"""The conversations of the Conversations API, each in a log.

An entry is what one turn or one call has added, so two turns can't interleave. It lists items, and
among them, as plain strings, the context that the host has added.
"""

import secrets
import time
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.base import Context
from deepseek_asgi.formats.codec import JSON, decode, encode
from deepseek_asgi.formats.ids import new_conversation_id
from deepseek_asgi.state.logs import (
    ALL,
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
from deepseek_asgi.state.store import size_of

KIND = "conversation"

Entry: TypeAlias = list[JSON | str]


class Head(Struct, frozen=True):
    """A conversation less its items."""

    created_at: int
    metadata: dict[str, str]
    # The number that the next entry gets, and the bytes in all the entries.
    next_entry: int = 0
    size: int = 0

    def as_resource(self, conversation_id: str) -> JSON:
        """Return the conversation as the API gives it."""
        return {
            "id": conversation_id,
            "object": "conversation",
            "created_at": self.created_at,
            "metadata": self.metadata,
        }


class Contents(NamedTuple):
    """A conversation's items, and apart from them what no client is to see."""

    items: list[JSON]
    contexts: tuple[Context, ...]


class NoSuchConversation(GatewayError):
    """One error for every cause, so that it tells nothing of other callers' ids."""

    def __init__(self) -> None:
        message = (
            "No such conversation was found. It may have been deleted, have expired, or belong to "
            "another caller. With the memory store it is also lost at a restart, and unknown to "
            "other workers."
        )
        super().__init__(404, message, code="conversation_not_found")


class ConversationLogs:
    """One caller's conversations. Each lasts `lifetime` from its last change or turn.

    A method that is given an id raises `NoSuchConversation`, and one that adds raises `StoreFull`.
    """

    def __init__(self, logs: Logs, caller_id: str, lifetime: float) -> None:
        self._logs = logs
        self._caller_id = caller_id
        self._lifetime = lifetime

    async def create(self, metadata: dict[str, str], items: list[JSON]) -> JSON:
        """Make a conversation, and return it."""
        conversation_id = new_conversation_id()
        entries = {0: encode(_with_new_ids(list(items), set()))} if items else {}
        head = Head(int(time.time()), metadata, len(entries), sum(map(len, entries.values())))
        stored = encode(head)
        room = size_of([stored, *entries.values()])
        change = Change(self._id(conversation_id), None, stored, self._lifetime, entries, room)
        await write_one(self._logs, change)
        return head.as_resource(conversation_id)

    async def head(self, conversation_id: str) -> Head:
        """Read a conversation without its items."""
        return _head_of(await read_one(self._logs, self._id(conversation_id)))

    async def recent(self, limit: int, after: str | None) -> list[JSON]:
        """Return conversations, the most recently used first."""
        logs = await self._logs.recent(self._caller_id, KIND, limit, after)
        return [_head_of(log).as_resource(log.name) for log in logs]

    async def contents(self, conversation_id: str) -> Contents:
        """Read all of a conversation's items."""
        log = await read_one(self._logs, self._id(conversation_id), ALL)
        if log is None:
            raise NoSuchConversation()
        items: list[JSON] = []
        contexts = []
        for _, entry in log.entries:
            for each in decode(entry):
                if isinstance(each, str):
                    contexts.append(Context(len(items), each))
                else:
                    items.append(each)
        return Contents(items, tuple(contexts))

    async def mark_used(self, conversation_id: str, room: int) -> Head:
        """Renew a conversation and put it first in the list, if so many bytes are free."""
        return await self._update(conversation_id, 0, lambda head, log: (head, {}, room))

    async def set_metadata(self, conversation_id: str, metadata: dict[str, str]) -> Head:
        """Replace a conversation's metadata."""

        def edit(head: Head, log: Log) -> _Edit:
            edited = replace(head, metadata=metadata)
            return edited, {}, max(0, len(encode(metadata)) - len(encode(head.metadata)))

        return await self._update(conversation_id, 0, edit)

    async def append(self, conversation_id: str, entry: Entry, *, needs_room: bool) -> Entry:
        """Add items in one piece, and return them with the ids that they have there."""

        def edit(head: Head, log: Log) -> _Edit:
            nonlocal entry
            entry = _with_new_ids(entry, _ids_in(log))
            value = encode(entry)
            grown = replace(head, next_entry=head.next_entry + 1, size=head.size + len(value))
            return grown, {head.next_entry: value}, size_of([value]) if needs_room else 0

        await self._update(conversation_id, ALL, edit)
        return entry

    async def remove_item(self, conversation_id: str, item_id: str) -> Head | None:
        """Remove an item. Return the conversation, or None if it has no such item."""
        is_found = False

        def edit(head: Head, log: Log) -> _Edit | None:
            nonlocal is_found
            for number, value in log.entries:
                entry = decode(value)
                kept = [each for each in entry if isinstance(each, str) or each["id"] != item_id]
                if len(kept) < len(entry):
                    is_found = True
                    kept = without_trailing_contexts(kept)
                    left = encode(kept) if kept else None
                    size = head.size - len(value) + len(left or b"")
                    return replace(head, size=size), {number: left}, 0
            return None

        head = await self._update(conversation_id, ALL, edit)
        return head if is_found else None

    async def delete(self, conversation_id: str) -> bool:
        """Remove a conversation, and return whether there was one."""
        return await remove(self._logs, self._id(conversation_id))

    async def _update(
        self, conversation_id: str, limit: int, edit: "Callable[[Head, Log], _Edit | None]"
    ) -> Head:
        """Change a conversation, given `limit` of its entries, and return its new head."""
        log_id = self._id(conversation_id)
        heads = []

        def decide(log: Log | None) -> Change | None:
            heads.append(_head_of(log))
            assert log
            edited = edit(heads[-1], log)
            if edited is None:
                return None
            head, entries, room = edited
            heads.append(head)
            return Change(log_id, log.head, encode(head), self._lifetime, entries, room)

        await update(self._logs, Query(log_id, limit), decide)
        return heads[-1]

    def _id(self, conversation_id: str) -> LogId:
        return LogId(self._caller_id, KIND, conversation_id)


def without_trailing_contexts(entry: Entry) -> Entry:
    """Return an entry less any context that stands ahead of no item."""
    end = len(entry)
    while end and isinstance(entry[end - 1], str):
        end -= 1
    return entry[:end]


# A new head, the entries to set, and the room that they need.
_Edit: TypeAlias = tuple[Head, dict[int, bytes | None], int]


class _Named(Struct, gc=False):
    """An item, of which only the id is decoded."""

    id: str


def _head_of(log: Log | None) -> Head:
    if log is None:
        raise NoSuchConversation()
    return decode_head(log, Head)


def _ids_in(log: Log) -> set[str]:
    entries = (msgspec.json.decode(value, type=list[_Named | str]) for _, value in log.entries)
    return {each.id for entry in entries for each in entry if isinstance(each, _Named)}


def _with_new_ids(entry: Entry, taken: set[str]) -> Entry:
    """Give a new id to each item that has none, or one that is taken. Paging goes by id."""
    named: Entry = []
    for each in entry:
        if not isinstance(each, str):
            if not each.get("id") or each["id"] in taken:
                prefix = "msg" if "role" in each else "item"
                each = {**each, "id": f"{prefix}_{secrets.token_hex(20)}"}
            taken.add(each["id"])
        named.append(each)
    return named
