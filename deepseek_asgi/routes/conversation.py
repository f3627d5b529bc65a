"""What chat and Responses share: a history that can be resumed, and reasoning that is put back."""

import logging
from abc import ABC, abstractmethod
from typing import ClassVar

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.base import Dialect
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.relay import Relay
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.routes.generation import Generation
from deepseek_asgi.services import Services
from deepseek_asgi.state.conversations import Conversation
from deepseek_asgi.state.store import StoreError

logger = logging.getLogger("deepseek_asgi")


class ConversationGeneration(Generation, ABC):
    format: ClassVar[Dialect]
    # The field that names the history to go on from.
    resume_field: ClassVar[str]

    @abstractmethod
    async def load(self, stored_id: str) -> Conversation: ...

    @abstractmethod
    def to_store(self, history: list[JSON], relay: Relay) -> tuple[str, Conversation]: ...

    async def recall(self, draft: Draft) -> Draft:
        if self.resume_field in draft.body:
            stored_id = draft.body[self.resume_field]
            draft = draft.edit(**{self.resume_field: None})
            # An empty id is a form's way of saying that there is none yet.
            if stored_id:
                earlier, context = await self.load(stored_id), self.exchange.context
                context.recalled, context.thread = len(earlier.items), earlier.thread
                draft = draft.with_history(earlier.items + draft.history)
                draft = draft.replace(recalled=context.recalled)
        if self.services.keeps_reasoning and draft.thinks:
            try:
                if remembered := await self.services.reasoning.recall(self.caller_id, draft.turns):
                    return draft.replace(remembered=remembered)
            except StoreError as error:
                logger.warning("%s: no reasoning was restored: %s", self.exchange.id, error)
        return draft

    async def remember(self, draft: Draft, relay: Relay) -> None:
        outputs, stored_id = relay.answer.outputs(), None
        try:
            if self.services.keeps_reasoning and draft.thinks:
                await self._remember_reasoning(draft, outputs)
            if self.services.settings.conversations and draft.body.get("store") is not False:
                new_id, conversation = self.to_store(draft.history + outputs[0], relay)
                await self.services.conversations.save(self.caller_id, new_id, conversation)
                stored_id = new_id
        except StoreError as error:
            logger.warning("%s: the answer was not stored: %s", self.exchange.id, error)
        relay.answer.mark_stored(stored_id)

    async def _remember_reasoning(self, draft: Draft, outputs: list[list[JSON]]) -> None:
        history, turns = draft.history, self.format.turns
        # A turn is read in its place, since the id of a legacy `function_call` depends on that.
        new_turns = [
            turn
            for output in outputs
            if any(turn.call_ids for turn in turns(output))
            for turn in turns(history + output)
            if turn.start >= len(history)
        ]
        await self.services.reasoning.remember(self.caller_id, new_turns, draft.remembered)


def not_found(services: Services, what: str, param: str | None, code: str) -> GatewayError:
    """One answer for every cause, so that it tells nothing of other callers' ids."""
    causes = (
        "It may have expired, been evicted or deleted, or belong to another caller. With the "
        "memory store it is also lost at a restart, and unknown to other workers."
        if services.settings.conversations
        else "This gateway keeps no conversations. Send the whole history."
    )
    return GatewayError(404, f"No such {what} was found. {causes}", code=code, param=param)
