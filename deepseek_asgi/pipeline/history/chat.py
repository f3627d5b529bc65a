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
        snapshot = await self._snapshots.load(owner.caller_id, stored_id, owner.reserve)
        if snapshot is None or snapshot.response is not None:
            raise self.not_found("conversation", self.resume_field, "conversation_not_found")
        return snapshot

    def _to_store(
        self, items: list[JSON], reply: ReplyBuilder, thread: StoredThread
    ) -> tuple[str, Snapshot]:
        *earlier, last_sent, answer = items
        if last_sent["role"] == "assistant" and last_sent.get("prefix"):
            # A prefix and what the model added to it are one message from now on.
            content = text_of(last_sent.get("content")) + (answer.get("content") or "")
            items = [*earlier, {**answer, "content": content}]
        return new_chat_id(), Snapshot(items, thread.id, thread.upstream)
