"""Snapshots: immutable histories by id, for both `conversation_id` and `previous_response_id`.

A history is cut into blocks that are named by their content, and a record lists them. Turns and
forks share their blocks, so a growing history is not stored again with each turn, and removing
one record harms no other. Only the responses of one conversation keep their blocks to themselves,
so that these can be deleted with it.

A record's key begins with `r:`, or with `q:` for a background response as it was queued. A block's
begins with `b:`, and that of a response's output item with `i:`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from deepseek_asgi.formats.base import Context
from deepseek_asgi.formats.blocks import Block, cut, item_count
from deepseek_asgi.formats.codec import JSON, decode, digest, encode
from deepseek_asgi.formats.history_encoder import HistoryEncoder
from deepseek_asgi.formats.ids import conversation_of
from deepseek_asgi.state.arrivals import arrives
from deepseek_asgi.state.store import Reserve, Store, StoreError, get_in_batches


class PromptBasis(Struct, frozen=True, omit_defaults=True):
    """What a response's prompt was made of, beside its history and the response itself."""

    # The request's model, effort and the like, with any alias resolved.
    fields: JSON
    # Those of the last call alone. A response's `usage` is the sum of all its calls.
    prompt_tokens: int = 0
    # That of the host's hidden instructions, whose text is never stored.
    instructions_digest: str = ""
    # For how many tool calls the store had reasoning.
    restored_count: int = 0


class Record(Struct, omit_defaults=True):
    """A `Snapshot` as it is stored, with the names of its blocks in place of its items."""

    blocks: list[str]
    thread_id: Any = msgspec.field(default=None, name="thread")
    response: JSON | None = None
    output_length: int = 0
    thread_upstream: str | None = None
    # For Responses: the bytes in its blocks, and its output items' ids. Older records lack both.
    size: int = 0
    output_ids: list[str] | None = None
    # The position of each of the host's contexts, and the name of the block that holds its text.
    contexts: list[tuple[int, str]] = []
    # The conversation that its blocks belong to, if any.
    scope: str = ""
    basis: PromptBasis | None = None

    def key_of(self, block_name: str) -> str:
        """Return the key of one of its blocks."""
        return _key("b", self.scope + block_name) if self.scope else f"b:{block_name}"


class _Named(Struct, gc=False):
    """An item, of which only the id is decoded."""

    id: Any = None


class Snapshot(Struct, frozen=True):
    """A history up to and including one answer."""

    items: list[JSON]
    # The id under which an upstream keeps the same history itself, and that upstream's name.
    thread_id: Any = None
    thread_upstream: str | None = None
    # For Responses: the response less its output, which is the last `output_length` items.
    response: JSON | None = None
    output_length: int = 0
    # What the host has added. It is loaded only to resume, so that no client is ever shown it.
    contexts: tuple[Context, ...] = ()
    # For Responses. Older records lack it.
    basis: PromptBasis | None = None

    @property
    def input(self) -> list[JSON]:
        return self.items[: len(self.items) - self.output_length]

    @property
    def output(self) -> list[JSON]:
        return self.items[len(self.items) - self.output_length :]

    @property
    def conversation_id(self) -> str:
        return conversation_of(self.response) if self.response else ""

    @property
    def is_queued(self) -> bool:
        return self.response is not None and self.response.get("status") == "queued"

    def as_response(self) -> JSON:
        """Return the response with its output."""
        return {**(self.response or {}), "output": self.output}

    def as_entries(
        self,
        stored_id: str,
        encoder: HistoryEncoder,
        known: Sequence[Block],
        max_response_bytes: int,
    ) -> dict[str, bytes]:
        """Return what to put in the store. A response's output items go under their own ids too.

        `known` are blocks that its history may have. Each is encoded and hashed only once.
        A response is refused if `load_response` would reserve more than `max_response_bytes`.
        """
        names, blocks = _named_blocks(self.items, encoder, known)
        record = Record(
            blocks=names,
            thread_id=self.thread_id,
            thread_upstream=self.thread_upstream,
            response=self.response,
            output_length=self.output_length,
            scope=self.conversation_id,
            basis=self.basis,
        )
        entries = dict(zip(map(record.key_of, names), blocks, strict=True))
        for position, text in self.contexts:
            block = encode([text])
            name = digest(block)
            record.contexts.append((position, name))
            entries[record.key_of(name)] = block
        if self.response is not None:
            named = {item["id"]: item for item in self.output if item.get("id")}
            entries |= {_key("i", item_id): encode(item) for item_id, item in named.items()}
            record.size = sum(map(len, blocks))
            record.output_ids = list(named)
        stored = encode(record)
        if self.response is not None and len(stored) + record.size > max_response_bytes:
            raise StoreError("it would be too large to read back (max_buffered_bytes)")
        entries[_key("q" if self.is_queued else "r", stored_id)] = stored
        return entries


