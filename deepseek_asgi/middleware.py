"""The middleware: takes our routes, and leaves all else to the host."""

import asyncio
import os
from typing import TYPE_CHECKING, Any

from starlette.types import ASGIApp, Receive, Scope, Send

from deepseek_asgi.auth import Auth
from deepseek_asgi.backends.failover import Failover
from deepseek_asgi.backends.protocol import Backend
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.gateway import Gateway
from deepseek_asgi.lifespan import fail_startup
from deepseek_asgi.services import Services
from deepseek_asgi.settings import COMMAND_FIELDS, Settings, from_mapping, from_variables
from deepseek_asgi.state.store import Store
from deepseek_asgi.usage.hook import OnUsage

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


class DeepSeekMiddleware:
    """Serves OpenAI's routes under `prefix`, answered by DeepSeek.

    Any other setting in docs/configuration.md is a keyword too. Keywords outrank the environment.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        auth: Auth | None = None,
        api_key: str | None = None,
        base_url: str | None = None,
        prefix: str | None = None,
        store: Store | str | None = None,
        backend: Backend | Failover | str | None = None,
        on_usage: OnUsage | None = None,
        registry: "CollectorRegistry | None" = None,
        **settings: Any,
    ) -> None:
        self.app = app
        settings |= {"api_key": api_key, "base_url": base_url, "prefix": prefix}
        parts: dict[str, Any] = {"auth": auth, "on_usage": on_usage, "registry": registry}
        for name, value in (("store", store), ("backend", backend)):
            (settings if isinstance(value, str) else parts)[name] = value
        self._gateway: Gateway | ConfigurationError
        try:
            self._gateway = Gateway(app, Services(_settings(settings), **parts))
        except ConfigurationError as error:
            if not _is_loop_running():
                raise
            # `add_middleware` builds us inside the server's first call, where only the lifespan
            # protocol can stop it.
            self._gateway = error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gateway = self._gateway
        if isinstance(gateway, ConfigurationError):
            if scope["type"] == "lifespan":
                await fail_startup(gateway, receive, send)
            raise ConfigurationError(*gateway.args)
        await gateway(scope, receive, send)

    async def aclose(self) -> None:
        """Close connections now. The lifespan does this, and so does the end of the event loop."""
        if isinstance(self._gateway, Gateway):
            await self._gateway.services.aclose()


def _settings(keywords: dict[str, Any]) -> Settings:
    given = from_mapping(keywords)
    if misplaced := given.keys() & COMMAND_FIELDS:
        raise ConfigurationError(f"{min(misplaced)} is a setting of `deepseek-asgi serve` only.")
    return Settings(**from_variables(os.environ) | given)


def _is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
