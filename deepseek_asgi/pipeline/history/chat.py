"""Chats, which are resumed by `conversation_id`."""

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.formats.ids import CHAT_ID, CONVERSATION_ID, new_chat_id, refuse_misplaced
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.pipeline.history import History, Owner, StoredThread
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.state.snapshots import Snapshot


class ChatHistory(History):
    """The history of chat completions."""

    resume_field = "conversation_id"

    async def recall(self, owner: Owner, draft: Draft) -> tuple[Draft, StoredThread]:
        if "conversation" in draft.body:
            refuse_misplaced(draft.body["conversation"], "conversation", CHAT_ID, CONVERSATION_ID)
        return await super().recall(owner, draft)

    async def _load_to_resume(self, owner: Owner, stored_id: str) -> Snapshot:
        refuse_misplaced(stored_id, self.resume_field, CONVERSATION_ID)
        snapshot = await self.snapshots.load(owner.caller_id, stored_id, owner.reserve)
        if snapshot is None or snapshot.response is not None:
            raise self.not_found("conversation", self.resume_field, "conversation_not_found")
        return snapshot

    async def _remember(
        self, owner: Owner, draft: Draft, reply: ReplyBuilder, thread: StoredThread
    ) -> str | None:
        outputs = reply.outputs()
        await self._put_reasoning(owner, draft, outputs)
        if not self._is_kept(draft):
            return None
        if draft.hidden_instructions:
            # They are this turn's alone, and the thread would keep them.
            thread = StoredThread()
        chat_id = new_chat_id()
        snapshot = Snapshot(_joined(draft.history + outputs[0]), thread.id, thread.upstream)
        entries = await self._entries(owner, draft, chat_id, snapshot)
        await self._put_snapshot(owner, draft, entries)
        return chat_id


def _joined(messages: list[JSON]) -> list[JSON]:
    """Return a history in which a prefix and what the model has added to it are one message."""
    *earlier, last_sent, answer = messages
    if not (last_sent["role"] == "assistant" and last_sent.get("prefix")):
        return messages
    content = text_of(last_sent.get("content")) + (answer.get("content") or "")
    return [*earlier, {**answer, "content": content}]
