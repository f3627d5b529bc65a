"""Responses, which go on from an earlier response or in a conversation, and can be read back."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import anyio

from deepseek_asgi.errors import GatewayError, bad_request, unsupported
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.ids import CHAT_ID, CONVERSATION_ID, conversation_of, refuse_misplaced
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.formats.responses.reply import ResponsesReply
from deepseek_asgi.pipeline.history import History, Owner, StoredThread, references
from deepseek_asgi.pipeline.reading import ReadBuffer
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.state.snapshots import Snapshot
from deepseek_asgi.state.store import StoreError

if TYPE_CHECKING:
    from deepseek_asgi.pipeline.history.conversation import Conversations

logger = logging.getLogger("deepseek_asgi")


class ResponsesHistory(History):
    """The history of responses."""

    resume_field = "previous_response_id"

    @property
    def has_logs(self) -> bool:
        """Whether there can be conversations and background responses."""
        return self._settings.conversations and hasattr(self._store, "logs")

    def _require_logs(self, what: str, param: str) -> None:
        if not self._settings.conversations:
            raise unsupported(f"This gateway stores no text, so it has no {what}.", param)
        if not self.has_logs:
            raise unsupported(f"This gateway's store can't hold {what}.", param)

    def conversations(self, owner: Owner) -> "Conversations":
        """Return the caller's conversations."""
        from deepseek_asgi.pipeline.history.conversation import Conversations

        self._require_logs("conversations", "conversation")
        return Conversations(self._store, self._settings, owner)

    # Recalling.

    async def recall(self, owner: Owner, draft: Draft) -> tuple[Draft, StoredThread]:
        _check(draft)
        if draft.body.get("background"):
            self._require_logs("background responses", "background")
            draft = _as_stream(draft)
        draft = draft.with_history(await self.resolve_references(owner, draft.history))
        if conversation_id := conversation_of(draft.body):
            conversation = self.conversations(owner).named(conversation_id)
            draft = await conversation.begin_turn(draft.edit(conversation=None))
        return await super().recall(owner, draft)

    async def resolve_references(self, owner: Owner, items: list[JSON]) -> list[JSON]:
        """Return the items, with stored ones in the place of references."""

        def not_found(item_id: str) -> GatewayError:
            return self.not_found(f"item ({item_id[:100]!r})", "input", "item_not_found")

        return await references.resolve(self._snapshots, owner, items, not_found)

    async def _load_to_resume(self, owner: Owner, stored_id: str) -> Snapshot:
        refuse_misplaced(stored_id, self.resume_field, CHAT_ID, CONVERSATION_ID)
        snapshots = self._snapshots
        snapshot = await snapshots.load(owner.caller_id, stored_id, owner.reserve)
        if snapshot is None and await snapshots.arrives(owner.caller_id, stored_id):
            snapshot = await snapshots.load(owner.caller_id, stored_id, owner.reserve)
        if snapshot is not None and snapshot.response is not None:
            return snapshot
        if await snapshots.is_only_queued(owner.caller_id, stored_id):
            message = "That response is still being made, or was lost. Wait for it, or cancel it."
            raise bad_request(message, self.resume_field, "previous_response_not_finished")
        raise self.not_found("response", self.resume_field, "previous_response_not_found")

    # Remembering.

    async def remember_queued(self, owner: Owner, draft: Draft, reply: ResponsesReply) -> None:
        """Store a background response's input, which stands for it if it never ends."""
        snapshot = Snapshot(draft.history, response=without(reply.queued(), "output"))
        if self._keeps(draft):
            await self._save(owner, draft, reply.id, snapshot)
        elif conversation_id := conversation_of(reply.request):
            await self.conversations(owner).named(conversation_id).keep_response(reply.id, {})

    async def _remember(
        self, owner: Owner, draft: Draft, reply: ReplyBuilder, thread: StoredThread
    ) -> str | None:
        stored_id = None
        # A cancellation that fell between these writes would leave the turn half stored.
        with anyio.CancelScope(shield=True):
            if await self._add_to_conversation(owner, draft, reply):
                stored_id = await super()._remember(owner, draft, reply, thread)
        return stored_id

    async def _add_to_conversation(self, owner: Owner, draft: Draft, reply: ReplyBuilder) -> bool:
        """Add the turn to its conversation, if it has one. Return False if that is gone."""
        conversation_id = conversation_of(reply.request)
        if not conversation_id or reply.reply()["status"] == "failed":
            return True
        conversation = self.conversations(owner).named(conversation_id)
        try:
            return await conversation.end_turn(draft, reply.outputs()[0])
        except StoreError as error:
            logger.error("%s: the turn was not stored: %s", owner.run_id, error)
            raise _turn_not_stored() from None

    def _may_lose_reasoning(self, reply: ReplyBuilder) -> bool:
        # A conversation has it among its items, and a copy would outlast its deletion.
        return not conversation_of(reply.request)

    def _to_store(
        self, items: list[JSON], reply: ReplyBuilder, thread: StoredThread
    ) -> tuple[str, Snapshot]:
        # A thread holds chat messages, which don't line up with items, so it is not kept.
        response = reply.reply()
        snapshot = Snapshot(
            items,
            response={**without(response, "output"), "store": True},
            output_length=len(response["output"]),
        )
        return response["id"], snapshot

    async def _save(self, owner: Owner, draft: Draft, stored_id: str, snapshot: Snapshot) -> None:
        if snapshot.conversation_id:
            conversation = self.conversations(owner).named(snapshot.conversation_id)
            entries = await self._entries(owner, draft, stored_id, snapshot)
            await conversation.keep_response(stored_id, entries)
        else:
            await super()._save(owner, draft, stored_id, snapshot)

    # Reading back.

    @asynccontextmanager
    async def read(
        self, owner: Owner, response_id: str, *, may_be_queued: bool = False
    ) -> AsyncIterator[Snapshot | None]:
        """Give a stored response with its input, and count it as held until the block ends."""
        with ReadBuffer(owner.buffers, owner.caller_id) as buffer:
            yield await self._snapshots.load_response(
                owner.caller_id,
                response_id,
                buffer.reserve,
                buffer.expect,
                may_be_queued=may_be_queued,
            )

    async def find_response(self, owner: Owner, response_id: str) -> JSON | None:
        """Return a response that has ended and was stored, if there is one."""
        async with self.read(owner, response_id) as snapshot:
            return snapshot.as_response() if snapshot else None

    async def delete(self, owner: Owner, response_id: str) -> bool:
        """Remove a stored response, and return whether there was one. Later ones stay whole."""
        return await self._snapshots.delete_response(owner.caller_id, response_id)