class Snapshots:
    """Loads and deletes snapshots, each caller's apart."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def load(self, caller_id: str, stored_id: str, reserve: Reserve) -> Snapshot | None:
        """Return a snapshot, or None if any of it is gone. `reserve` may refuse its items."""
        [stored] = await self._store.get(caller_id, [_key("r", stored_id)])
        if stored is None:
            return None
        record = decode_record(stored)
        snapshot = await self._load_items_of(caller_id, record, reserve)
        if snapshot is None or not record.contexts:
            return snapshot
        positions, names = zip(*record.contexts, strict=True)
        texts = await self._load_blocks(caller_id, record, names, reserve)
        if texts is None:
            return None
        return msgspec.structs.replace(snapshot, contexts=tuple(map(Context, positions, texts)))

    async def load_response(
        self,
        caller_id: str,
        response_id: str,
        reserve: Reserve,
        expect: Callable[[int], None],
        *,
        may_be_queued: bool = False,
    ) -> Snapshot | None:
        """Return a response, or None if any of it is gone.

        `reserve` may refuse any of it, and `expect` the size of its items before they are fetched.
        """
        stored = await self._get_record(caller_id, response_id, may_be_queued)
        if stored is None:
            return None
        reserve(len(stored))
        record = decode_record(stored)
        if record.response is None:
            return None
        expect(record.size)
        return await self._load_items_of(caller_id, record, reserve)

    async def load_items(
        self, caller_id: str, item_ids: Sequence[str], reserve: Reserve
    ) -> dict[str, JSON]:
        """Return those of the output items that are still there, by id."""
        ids_by_key = {_key("i", item_id): item_id for item_id in item_ids}
        found = {}
        async for key, item in get_in_batches(self._store, caller_id, list(ids_by_key)):
            reserve(len(item))
            try:
                found[ids_by_key[key]] = decode(item)
            except (msgspec.DecodeError, UnicodeDecodeError):
                raise _damaged() from None
        return found

    async def delete_response(
        self, caller_id: str, response_id: str, *, keeps_queued: bool = False
    ) -> bool:
        """Remove a response's ids, and return whether there was one. It need not be whole.

        Its blocks stay, since others may share them.
        """
        stored = await self._get_record(caller_id, response_id, may_be_queued=True)
        if stored is None:
            return False
        record = decode_record(stored)
        if record.response is None:
            return False
        item_ids = record.output_ids
        if item_ids is None:
            item_ids = await self._find_output_ids(caller_id, record)
        items = [_key("i", item_id) for item_id in item_ids]
        records = [_key(kind, response_id) for kind in ("r" if keeps_queued else "rq")]
        await self._store.delete(caller_id, [*records, *items])
        return True

    async def is_only_queued(self, caller_id: str, response_id: str) -> bool:
        """Return whether a background response has been queued, and has left nothing since."""
        keys = [_key("r", response_id), _key("q", response_id)]
        ended, queued = await self._store.get(caller_id, keys)
        return ended is None and queued is not None

    async def response_arrives(self, caller_id: str, response_id: str) -> bool:
        """Wait for a response that was not there, and return whether it has come."""
        return await self._arrives(caller_id, "r", response_id)

    async def item_arrives(self, caller_id: str, item_id: str) -> bool:
        """Do the same for an output item."""
        return await self._arrives(caller_id, "i", item_id)

    async def _arrives(self, caller_id: str, kind: str, id: str) -> bool:
        async def is_there() -> bool:
            return any(await self._store.get(caller_id, [_key(kind, id)]))

        return await arrives(self._store, caller_id, id, is_there)

    async def _get_record(
        self, caller_id: str, response_id: str, may_be_queued: bool
    ) -> bytes | None:
        keys = [_key(kind, response_id) for kind in ("rq" if may_be_queued else "r")]
        return next(filter(None, await self._store.get(caller_id, keys)), None)

    async def _load_items_of(
        self, caller_id: str, record: Record, reserve: Reserve
    ) -> Snapshot | None:
        items = await self._load_blocks(caller_id, record, record.blocks, reserve)
        if items is None:
            return None
        return Snapshot(
            items,
            record.thread_id,
            record.thread_upstream,
            record.response,
            record.output_length,
            basis=record.basis,
        )

    async def _load_blocks(
        self, caller_id: str, record: Record, names: Sequence[str], reserve: Reserve
    ) -> list[Any] | None:
        """Return all that the blocks hold, or None if one is gone."""
        blocks = await self._store.get(caller_id, [record.key_of(name) for name in names])
        reserve(sum(len(block) for block in blocks if block))
        values = []
        for name, block in zip(names, blocks, strict=True):
            if block is None:
                return None
            if digest(block) != name:
                raise _damaged()
            values += decode(block)
        return values

    async def _find_output_ids(self, caller_id: str, record: Record) -> list[str]:
        """Return the ids of an older record's output items, from the blocks that are left."""
        ids = []
        items_left = record.output_length
        blocks_gone = 0
        for name in reversed(record.blocks):
            if items_left <= blocks_gone:
                break
            [block] = await self._store.get(caller_id, [f"b:{name}"])
            if block is None or digest(block) != name:
                blocks_gone += 1
                continue
            items = msgspec.json.decode(block, type=list[_Named])
            # Later blocks were no longer than this one. Taking them to be as long keeps clear of
            # the input, whose ids may be those of other responses' output.
            items_left -= blocks_gone * len(items)
            blocks_gone = 0
            if items_left > 0:
                ids += [item.id for item in items[-items_left:] if item.id]
            items_left -= len(items)
        return ids


def _named_blocks(
    items: list[JSON], encoder: HistoryEncoder, known: Sequence[Block]
) -> tuple[list[str], list[bytes]]:
    """Return the names of a history's blocks, and their bytes."""
    blocks = cut(items, known)
    for block in blocks:
        if not block.name:
            block.encoded = encoder.encode_items(block.items)
            block.name = digest(block.encoded)
    # Each of the last few items is stored by itself.
    singles = [encoder.encode_items([item]) for item in items[item_count(blocks) :]]
    names = [block.name for block in blocks] + [digest(single) for single in singles]
    return names, [block.encoded for block in blocks] + singles


def decode_record(stored: bytes) -> Record:
    """Decode a record, or raise if it is damaged."""
    try:
        return msgspec.json.decode(stored, type=Record)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise _damaged() from None


def _key(kind: str, name: str) -> str:
    # Hashed, so that what a caller sends as an id never reaches the store as it is.
    return f"{kind}:{digest(name.encode())}"


def _damaged() -> StoreError:
    return StoreError("a stored conversation is damaged")
