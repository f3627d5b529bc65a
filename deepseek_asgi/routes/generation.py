"""The way of a request that generates text: recall, repair, relay, remember."""

import time
from contextlib import aclosing
from typing import ClassVar

from deepseek_asgi.exchange import Exchange
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.completions import COMPLETIONS
from deepseek_asgi.quotas import check_model
from deepseek_asgi.relay import Relay
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.responder import Reply
from deepseek_asgi.services import Services
from deepseek_asgi.streaming import Frame, Frames


class Generation:
    """As it stands, text completions, which have no history."""

    format: ClassVar[Format] = COMPLETIONS

    def __init__(self, services: Services, exchange: Exchange) -> None:
        self.services = services
        self.exchange = exchange
        self.caller_id = exchange.caller.id

    @classmethod
    async def answer(cls, services: Services, exchange: Exchange) -> Reply:
        draft = services.repairs.read(cls.format, exchange.body)
        exchange.body, exchange.request = b"", draft.body
        exchange.context.requested_model = draft.body["model"]
        exchange.draft = draft = services.repairs.resolve_model(
            draft, services.backend.naming_profile
        )
        check_model(exchange)
        generation = cls(services, exchange)
        exchange.draft = draft = await generation.recall(draft)
        return generation._frames(draft) if draft.body.get("stream") else generation._whole(draft)

    async def recall(self, draft: Draft) -> Draft:
        """Add what the store holds for this request."""
        return draft

    async def remember(self, draft: Draft, relay: Relay) -> None:
        """Store what a whole answer leaves for later requests."""

    async def _whole(self, draft: Draft) -> JSON:
        await anext(self._frames(draft), None)
        return self.exchange.relays[-1].answer.reply()

    async def _frames(self, draft: Draft) -> Frames:
        """Get the answer. If it is not a stream, nothing is yielded."""
        services, exchange = self.services, self.exchange
        for attempt in services.backend.attempts(exchange.context):
            with attempt as upstream:
                repaired = services.repairs.repair(draft, upstream.profile)
                backend = services.slots.around(services.quotas.around(upstream, exchange))
                relay = Relay(
                    backend, exchange.request, repaired, exchange.context, services.validator
                )
                exchange.relays.append(relay)
                async with aclosing(relay.events()) as batches:
                    async for events in batches:
                        if exchange.first_token_at is None and relay.has_output():
                            exchange.first_token_at = time.monotonic()
                        frame = Frame(relay.answer.frame(events))
                        # Decoded, they would be much of what a stalled client costs.
                        events.clear()
                        yield frame
                break
        # Before the client sees the end, since its next request may follow at once.
        await self.remember(draft, relay)
        if draft.body.get("stream"):
            yield Frame(relay.answer.frame(relay.answer.closing_events(), last=True))
            exchange.is_delivered = True
