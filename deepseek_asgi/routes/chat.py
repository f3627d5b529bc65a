"""Chat completions, resumed by `conversation_id`."""

from deepseek_asgi.formats.base import text_of
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.relay import Relay
from deepseek_asgi.routes.conversation import ConversationGeneration, not_found
from deepseek_asgi.state.conversations import Conversation, new_conversation_id


class ChatGeneration(ConversationGeneration):
    format = CHAT
    resume_field = "conversation_id"

    async def load(self, stored_id: str) -> Conversation:
        reserve = self.exchange.share.take
        conversation = await self.services.conversations.load(self.caller_id, stored_id, reserve)
        if conversation is None or conversation.response is not None:
            raise not_found(
                self.services, "conversation", self.resume_field, "conversation_not_found"
            )
        return conversation

    def to_store(self, history: list[JSON], relay: Relay) -> tuple[str, Conversation]:
        *earlier, question, answer = history
        if question["role"] == "assistant" and question.get("prefix"):
            # A prefix and what the model added to it are one message from now on.
            content = text_of(question.get("content")) + (answer.get("content") or "")
            history = [*earlier, {**answer, "content": content}]
        return new_conversation_id(), Conversation(history, relay.thread)
