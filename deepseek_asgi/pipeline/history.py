"""The two steps that use the store: recall before the attempts, and remember after them."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import ClassVar, NamedTuple

import anyio

from deepseek_asgi.errors import GatewayError, bad_request, unsupported
from deepseek_asgi.formats.codec import JSON, encode, without
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.formats.endings import FILTERED
from deepseek_asgi.formats.limits import check_values
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.formats.responses import stored_items
from deepseek_asgi.formats.sizes import measure
from deepseek_asgi.pipeline.buffers import Buffers
from deepseek_asgi.pipeline.reading import ReadBuffer
from deepseek_asgi.repairs.cache import declared_names, tool_order
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.safeguards import is_checked
from deepseek_asgi.state.reasoning import ReasoningMemory
from deepseek_asgi.state.snapshots import Snapshot, Snapshots, new_chat_id
from deepseek_asgi.state.store import Reserve, StoreError
from deepseek_asgi.state.tool_orders import ToolOrders

logger = logging.getLogger("deepseek_asgi")

# DeepSeek would answer 200 and ignore these, so the caller would lose something in silence.
_UNSUPPORTED_RESPONSES_FIELDS = {
    "background": "Background responses are not supported. Stream the response instead.",
    "conversation": "Conversation objects are not supported. Use previous_response_id instead.",
    "prompt": "Prompts that are stored at OpenAI are not supported. Send instructions instead.",
}


class Owner(NamedTuple):
    """The run for which the store is used."""

    run_id: str
    caller_id: str
    # Counts stored JSON that becomes part of the request against the run's bound.
    reserve: Reserve
    # For what is only read, which the bound on a request doesn't apply to.
    buffers: Buffers
    # Lets other work go first, if the request is large.
    pause: Callable[[], Awaitable[None]]


class StoredThread(NamedTuple):
    """The id under which an upstream keeps a conversation itself, and that upstream's name."""

    id: object = None
    upstream: str | None = None


class History(ABC):
    """Resumes and stores one format's conversations, its reasoning and the order of its tools."""

    # The field of a request that names the conversation to go on from.
    resume_field: ClassVar[str]

    def __init__(
        self,
        conversations: Snapshots,
        reasoning: ReasoningMemory | None,
        tool_orders: ToolOrders | None,
        stores_conversations: bool,
    ) -> None:
        self._snapshots = conversations
        self._reasoning = reasoning
        self._tool_orders = tool_orders
        self._stores_conversations = stores_conversations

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
            draft = draft.with_history(earlier.items + draft.history)
            draft = draft.replace(recalled_count=len(earlier.items), contexts=earlier.contexts)
        if self._reasoning and draft.thinks:
            await owner.pause()
            try:
                remembered = await self._reasoning.recall(
                    owner.caller_id, draft.turns, owner.reserve
                )
                if remembered:
                    draft = draft.replace(remembered=remembered, reserve=owner.reserve)
            except StoreError as error:
                logger.warning("%s: no reasoning was restored: %s", owner.run_id, error)
        if self._tool_orders and (draft.body.get("tools") or draft.body.get("functions")):
            draft = await _restore_tool_order(self._tool_orders, owner, draft)
        return draft, thread

    async def remember(
        self, owner: Owner, draft: Draft, reply: ReplyBuilder, thread: StoredThread
    ) -> str | None:
        """Store what a complete answer leaves for later. Return the conversation's id, if any."""
        if is_checked(draft) and FILTERED in reply.finish_reasons():
            return None
        if draft.hidden_instructions:
            # They are this turn's alone, and the thread would keep them.
            thread = StoredThread()
        outputs = reply.outputs()
        try:
            if self._reasoning and draft.thinks:
                await _remember_reasoning(self._reasoning, owner, draft, outputs)
            if not self._stores_conversations or draft.body.get("store") is False:
                return None
            stored_id, conversation = self._to_store(draft.history + outputs[0], reply, thread)
            await owner.pause()
            await self._snapshots.save(
                owner.caller_id,
                stored_id,
                conversation._replace(contexts=draft.contexts) if draft.contexts else conversation,
                draft.encoder,
                owner.buffers.max_per_caller,
            )
        except StoreError as error:
            logger.warning("%s: the answer was not stored: %s", owner.run_id, error)
            return None
        return stored_id

    @abstractmethod
    async def _load_to_resume(self, owner: Owner, stored_id: str) -> Snapshot: ...

    @abstractmethod
    def _to_store(
        self, items: list[JSON], reply: ReplyBuilder, thread: StoredThread
    ) -> tuple[str, Snapshot]: ...

    def _not_found(self, what: str, param: str | None, code: str) -> GatewayError:
        """Make one error for every cause, so that it tells nothing of other callers' ids."""
        if self._stores_conversations:
            causes = (
                "It may have expired, been evicted or deleted, or belong to another caller. With "
                "the memory store it is also lost at a restart, and unknown to other workers."
            )
        else:
            causes = "This gateway keeps no conversations. Send the whole history."
        return GatewayError(404, f"No such {what} was found. {causes}", code=code, param=param)


class ChatHistory(History):
    """Chats, which are resumed by `conversation_id`."""

    resume_field = "conversation_id"

    async def _load_to_resume(self, owner: Owner, stored_id: str) -> Snapshot:
        conversation = await self._snapshots.load(owner.caller_id, stored_id, owner.reserve)
        if conversation is None or conversation.response is not None:
            raise self._not_found("conversation", self.resume_field, "conversation_not_found")
        return conversation

    def _to_store(
        self, items: list[JSON], reply: ReplyBuilder, thread: StoredThread
    ) -> tuple[str, Snapshot]:
        *earlier, last_sent, answer = items
        if last_sent["role"] == "assistant" and last_sent.get("prefix"):
            # A prefix and what the model added to it are one message from now on.
            content = text_of(last_sent.get("content")) + (answer.get("content") or "")
            items = [*earlier, {**answer, "content": content}]
        return new_chat_id(), Snapshot(items, thread.id, thread.upstream)


