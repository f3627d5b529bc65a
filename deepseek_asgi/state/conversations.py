"""Immutable histories by id, for both `conversation_id` and `previous_response_id`.

A history is cut into blocks that are named by their content, and a record lists them. Turns and
forks share their blocks, so a growing history is not stored again with each turn, and removing
one record harms no other.
"""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from deepseek_asgi.formats.codec import JSON, decode, digest, encode
from deepseek_asgi.formats.history_encoder import HistoryEncoder
from deepseek_asgi.state.store import Reserve, Store, StoreError

# Large blocks keep a record short. Small ones let a history grow without rewriting its end.
BLOCK_LENGTHS = (1024, 32, 1)


class Record(Struct, omit_defaults=True):
    """A `Conversation` as it is stored, with the names of its blocks in place of its items."""

    blocks: list[str]
    thread_id: Any = msgspec.field(default=None, name="thread")
    response: JSON | None = None
    output_length: int = 0
    thread_upstream: str | None = None


class Conversation(NamedTuple):
    """A history up to and including one answer."""

    items: list[JSON]
    # The id under which an upstream keeps the same history itself, and that upstream's name.
    thread_id: Any = None
    thread_upstream: str | None = None
    # For Responses: the response less its output, which is the last `output_length` items.
    response: JSON | None = None
    output_length: int = 0

    @property
    def input(self) -> list[JSON]:
        return self.items[: len(self.items) - self.output_length]

    @property
    def output(self) -> list[JSON]:
        return self.items[len(self.items) - self.output_length :]


def new_conversation_id() -> str:
    """Make an id that can't be guessed."""
    return "conv_" + secrets.token_hex(24)


class Conversations:
    """Saves and loads conversations, each caller's apart."""

    def __init__(self, store: Store, ttl: float) -> None:
        self._store = store
        self._ttl = ttl

    async def save(
        self,
        caller_id: str,
        conversation_id: str,
        conversation: Conversation,
        encoder: HistoryEncoder,
    ) -> None:
        """Store a conversation, and each of a response's output items under its own id too."""
        blocks = [(digest(block), block) for block in _cut(conversation.items, encoder)]
        entries = {f"b:{name}": block for name, block in blocks}
        if conversation.response is not None:
            entries |= {
                _key("i", item["id"]): encode(item) for item in _with_ids(conversation.output)
            }
        record = Record(
            blocks=[name for name, _ in blocks],
            thread_id=conversation.thread_id,
            thread_upstream=conversation.thread_upstream,
            response=conversation.response,
            output_length=conversation.output_length,
        )
        entries[_key("r", conversation_id)] = encode(record)
        await self._store.put(caller_id, entries, self._ttl)

    async def load(
        self, caller_id: str, conversation_id: str, reserve: Reserve
    ) -> Conversation | None:
        """Return a conversation, or None if any of it is gone. `reserve` may refuse its size."""
        [stored] = await self._store.get(caller_id, [_key("r", conversation_id)])
        if stored is None:
            return None
        try:
            record = msgspec.json.decode(stored, type=Record)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise _damaged() from None
        blocks = await self._store.get(caller_id, [f"b:{name}" for name in record.blocks])
        reserve([block for block in blocks if block])
        items = []
        for name, block in zip(record.blocks, blocks, strict=True):
            if block is None:
                return None
            if digest(block) != name:
                raise _damaged()
            items += decode(block)
        return Conversation(
            items, record.thread_id, record.thread_upstream, record.response, record.output_length
        )

    async def load_items(
        self, caller_id: str, item_ids: Sequence[str], reserve: Reserve
    ) -> dict[str, JSON]:
        """Return those of the output items that are still there, by id."""
        found = await self._store.get(caller_id, [_key("i", item_id) for item_id in item_ids])
        reserve([item for item in found if item])
        try:
            return {name: decode(item) for name, item in zip(item_ids, found, strict=True) if item}
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise _damaged() from None

    async def delete(
        self, caller_id: str, conversation_id: str, conversation: Conversation
    ) -> None:
        """Remove a conversation's ids. Its blocks stay, since others may share them."""
        items = [_key("i", item["id"]) for item in _with_ids(conversation.output)]
        await self._store.delete(caller_id, [_key("r", conversation_id), *items])


def _cut(items: list[JSON], encoder: HistoryEncoder) -> Iterator[bytes]:
    start = 0
    for length in BLOCK_LENGTHS:
        while start + length <= len(items):
            yield encoder.encode_items(items[start : start + length])
            start += length


def _with_ids(items: list[JSON]) -> list[JSON]:
    return [item for item in items if item.get("id")]


def _key(kind: str, name: str) -> str:
    # Hashed, so that what a caller sends as an id never reaches the store as it is.
    return f"{kind}:{digest(name.encode())}"


def _damaged() -> StoreError:
    return StoreError("a stored conversation is damaged")
