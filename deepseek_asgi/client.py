"""Calling DeepSeek from your own code, with no gateway in between."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cached_property
from typing import Any, Self

from deepseek_asgi.backends.protocol import Call, Context, fetch
from deepseek_asgi.backends.remote import RemoteBackend
from deepseek_asgi.errors import unsupported
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.models import read_models
from deepseek_asgi.relay import Relay
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.table import Repairs
from deepseek_asgi.validation import Validator


class DeepSeekClient(RemoteBackend):
    """Pass it as `backend=`, or call it from your own routes. Failures raise `GatewayError`.

    `models` gives this upstream's names for the models that callers ask for; `"*"` is for the rest.
    """

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def chat(self, **request: Any) -> JSON:
        """Answer an OpenAI chat request, with the same repairs as the middleware."""
        relay = self._relay({**request, "stream": False})
        await relay.finish()
        return relay.answer.reply()

    async def stream(self, **request: Any) -> AsyncGenerator[JSON, None]:
        """The same as chunks. An answer that is cut short raises."""
        relay = self._relay({**request, "stream": True})
        async with aclosing(relay.events()) as batches:
            async for batch in batches:
                relay.context.has_answered = True
                for chunk in batch:
                    yield chunk
        for chunk in relay.answer.closing_events():
            yield chunk

    async def models(self) -> list[JSON]:
        return read_models(await fetch(self, Call("/models", None, Context())))

    @cached_property
    def _repairs(self) -> Repairs:
        # The account is the caller's own, so nothing of it needs guarding.
        return Repairs(Policy(allow_file_ids=True, allow_server_tools=True))

    @cached_property
    def _validator(self) -> Validator:
        return Validator()

    def _relay(self, request: JSON) -> Relay:
        if request.get("conversation_id"):
            message = "DeepSeekClient keeps no conversations. Send the whole history."
            raise unsupported(message, "conversation_id")
        draft = self._repairs.read(CHAT, encode(request))
        repaired = self._repairs.repair(
            self._repairs.resolve_model(draft, self.profile), self.profile
        )
        return Relay(self, request, repaired, Context(), self._validator)