class ResponsesHistory(History):
    """Responses, which are resumed by `previous_response_id`, and whose items can be named."""

    resume_field = "previous_response_id"

    async def recall(self, owner: Owner, draft: Draft) -> tuple[Draft, StoredThread]:
        request = draft.body
        for field, message in _UNSUPPORTED_RESPONSES_FIELDS.items():
            if request.get(field):
                raise unsupported(message, field)
        if not (draft.history or request.get("instructions") or request.get(self.resume_field)):
            message = "Missing required parameter: 'input'."
            raise bad_request(message, "input", "missing_required_parameter")
        draft = await self._resolve_references(owner, draft)
        return await super().recall(owner, draft)

    @asynccontextmanager
    async def read(self, owner: Owner, response_id: str) -> AsyncIterator[Snapshot]:
        """Give a stored response with its input, and count it as held until the block ends."""
        with ReadBuffer(owner.buffers, owner.caller_id) as buffer:
            conversation = await self._find(owner, response_id, buffer)
            if conversation is None:
                raise self._not_found("response", None, "response_not_found")
            yield conversation

    async def delete(self, owner: Owner, response_id: str) -> None:
        """Remove a stored response. Later ones that build on it stay whole."""
        if not await self._snapshots.delete_response(owner.caller_id, response_id):
            raise self._not_found("response", None, "response_not_found")

    async def _find(self, owner: Owner, response_id: str, buffer: ReadBuffer) -> Snapshot | None:
        return await self._snapshots.load_response(
            owner.caller_id, response_id, buffer.reserve, buffer.expect
        )

    async def _load_to_resume(self, owner: Owner, stored_id: str) -> Snapshot:
        conversation = await self._snapshots.load(owner.caller_id, stored_id, owner.reserve)
        if conversation is None or conversation.response is None:
            raise self._not_found("response", self.resume_field, "previous_response_not_found")
        return conversation

    def _to_store(
        self, items: list[JSON], reply: ReplyBuilder, thread: StoredThread
    ) -> tuple[str, Snapshot]:
        # A thread holds chat messages, which don't line up with items, so it is not kept.
        response = reply.reply()
        conversation = Snapshot(
            items,
            response={**without(response, "output"), "store": True},
            output_length=len(response["output"]),
        )
        return response["id"], conversation

    async def _resolve_references(self, owner: Owner, draft: Draft) -> Draft:
        times_named = Counter(item["id"] for item in draft.history if _is_reference(item))
        if not times_named:
            return draft
        found = await self._snapshots.load_items(owner.caller_id, list(times_named), owner.reserve)
        for item_id, item in found.items():
            # An item that is named many times is sent many times.
            if times_named[item_id] > 1:
                owner.reserve(len(encode(item)) * (times_named[item_id] - 1))
        listed = {item_id: times for item_id, times in times_named.items() if item_id not in found}
        found |= await self._load_listed(owner, listed)
        return draft.edit_items(lambda item: found[item["id"]] if _is_reference(item) else item)

    async def _load_listed(self, owner: Owner, times_named: dict[str, int]) -> dict[str, JSON]:
        """Return items by the ids that `input_items` gave them, which say where they are."""
        positions_by_response: dict[str, dict[str, int]] = {}
        for item_id in times_named:
            response_id, position = stored_items.place_of(item_id) or ("", 0)
            positions_by_response.setdefault(response_id, {})[item_id] = position
        found = {}
        values = 0
        with ReadBuffer(owner.buffers, owner.caller_id) as buffer:
            for response_id, positions in positions_by_response.items():
                conversation = await self._find(owner, response_id, buffer)
                inputs = conversation.input if conversation else []
                await anyio.lowlevel.checkpoint()
                for item_id, position in positions.items():
                    if position >= len(inputs):
                        raise self._not_found(
                            f"item ({item_id[:100]!r})", "input", "item_not_found"
                        )
                    # Of all that was read, only this becomes part of the request.
                    item = found[item_id] = inputs[position]
                    owner.reserve(len(encode(item)) * times_named[item_id])
                    values += measure(item).values * times_named[item_id]
                    check_values(values)
        return found


def _is_reference(item: JSON) -> bool:
    return item.get("type") == "item_reference" or not (item.get("type") or item.get("role"))


async def _restore_tool_order(orders: ToolOrders, owner: Owner, draft: Draft) -> Draft:
    names = declared_names(draft)
    if len(names) < 2:
        return draft
    order = await orders.first_order(owner.run_id, owner.caller_id, names)
    if not order:
        return draft
    # Now, for all the upstreams: the positions no longer hold once a request is translated.
    return tool_order.repair(draft.replace(tool_order=order)).with_changes(tool_order.name)


async def _remember_reasoning(
    memory: ReasoningMemory, owner: Owner, draft: Draft, outputs: list[list[JSON]]
) -> None:
    new_turns = []
    for output in outputs:
        if any(turn.call_ids for turn in draft.dialect.turns(output)):
            await owner.pause()
            # It is read in its place, since the id of a legacy `function_call` depends on that.
            turns = draft.dialect.turns(draft.history + output)
            new_turns += [turn for turn in turns if turn.start >= len(draft.history)]
    await memory.remember(owner.caller_id, new_turns, draft.remembered)
