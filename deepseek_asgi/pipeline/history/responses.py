"""Responses, which go on from an earlier response or in a conversation."""

import logging
from contextlib import AbstractAsyncContextManager, suppress
from itertools import pairwise
from typing import TYPE_CHECKING

from deepseek_asgi.errors import GatewayError, bad_request, unsupported
from deepseek_asgi.formats.codec import JSON, without, without_nulls
from deepseek_asgi.formats.ids import CHAT_ID, CONVERSATION_ID, conversation_of, refuse_misplaced
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.formats.responses.compaction import ITEM_TYPE, TRIGGER_TYPE
from deepseek_asgi.formats.responses.reply import ResponsesReply
from deepseek_asgi.pipeline.history import History, Owner, StoredThread, references
from deepseek_asgi.pipeline.history.basis import basis_of
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.trail import BACKGROUND
from deepseek_asgi.shield import shielded
from deepseek_asgi.state.arrivals import announced
from deepseek_asgi.state.snapshots import PromptBasis, Snapshot
from deepseek_asgi.state.store import NoSuchConversation, StoreError

if TYPE_CHECKING:
    from deepseek_asgi.pipeline.history.conversation import Conversation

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

    def conversation(self, owner: Owner, conversation_id: str) -> "Conversation":
        """Return one of the caller's conversations."""
        from deepseek_asgi.pipeline.history.conversation import Conversation

        self._require_logs("conversations", "conversation")
        return Conversation(self._store, self._settings, owner, conversation_id)

    async def recent_conversations(self, owner: Owner, limit: int, after: str | None) -> list[JSON]:
        """Return the caller's conversations, the most recently used first."""
        from deepseek_asgi.pipeline.history.conversation import list_recent

        self._require_logs("conversations", "conversation")
        return await list_recent(self._store, self._settings, owner, limit, after)

    # Recalling.

    async def recall(self, owner: Owner, draft: Draft) -> tuple[Draft, StoredThread]:
        _check(draft)
        can_be_left = bool(draft.body.get("stream") and not draft.body.get("background"))
        if draft.body.get("background"):
            self._require_logs("background responses", "background")
            draft = _as_stream(draft)
        draft = draft.with_history(await self.resolve_references(owner, draft.history))
        if conversation_id := conversation_of(draft.body):
            conversation = self.conversation(owner, conversation_id)
            draft = await conversation.begin_turn(
                draft.edit(conversation=None), can_be_left=can_be_left
            )
        return await super().recall(owner, draft)

    async def resolve_references(self, owner: Owner, items: list[JSON]) -> list[JSON]:
        """Return the items, with stored ones in the place of references."""

        def not_found(item_id: str) -> GatewayError:
            return self.not_found(f"item ({item_id[:100]!r})", "input", "item_not_found")

        return await references.resolve(self.snapshots, owner, items, not_found)

    async def find(self, owner: Owner, response_id: str) -> Snapshot | None:
        """Return the history of one of the caller's responses, from its socket or the store."""
        if owner.lane and (kept := await owner.lane.load(owner, self._store, response_id)):
            return kept
        snapshot = await self.snapshots.load(owner.caller_id, response_id, owner.reserve)
        return snapshot if snapshot and snapshot.response is not None else None

    async def _load_to_resume(self, owner: Owner, stored_id: str) -> Snapshot:
        refuse_misplaced(stored_id, self.resume_field, CHAT_ID, CONVERSATION_ID)
        snapshot = await self.find(owner, stored_id)
        if snapshot is None and await self.snapshots.response_arrives(owner.caller_id, stored_id):
            snapshot = await self.find(owner, stored_id)
        if snapshot:
            return snapshot
        if await self.snapshots.is_only_queued(owner.caller_id, stored_id):
            message = "That response is still being made, or was lost. Wait for it, or cancel it."
            raise bad_request(message, self.resume_field, "previous_response_not_finished")
        raise self.not_found("response", self.resume_field, "previous_response_not_found")

    def _going_on_from(self, earlier: Snapshot, draft: Draft) -> Draft:
        if earlier.response and TRIGGER_TYPE in draft.item_types:
            draft = _with_settings_of(earlier.response, draft)
        return super()._going_on_from(earlier, draft)

    # Remembering.

    def announced(self, owner: Owner, reply: ReplyBuilder) -> AbstractAsyncContextManager[None]:
        assert isinstance(reply, ResponsesReply)
        item_ids = [item.get("id") for items in reply.written() for item in items]
        ids = filter(None, [reply.id, conversation_of(reply.request), *item_ids])
        # The hook's time, and as much again for the writes.
        return announced(self._store, owner.caller_id, ids, 2 * self._settings.hook_timeout)

    async def remember_queued(self, owner: Owner, draft: Draft, reply: ResponsesReply) -> None:
        """Store a background response's input, which stands for it if it never ends."""
        if self._is_kept(draft):
            await self._put_response(owner, draft, reply.queued())
        elif conversation_id := conversation_of(reply.request):
            await self.conversation(owner, conversation_id).keep_response(reply.id, {})

    async def _remember(
        self, owner: Owner, draft: Draft, reply: ReplyBuilder, thread: StoredThread
    ) -> str | None:
        # A thread holds chat messages, which don't line up with items, so it is not kept.
        assert isinstance(reply, ResponsesReply)
        response = reply.reply()
        basis = basis_of(draft, response, reply.last_prompt_tokens())
        if owner.lane and not (conversation_of(response) or self._is_kept(draft)):
            await owner.lane.keep(owner, draft, response, basis)
        # A cancellation between these few writes would leave the turn half stored. Each is bounded.
        return await shielded(self._store_turn(owner, draft, response, basis))

    async def _store_turn(
        self, owner: Owner, draft: Draft, response: JSON, basis: PromptBasis
    ) -> str | None:
        conversation_id = conversation_of(response)
        with suppress(NoSuchConversation):
            if conversation_id and response["status"] != "failed":
                await self._add_turn(owner, draft, response)
            # A conversation has its reasoning among its items. A copy would outlast its deletion.
            await self._put_reasoning(owner, draft, [] if conversation_id else [response["output"]])
            if self._is_kept(draft):
                await self._put_response(owner, draft, response, basis)
                return str(response["id"])
        return None

    async def _add_turn(self, owner: Owner, draft: Draft, response: JSON) -> None:
        try:
            await self.conversation(owner, conversation_of(response)).end_turn(draft, response)
        except StoreError as error:
            logger.error("%s: the turn was not stored: %s", owner.run_id, error)
            raise _turn_not_stored() from None

    async def _put_response(
        self, owner: Owner, draft: Draft, response: JSON, basis: PromptBasis | None = None
    ) -> None:
        snapshot = Snapshot(
            draft.history + response["output"],
            response={**without(response, "output"), "store": True},
            output_length=len(response["output"]),
            basis=basis,
        )
        entries = await self._entries(owner, draft, response["id"], snapshot)
        if conversation_id := conversation_of(response):
            await self.conversation(owner, conversation_id).keep_response(response["id"], entries)
        else:
            await self._put_snapshot(owner, draft, entries)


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
    if TRIGGER_TYPE in draft.item_types and _has_early_trigger(draft.history):
        raise bad_request("A compaction_trigger must be the last item of 'input'.", "input")
    if not (draft.history or request.get("instructions") or earlier):
        message = "Missing required parameter: 'input'."
        raise bad_request(message, "input", "missing_required_parameter")


