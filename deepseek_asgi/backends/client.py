"""The backend for DeepSeek, and for other servers with OpenAI's routes."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, Literal, Self

from deepseek_asgi.backends.endpoint import Endpoint
from deepseek_asgi.backends.protocol import Batches, Call, Context, fetch
from deepseek_asgi.backends.retry import with_retries
from deepseek_asgi.backends.transport import Timeouts, Transport
from deepseek_asgi.errors import ConfigurationError, unsupported
from deepseek_asgi.relay import Relay
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.profiles import DEEPSEEK, GENERIC
from deepseek_asgi.repairs.table import Repairs
from deepseek_asgi.validation import Validator
from deepseek_asgi.wire.chat import CHAT
from deepseek_asgi.wire.codec import JSON, encode
from deepseek_asgi.wire.models import read_models

MAX_RETRIES = 2


class DeepSeekClient:
    """Pass it as `backend=`, or call it from your own routes. Failures raise `GatewayError`.

    `models` gives this upstream's names for the models that callers ask for; `"*"` is for the rest.
    """

    def __init__(
        self,
        api_key: str | None = None,
        base_url: str | None = None,
        *,
        profile: Literal["deepseek", "generic"] = "deepseek",
        models: Mapping[str, str] | None = None,
        connect_timeout: float = Timeouts.connect,
        first_token_timeout: float = Timeouts.first_token,
        between_tokens_timeout: float = Timeouts.between_tokens,
        total_timeout: float = Timeouts.total,
        max_retries: int = MAX_RETRIES,
    ) -> None:
        if profile not in ("deepseek", "generic"):
            raise ConfigurationError(f'profile must be "deepseek" or "generic", not {profile!r}.')
        if max_retries not in range(MAX_RETRIES + 1):
            raise ConfigurationError(f"max_retries must be from 0 to {MAX_RETRIES}.")
        seconds = (connect_timeout, first_token_timeout, between_tokens_timeout, total_timeout)
        self.profile = DEEPSEEK if profile == "deepseek" else GENERIC
        endpoint = Endpoint(api_key, base_url, self.profile)
        self.base_url = endpoint.base_url
        self._transport = Transport(endpoint, Timeouts(*seconds))
        self._own_names = dict(models or {})
        self._max_retries = max_retries
        self._repairs = Repairs(Policy(allow_file_ids=True, allow_server_tools=True))
        self._validator = Validator()

    def __repr__(self) -> str:
        return f"DeepSeekClient(base_url={self.base_url!r}, profile={self.profile.name!r})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()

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

    def send(self, call: Call) -> Batches:
        if self._own_names and call.body is not None:
            asked = call.body["model"]
            name = self._own_names.get(asked) or self._own_names.get("*", asked)
            if name != asked:
                call.body = {**call.body, "model": name}
                call.context.changes.append("upstream-model")
        return with_retries(self._transport.attempt, call, self._max_retries)

    def _relay(self, request: JSON) -> Relay:
        if request.get("conversation_id"):
            message = "DeepSeekClient keeps no conversations. Send the whole history."
            raise unsupported(message, "conversation_id")
        draft = self._repairs.read(CHAT, encode(request))
        mended = self._repairs.mend(self._repairs.name_model(draft, self.profile), self.profile)
        return Relay(self, request, mended, Context(), self._validator)
