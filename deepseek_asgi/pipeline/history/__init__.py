"""The two steps that use the store: recall before the attempts, and remember after them."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct
from msgspec.structs import replace

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.base import AssistantTurn, Format
from deepseek_asgi.formats.blocks import Block
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.endings import FILTERED
from deepseek_asgi.formats.prefixes import spelled_blocks
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.pipeline.buffers import Buffers
from deepseek_asgi.repairs.cache import declared_names, tool_order
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.safeguards import is_checked
from deepseek_asgi.repairs.trail import STORE
from deepseek_asgi.settings import Settings
from deepseek_asgi.state.erasure import Erased, Fence
from deepseek_asgi.state.memory.prefixes import MemoryPrefixes
from deepseek_asgi.state.reasoning import ReasoningMemory
from deepseek_asgi.state.snapshots import Snapshot, Snapshots
from deepseek_asgi.state.store import Reserve, Store, StoreError
from deepseek_asgi.state.tool_orders import ToolOrders

if TYPE_CHECKING:
    from deepseek_asgi.pipeline.history.lanes import Lane

logger = logging.getLogger("deepseek_asgi")


class Owner(Struct, frozen=True):
    """The run for which the store is used."""

    run_id: str
    caller_id: str
    # By the monotonic clock.
    started_at: float
    # Counts stored JSON that becomes part of the request against the run's bound.
    reserve: Reserve
    # For what is only read, which the bound on a request doesn't apply to.
    buffers: Buffers
    # Lets other work go first, if the request is large.
    pause: Callable[[], Awaitable[None]]
    # For a turn on a WebSocket: where a response that is not stored is kept for the next turn.
    lane: "Lane | None" = None

    def fence(self, store: Store) -> Fence:
        """Return what the run's writes go through, so that they heed an erasure."""
        return Fence(store, self.caller_id, self.started_at)


class StoredThread(Struct, frozen=True):
    """The id under which an upstream keeps a conversation itself, and that upstream's name."""

    id: object = None
    upstream: str | None = None


