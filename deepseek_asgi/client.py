"""`DeepSeekClient`, for calling DeepSeek from your own code."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from functools import cached_property
from typing import Any, Self, Unpack

from deepseek_asgi.backends.base import UpstreamRequest
from deepseek_asgi.backends.remote import RemoteBackend
from deepseek_asgi.errors import unsupported
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, encode, without_nulls
from deepseek_asgi.formats.models import MODELS_PATH, read_models
from deepseek_asgi.keywords import ClientKeywords
from deepseek_asgi.pipeline import Pipeline
from deepseek_asgi.pipeline.failover import Failover
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.repairer import Repairer
from deepseek_asgi.settings import ClientSettings


class DeepSeekClient(RemoteBackend):
    """A client for DeepSeek, or with `profile="generic"` for another server with OpenAI's routes.

    Call it from your own code, or pass it to the middleware as `backend=`. A failure raises
    `GatewayError`.

    `api_key` and `base_url` default to DEEPSEEK_API_KEY and DEEPSEEK_BASE_URL.
    `models` maps the models that are asked for to the server's own names, with `"*"` for the rest.
    """

    def __init__(
        self,
        api_key: str | None = None,
        base_url: str | None = None,
        *,
        models: Mapping[str, str] | None = None,
        **settings: Unpack[ClientKeywords],
    ) -> None:
        unknown = settings.keys() - set(ClientSettings.__struct_fields__)
        if unknown:
            raise TypeError(f"DeepSeekClient() got an unexpected keyword argument {min(unknown)!r}")
        given = without_nulls(dict(settings))
        super().__init__(api_key, base_url, models or {}, ClientSettings(**given))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def chat(self, **request: Any) -> JSON:
        """Return the chat completion for OpenAI's chat parameters, with the gateway's repairs."""
        body = _chat_body(request, stream=False)
        async with self._pipeline.start(CHAT.name) as run:
            await run.prepare(CHAT, body)
            return await run.result()

    async def stream(self, **request: Any) -> AsyncGenerator[JSON, None]:
        """Yield the chunks of a streamed chat completion. One that is cut short raises."""
        body = _chat_body(request, stream=True)
        async with self._pipeline.start(CHAT.name) as run:
            await run.prepare(CHAT, body)
            async with aclosing(run.events()) as batches:
                async for batch in batches:
                    for chunk in batch:
                        yield chunk

    async def models(self) -> list[JSON]:
        """Return the entries of the server's model list."""
        return read_models(await self._pipeline.fetch(UpstreamRequest(MODELS_PATH)))

    async def aclose(self) -> None:
        """Close the connections. Calls in flight fail with `shutting_down`, and later ones work."""
        self._pipeline.cancel_runs()
        await super().aclose()

    @cached_property
    def _pipeline(self) -> Pipeline:
        # The DeepSeek account is the user's own, so its files and hosted tools are open to them.
        policy = Policy(allow_file_ids=True, allow_server_tools=True)
        return Pipeline(Failover([self]), Repairer(policy))


def _chat_body(request: JSON, stream: bool) -> bytes:
    if request.get("conversation_id"):
        message = "DeepSeekClient keeps no conversations. Send the whole history."
        raise unsupported(message, "conversation_id")
    return encode({**request, "stream": stream})
