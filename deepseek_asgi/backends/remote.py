"""The backend for DeepSeek, and for other servers with OpenAI's routes."""

from collections.abc import Mapping

from deepseek_asgi.backends.base import Backend, UpstreamRequest, UpstreamResponse
from deepseek_asgi.backends.endpoint import Endpoint
from deepseek_asgi.backends.timeouts import Timeouts
from deepseek_asgi.backends.transport import Transport
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.repairs.profiles import DEEPSEEK, GENERIC
from deepseek_asgi.settings import MAX_RETRIES, ClientSettings

_PROFILES = {"deepseek": DEEPSEEK, "generic": GENERIC}


class RemoteBackend(Backend):
    """Sends requests to a server over HTTP."""

    def __init__(
        self,
        api_key: str | None,
        base_url: str | None,
        model_names: Mapping[str, str],
        settings: ClientSettings,
    ) -> None:
        if settings.profile not in _PROFILES:
            raise ConfigurationError(
                f'profile must be "deepseek" or "generic", not {settings.profile!r}.'
            )
        if settings.max_retries not in range(MAX_RETRIES + 1):
            raise ConfigurationError(f"max_retries must be from 0 to {MAX_RETRIES}.")
        if not isinstance(settings.responses_via_chat, bool):
            raise ConfigurationError("responses_via_chat must be True or False.")
        self.profile = _PROFILES[settings.profile]
        self.responses_via_chat = settings.responses_via_chat
        self.model_names = dict(model_names)
        self.max_retries = settings.max_retries
        endpoint = Endpoint(api_key, base_url, self.profile)
        self.base_url = endpoint.base_url
        timeouts = Timeouts(
            connect=settings.connect_timeout,
            first_token=settings.first_token_timeout,
            between_tokens=settings.between_tokens_timeout,
            total=settings.total_timeout,
        )
        self._endpoint = endpoint
        self._transport = Transport(endpoint, timeouts)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(base_url={self.base_url!r}, profile={self.profile.name!r})"

    def send(self, request: UpstreamRequest) -> UpstreamResponse:
        return self._transport.send(request)

    def secret(self) -> str:
        # Another server's key may well be a word that anyone can guess.
        return self._endpoint.api_key if self.profile.needs_deepseek_key else ""

    async def pause(self, seconds: float) -> None:
        await self._transport.pause(seconds)

    async def aclose(self) -> None:
        await self._transport.aclose()
