"""The backend for DeepSeek, and for other servers with OpenAI's routes."""

from collections.abc import Mapping
from typing import Literal

from deepseek_asgi.backends.endpoint import Endpoint
from deepseek_asgi.backends.protocol import Batches, Call
from deepseek_asgi.backends.retry import with_retries
from deepseek_asgi.backends.transport import Timeouts, Transport
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.repairs.profiles import DEEPSEEK, GENERIC

MAX_RETRIES = 2


class RemoteBackend:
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

    def __repr__(self) -> str:
        return f"{type(self).__name__}(base_url={self.base_url!r}, profile={self.profile.name!r})"

    async def aclose(self) -> None:
        await self._transport.aclose()

    def send(self, call: Call) -> Batches:
        if self._own_names and call.body is not None:
            asked = call.body["model"]
            name = self._own_names.get(asked) or self._own_names.get("*", asked)
            if name != asked:
                call.body = {**call.body, "model": name}
                call.context.changes.append("upstream-model")
        return with_retries(self._transport.attempt, call, self._max_retries)
