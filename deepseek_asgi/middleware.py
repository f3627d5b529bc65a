"""The two ways to serve a gateway: as a middleware in a host app, and as an app of its own."""

import asyncio
from typing import Any, Unpack

from starlette.types import ASGIApp, Receive, Scope, Send

from deepseek_asgi.asgi.access import AccessControl, checked_auth
from deepseek_asgi.asgi.app import GatewayApp, no_host
from deepseek_asgi.asgi.lifespan import fail_startup
from deepseek_asgi.auth import own_keys
from deepseek_asgi.core import Core
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.gateway import Gateway
from deepseek_asgi.keywords import MiddlewareKeywords
from deepseek_asgi.settings import mount_settings


class DeepSeekMiddleware:
    """ASGI middleware that serves OpenAI's routes under `prefix`, answered by DeepSeek.

    All other requests go to `app`. `auth` is required, and says who may call. Every setting in
    docs/configuration.md is a keyword, and keywords outrank the environment. With `gateway`, the
    settings are that gateway's, and only those that say where and to whom it is served are taken.
    """

    def __init__(self, app: ASGIApp, **keywords: Unpack[MiddlewareKeywords]) -> None:
        self.app = app
        self._gateway_app: GatewayApp | ConfigurationError
        try:
            self._gateway_app = _build(app, dict(keywords))
        except ConfigurationError as error:
            # `add_middleware` builds us inside the server's first call, where only the lifespan
            # protocol can stop it. No lifespan reaches an app under a `Mount`.
            if app is no_host or not _is_loop_running():
                raise
            self._gateway_app = error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if isinstance(self._gateway_app, ConfigurationError):
            if scope["type"] == "lifespan":
                await fail_startup(self._gateway_app, receive, send)
            raise ConfigurationError(*self._gateway_app.args)
        await self._gateway_app(scope, receive, send)

    async def aclose(self) -> None:
        """Close connections now. The lifespan does this, and so does the end of the event loop.

        Requests in flight fail with `shutting_down`, and later ones open new connections.
        """
        if isinstance(self._gateway_app, GatewayApp):
            await self._gateway_app.core.aclose()


def create_app(**keywords: Unpack[MiddlewareKeywords]) -> DeepSeekMiddleware:
    """Return the gateway as an ASGI app, for a `Mount` or to stand alone.

    It takes the keywords of `DeepSeekMiddleware`, and raises `ConfigurationError` for a wrong one.
    """
    return DeepSeekMiddleware(no_host, **keywords)


def _build(host: ASGIApp, keywords: dict[str, Any]) -> GatewayApp:
    auth = checked_auth(keywords.pop("auth", None))
    gateway = keywords.pop("gateway", None)
    if gateway is None:
        core = Core.from_keywords(keywords, has_own_keys=auth is own_keys)
        access = AccessControl(auth, core.settings.allowed_origins)
        # A shared gateway has other callers too, but this one has no more than `auth` gives.
        access.check_caller_ids(core.settings.callers)
        return GatewayApp(host, core, access, core.settings)
    if not isinstance(gateway, Gateway):
        raise ConfigurationError("gateway must be a Gateway, as in gateway=Gateway().")
    settings = mount_settings(gateway.core.settings, keywords)
    return GatewayApp(host, gateway.core, AccessControl(auth, settings.allowed_origins), settings)


def _is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