def _has_early_trigger(items: list[JSON]) -> bool:
    """Return whether a trigger is neither last, nor followed by the item that it led to."""
    return any(
        item.get("type") == TRIGGER_TYPE and following.get("type") != ITEM_TYPE
        for item, following in pairwise(items)
    )


def _with_settings_of(response: JSON, draft: Draft) -> Draft:
    """Fill in what a request for a summary leaves out, so that the cache hits."""
    settings = {
        "instructions": response.get("instructions"),
        "tools": [without_nulls(tool) for tool in response.get("tools") or ()],
        "reasoning": without_nulls(response.get("reasoning") or {}),
    }
    unset = {field: value for field, value in settings.items() if draft.body.get(field) is None}
    return draft.edit(**{field: value for field, value in unset.items() if value})


def _as_stream(draft: Draft) -> Draft:
    """Return a background request as the upstream is to get it."""
    if draft.body.get("background_options"):
        draft = draft.with_changes("ignored-background_options")
    return draft.edit(stream=True, background=None, background_options=None).caused_by(BACKGROUND)


def _turn_not_stored() -> GatewayError:
    message = "The answer could not be added to the conversation, since the gateway's store failed."
    # It has been paid for, and may be in the conversation after all.
    return GatewayError(503, message, code="store_unavailable").forbid_retry()