def _check(draft: Draft) -> None:
    request = draft.body
    if request.get("prompt"):
        # DeepSeek would answer 200 and ignore it, so the caller would lose something in silence.
        message = "Prompts that are stored at OpenAI are not supported. Send instructions instead."
        raise unsupported(message, "prompt")
    if "conversation_id" in request:
        refuse_misplaced(request["conversation_id"], "conversation_id", CHAT_ID, CONVERSATION_ID)
    earlier = [field for field in ("previous_response_id", "conversation") if request.get(field)]
    if len(earlier) > 1:
        message = "Give either 'conversation' or 'previous_response_id', not both."
        raise bad_request(message, "conversation", "mutually_exclusive_parameters")
    if not (draft.history or request.get("instructions") or earlier):
        message = "Missing required parameter: 'input'."
        raise bad_request(message, "input", "missing_required_parameter")


def _as_stream(draft: Draft) -> Draft:
    """Return a background request as the upstream is to get it."""
    if draft.body.get("background_options"):
        draft = draft.with_changes("ignored-background_options")
    return draft.edit(stream=True, background=None, background_options=None)


def _turn_not_stored() -> GatewayError:
    message = "The answer could not be added to the conversation, since the gateway's store failed."
    # It has been paid for, and may be in the conversation after all.
    return GatewayError(503, message, code="store_unavailable").forbid_retry()
