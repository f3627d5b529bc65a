"""The Conversations API's conversations, as one request uses them. It is imported at first use."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from deepseek_asgi.errors import GatewayError, bad_request
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.ids import CHAT_ID, CONVERSATION_ID, refuse_misplaced
from deepseek_asgi.pipeline.history import Owner
from deepseek_asgi.pipeline.reading import ReadBuffer
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.settings import Settings
from deepseek_asgi.state.conversations import (
    ConversationLogs,
    Entry,
    NoSuchConversation,
    without_trailing_contexts,
)
from deepseek_asgi.state.erasure import unless_erased
from deepseek_asgi.state.logs import FOREVER
from deepseek_asgi.state.made_in import MadeIn
from deepseek_asgi.state.store import Store, size_of

# How long a background response may be in the making, beyond the time that it is kept.
_LONGEST_RUN = 86400.0


class Conversations:
    """The conversations of one request's caller."""

    def __init__(self, store: Store, settings: Settings, owner: Owner) -> None:
        self._store = store
        self._settings = settings
        self._owner = owner
        is_lasting = store.logs.is_durable and settings.conversation_ttl is None
        lifetime = FOREVER if is_lasting else settings.snapshot_ttl
        self._logs = ConversationLogs(store.logs, owner.caller_id, lifetime)

    async def create(self, metadata: dict[str, str], items: list[JSON]) -> JSON:
        """Make a conversation, and return it as the API gives it."""
        async with unless_erased(self._store, self._owner.caller_id, self._owner.started_at):
            return await self._logs.create(metadata, items)

    async def recent(self, limit: int, after: str | None) -> list[JSON]:
        """Return conversations, the most recently used first."""
        if after is None:
            return await self._logs.recent(limit, None)
        try:
            conversation = self.named(after)
            found = await self._logs.recent(limit, after)
            if not found:
                await conversation.resource()
        except NoSuchConversation:
            message = "'after' is not the id of one of your conversations. List them anew."
            raise bad_request(message, "after") from None
        return found

    def named(self, conversation_id: str) -> "Conversation":
        """Return one conversation. Whether it exists shows when it is used."""
        refuse_misplaced(conversation_id, "conversation", CHAT_ID)
        if not CONVERSATION_ID.fullmatch(conversation_id):
            raise NoSuchConversation()
        return Conversation(conversation_id, self._logs, self._store, self._settings, self._owner)


class Conversation:
    """Holds a conversation to the request's bounds, and ties it to the responses made in it."""

    def __init__(
        self, id: str, logs: ConversationLogs, store: Store, settings: Settings, owner: Owner
    ) -> None:
        self.id = id
        self._logs = logs
        self._store = store
        self._settings = settings
        self._owner = owner
        self._made_in = MadeIn(store, owner.caller_id, id)

    # Turns.

    async def begin_turn(self, draft: Draft) -> Draft:
        """Put the items ahead of a request's own. A store that is full refuses it now, unpaid."""
        room = size_of([draft.encoder.encode_items(draft.history)])
        head = await self._logs.mark_used(self.id, room)
        self._owner.reserve(head.size)
        await self._owner.pause()
        return draft.following(*await self._logs.contents(self.id))

    async def end_turn(self, draft: Draft, output: list[JSON]) -> bool:
        """Add a turn's input and output. Return False if the conversation has been deleted."""
        start = draft.recalled_count
        entry: Entry = [*draft.history[start:], *output]
        for position, text in reversed(draft.contexts):
            if position >= start:
                entry.insert(position - start, text)
        with suppress(NoSuchConversation):
            if entry := without_trailing_contexts(entry):
                await self._logs.append(self.id, entry, needs_room=False)
            return True
        return False

    async def keep_response(self, response_id: str, entries: dict[str, bytes]) -> None:
        """Store a response's entries so that they, and its events, go with the conversation."""
        settings = self._settings
        listed_for = max(settings.snapshot_ttl, settings.background_ttl + _LONGEST_RUN)
        await self._made_in.add(response_id, list(entries), listed_for)
        if entries:
            await self._store.put(self._owner.caller_id, entries, settings.snapshot_ttl)
        try:
            await self._logs.head(self.id)
        except NoSuchConversation:
            # It was deleted meanwhile, perhaps before these were there to be deleted.
            await self._store.delete(self._owner.caller_id, list(entries))
            await self._made_in.delete_all()

    # The API's own calls.

    async def resource(self) -> JSON:
        """Return the conversation as the API gives it."""
        return (await self._logs.head(self.id)).as_resource(self.id)

    async def set_metadata(self, metadata: dict[str, str]) -> JSON:
        """Replace the metadata, and return the conversation."""
        return (await self._logs.set_metadata(self.id, metadata)).as_resource(self.id)

    async def delete(self) -> None:
        """Remove the conversation, and the responses that were made in it."""
        was_there = await self._logs.delete(self.id)
        # In any case, so that a call which failed half-way can be made again.
        await self._made_in.delete_all()
        if not was_there:
            raise NoSuchConversation()

    @asynccontextmanager
    async def items(self) -> AsyncIterator[list[JSON]]:
        """Give the items, and count them as held until the block ends."""
        async with self._room_to_read():
            yield (await self._logs.contents(self.id)).items

    async def item(self, item_id: str) -> JSON:
        """Return one item."""
        async with self.items() as items:
            for item in items:
                if item["id"] == item_id:
                    return item
        raise _no_such_item(item_id)

    async def add_items(self, items: list[JSON]) -> list[JSON]:
        """Add items, and return them with their ids."""
        # A conversation that is larger than a request could not be used in one.
        self._owner.reserve((await self._logs.head(self.id)).size)
        if not items:
            return []
        added = await self._logs.append(self.id, list(items), needs_room=True)
        return [item for item in added if isinstance(item, dict)]

    async def remove_item(self, item_id: str) -> JSON:
        """Remove an item, and return the conversation."""
        async with self._room_to_read():
            head = await self._logs.remove_item(self.id, item_id)
        if head is None:
            raise _no_such_item(item_id)
        return head.as_resource(self.id)

    @asynccontextmanager
    async def _room_to_read(self) -> AsyncIterator[None]:
        with ReadBuffer(self._owner.buffers, self._owner.caller_id) as buffer:
            buffer.reserve((await self._logs.head(self.id)).size)
            yield


def _no_such_item(item_id: str) -> GatewayError:
    message = f"The conversation has no item with the id {item_id[:100]!r}."
    return GatewayError(404, message, code="item_not_found")
