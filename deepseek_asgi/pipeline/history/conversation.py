"""The Conversations API's conversations, as one request uses them. It is imported at first use."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from deepseek_asgi.errors import bad_request
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.ids import CHAT_ID, CONVERSATION_ID, refuse_misplaced
from deepseek_asgi.formats.limits import check_values
from deepseek_asgi.pipeline.history import Owner
from deepseek_asgi.pipeline.reading import ReadBuffer
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.settings import Settings
from deepseek_asgi.state import conversations
from deepseek_asgi.state.arrivals import arrives
from deepseek_asgi.state.conversations import (
    Addition,
    ConversationLog,
    Head,
    no_such_item,
    without_trailing_contexts,
)
from deepseek_asgi.state.erasure import Erased
from deepseek_asgi.state.logs import FOREVER
from deepseek_asgi.state.response_index import ResponseIndex
from deepseek_asgi.state.store import LONGEST_RUN_SECONDS, NoSuchConversation, Store, size_of

# What a JSON value counts for while it is decoded, beyond its text.
VALUE_BYTES = 32


async def list_recent(
    store: Store, settings: Settings, owner: Owner, limit: int, after: str | None
) -> list[JSON]:
    """Return the caller's conversations, the most recently used first."""
    try:
        # This raises for an id of the wrong form.
        last = None if after is None else Conversation(store, settings, owner, after)
        found = await conversations.recent(store.logs, owner.caller_id, limit, after)
        if last and not found:
            # This raises if the page is empty only because the conversation doesn't exist.
            await last.resource()
    except NoSuchConversation:
        message = "'after' is not the id of one of your conversations. List them anew."
        raise bad_request(message, "after") from None
    return found


class Conversation:
    """One conversation, as a request reads and changes it, within that request's limits.

    Making one reads nothing. Its methods raise `NoSuchConversation` if it doesn't exist.
    """

    def __init__(self, store: Store, settings: Settings, owner: Owner, id: str) -> None:
        refuse_misplaced(id, "conversation", CHAT_ID)
        if not CONVERSATION_ID.fullmatch(id):
            raise NoSuchConversation()
        self.id = id
        self._store = store
        self._settings = settings
        self._owner = owner
        is_lasting = store.logs.is_durable and settings.conversation_ttl is None
        lifetime = FOREVER if is_lasting else settings.snapshot_ttl
        self._log = ConversationLog(store.logs, owner.caller_id, id, lifetime)
        self._responses = ResponseIndex(store, owner.caller_id, id)

    # Turns.

    async def begin_turn(self, draft: Draft, *, can_be_left: bool) -> Draft:
        """Put the conversation's items ahead of a request's own.

        A full store refuses the turn now, before an answer is paid for. A client may leave a stream
        and ask again before the first turn has been added. So a turn that `can_be_left` has its
        place kept, and the next one waits a moment for it.
        """
        if not await self._has_no_open_turn():
            await arrives(self._store, self._owner.caller_id, self.id, self._has_no_open_turn)
        room = size_of([draft.encoder.encode_items(draft.history)])
        head = await self._log.begin_turn(room, keeps_place=can_be_left)
        check_values(head.values)
        self._owner.reserve(head.size)
        await self._owner.pause()
        draft = draft.following(*await self._log.contents())
        return draft.replace(is_in_conversation=True, place_in_conversation=head.open_turn)

    async def _has_no_open_turn(self) -> bool:
        return (await self._log.head()).open_turn is None

    async def end_turn(self, draft: Draft, response: JSON) -> None:
        """Add a turn's input and output."""
        start = draft.recalled_count
        addition: Addition = [*draft.history[start:], *response["output"]]
        for position, text in reversed(draft.contexts):
            if position >= start:
                addition.insert(position - start, text)
        await self._log.end_turn(
            without_trailing_contexts(addition),
            draft.place_in_conversation,
            is_in_place=response["status"] == "cancelled",
        )

    async def keep_response(self, response_id: str, entries: dict[str, bytes]) -> None:
        """Store a response's entries, and list it, so that it is deleted with the conversation."""
        settings = self._settings
        listed_for = max(settings.snapshot_ttl, settings.background_ttl + LONGEST_RUN_SECONDS)
        await self._responses.add(response_id, list(entries), listed_for)
        try:
            if entries:
                await self._owner.fence(self._store).put(entries, settings.snapshot_ttl)
            await self._log.head()
        except (NoSuchConversation, Erased):
            # It was deleted meanwhile, and the deletion may have missed these entries.
            await self._store.delete(self._owner.caller_id, list(entries))
            await self._responses.delete_all()
            raise

    # The API's own calls.

    async def create(self, metadata: dict[str, str], items: list[JSON]) -> JSON:
        """Make the conversation, and return it as the API gives it."""
        async with self._owner.fence(self._store).guard(take_back=self._log.delete):
            head = await self._log.create(metadata, items)
        return head.as_resource(self.id)

    async def resource(self) -> JSON:
        """Return the conversation."""
        return (await self._log.head()).as_resource(self.id)

    async def set_metadata(self, metadata: dict[str, str]) -> JSON:
        """Replace the metadata, and return the conversation."""
        return (await self._log.set_metadata(metadata)).as_resource(self.id)

    async def delete(self) -> None:
        """Remove the conversation, and the responses that were made in it."""
        was_there = await self._log.delete()
        # In any case, so that a call which failed half-way can be made again.
        await self._responses.delete_all()
        if not was_there:
            raise NoSuchConversation()

    @asynccontextmanager
    async def items(self) -> AsyncIterator[list[JSON]]:
        """Give the items, and count them as held until the block ends."""
        async with self._reserve_memory():
            yield (await self._log.contents()).items

    async def item(self, item_id: str) -> JSON:
        """Return one item."""
        async with self.items() as items:
            for item in items:
                if item["id"] == item_id:
                    return item
        raise no_such_item(item_id)

    async def add_items(self, items: list[JSON]) -> list[JSON]:
        """Add items, and return them with their ids."""

        def check(head: Head) -> None:
            # A conversation that is over the limits on a request could not be used in one.
            self._owner.buffers.check_size(head.size)
            check_values(head.values)

        async with self._reserve_memory():
            return await self._log.add_items(items, check) if items else []

    async def remove_item(self, item_id: str) -> JSON:
        """Remove an item, and return the conversation."""
        async with self._reserve_memory():
            return (await self._log.remove_item(item_id)).as_resource(self.id)

    @asynccontextmanager
    async def _reserve_memory(self) -> AsyncIterator[None]:
        head = await self._log.head()
        with ReadBuffer(self._owner.buffers, self._owner.caller_id) as buffer:
            buffer.reserve(head.size + head.values * VALUE_BYTES)
            yield