class History(ABC):
    """Resumes and stores one format's histories, its reasoning and the order of its tools."""

    # The field of a request that names the history to go on from.
    resume_field: ClassVar[str]

    def __init__(
        self,
        store: Store,
        settings: Settings,
        reasoning: ReasoningMemory | None,
        tool_orders: ToolOrders | None,
        prefixes: MemoryPrefixes | None,
    ) -> None:
        self._store = store
        self._settings = settings
        self.snapshots = Snapshots(store)
        self._reasoning = reasoning
        self._tool_orders = tool_orders
        self._prefixes = prefixes

    def prefixes(self, caller_id: str, format: Format) -> list[Sequence[Block]]:
        """Return the starts of the histories that a caller has stored lately, if they are kept."""
        return self._prefixes.get(caller_id, format.name) if self._prefixes else []

    async def recall(self, owner: Owner, draft: Draft) -> tuple[Draft, StoredThread]:
        """Return the request with all that the store holds for it, and any upstream's thread."""
        thread = StoredThread()
        stored_id = draft.body.get(self.resume_field)
        if self.resume_field in draft.body:
            draft = draft.edit(**{self.resume_field: None})
        # An empty id is a form's way of saying that there is none yet.
        if stored_id:
            earlier = await self._load_to_resume(owner, stored_id)
            # A thread would be sent only the new messages, and so not the hidden instructions.
            if not draft.hidden_instructions:
                thread = StoredThread(earlier.thread_id, earlier.thread_upstream)
            draft = self._going_on_from(earlier, draft)
        draft = draft.caused_by(STORE)
        if self._reasoning and draft.thinks:
            draft = await _with_remembered_reasoning(self._reasoning, owner, draft)
        if self._tool_orders and (draft.body.get("tools") or draft.body.get("functions")):
            draft = await _restore_tool_order(self._tool_orders, owner, draft)
        return draft, thread

    def _going_on_from(self, earlier: Snapshot, draft: Draft) -> Draft:
        return draft.following(earlier.items, earlier.contexts)

    async def remember(
        self, owner: Owner, draft: Draft, reply: ReplyBuilder, thread: StoredThread
    ) -> str | None:
        """Store what an answer leaves for later. Return the id of its history, if that is kept."""
        if is_checked(draft) and FILTERED in reply.finish_reasons():
            return None
        try:
            return await self._remember(owner, draft, reply, thread)
        except Erased:
            return None
        except StoreError as error:
            logger.warning("%s: the answer was not stored: %s", owner.run_id, error)
            return None

    def announced(self, owner: Owner, reply: ReplyBuilder) -> AbstractAsyncContextManager[None]:
        """Return a block during which other requests wait for the reply's ids."""
        raise NotImplementedError("only a response outlives its client")

    @abstractmethod
    async def _remember(
        self, owner: Owner, draft: Draft, reply: ReplyBuilder, thread: StoredThread
    ) -> str | None: ...

    @abstractmethod
    async def _load_to_resume(self, owner: Owner, stored_id: str) -> Snapshot: ...

    async def _put_reasoning(self, owner: Owner, draft: Draft, outputs: list[list[JSON]]) -> None:
        if self._reasoning and draft.thinks:
            new_turns = await _turns_with_calls(owner, draft, outputs)
            if entries := self._reasoning.entries(new_turns, draft.remembered):
                await owner.fence(self._store).put(entries, self._reasoning.ttl)

    def _is_kept(self, draft: Draft) -> bool:
        return self._settings.conversations and draft.body.get("store") is not False

    async def _entries(
        self, owner: Owner, draft: Draft, stored_id: str, snapshot: Snapshot
    ) -> dict[str, bytes]:
        await owner.pause()
        if draft.contexts:
            snapshot = replace(snapshot, contexts=draft.contexts)
        max_bytes = owner.buffers.max_per_caller
        return snapshot.as_entries(stored_id, draft.encoder, draft.sent_blocks, max_bytes)

    async def _put_snapshot(self, owner: Owner, draft: Draft, entries: dict[str, bytes]) -> None:
        """Store a snapshot's entries, and keep the start of its history ready for the next turn."""
        ttl = self._settings.snapshot_ttl
        if not (self._prefixes and draft.sent_blocks):
            await owner.fence(self._store).put(entries, ttl)
            return
        await owner.pause()
        blocks = spelled_blocks(draft.format, draft.sent.body, draft.sent_blocks)
        await owner.fence(self._store).put(entries, ttl)
        # Straight after the write, so that it heeds an erasure as that does.
        self._prefixes.keep(owner.caller_id, draft.format.name, blocks, ttl)

    def not_found(self, what: str, param: str | None, code: str) -> GatewayError:
        """Make one error for every cause, so that it tells nothing of other callers' ids."""
        if self._settings.conversations:
            causes = (
                "It may have expired, been evicted or deleted, or belong to another caller. With "
                "the memory store it is also lost at a restart, and unknown to other workers."
            )
        else:
            causes = "This gateway keeps no conversations. Send the whole history."
        return GatewayError(404, f"No such {what} was found. {causes}", code=code, param=param)


async def _with_remembered_reasoning(memory: ReasoningMemory, owner: Owner, draft: Draft) -> Draft:
    await owner.pause()
    try:
        remembered = await memory.recall(owner.caller_id, draft.turns, owner.reserve)
    except StoreError as error:
        logger.warning("%s: no reasoning was restored: %s", owner.run_id, error)
        return draft
    return draft.replace(remembered=remembered, reserve=owner.reserve) if remembered else draft


async def _restore_tool_order(orders: ToolOrders, owner: Owner, draft: Draft) -> Draft:
    names = declared_names(draft)
    if len(names) < 2:
        return draft
    order = await orders.first_order(owner.run_id, owner.caller_id, names)
    if not order:
        return draft
    # Now, for all the upstreams: the positions no longer hold once a request is translated.
    return tool_order.repair(draft.replace(tool_order=order)).with_changes(tool_order.name)


async def _turns_with_calls(
    owner: Owner, draft: Draft, outputs: list[list[JSON]]
) -> list[AssistantTurn]:
    new_turns = []
    for output in outputs:
        if any(turn.call_ids for turn in draft.dialect.turns(output)):
            await owner.pause()
            # It is read in its place, since the id of a legacy `function_call` depends on that.
            turns = draft.dialect.turns(draft.history + output)
            new_turns += [turn for turn in turns if turn.start >= len(draft.history)]
    return new_turns
