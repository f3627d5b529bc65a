"""The two ways to serve a gateway: as a middleware in a host app, and as an app of its own."""

import asyncio
import os
from typing import Any, Unpack

from starlette.types import ASGIApp, Receive, Scope, Send

from deepseek_asgi.asgi.access import AccessControl
from deepseek_asgi.asgi.app import GatewayApp, no_host
from deepseek_asgi.asgi.lifespan import fail_startup
from deepseek_asgi.auth import own_keys
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.gateway import Gateway, backend_for
from deepseek_asgi.keywords import MiddlewareKeywords
from deepseek_asgi.settings import library_settings


class DeepSeekMiddleware:
    """ASGI middleware that serves OpenAI's routes under `prefix`, answered by DeepSeek.

    All other requests go to `app`. `auth` is required, and says who may call. Every setting in
    docs/configuration.md is a keyword, and keywords outrank the environment.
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
            await self._gateway_app.gateway.aclose()


def create_app(**keywords: Unpack[MiddlewareKeywords]) -> DeepSeekMiddleware:
    """Return the gateway as an ASGI app, for a `Mount` or to stand alone.

    It takes the keywords of `DeepSeekMiddleware`, and raises `ConfigurationError` for a wrong one.
    """
    return DeepSeekMiddleware(no_host, **keywords)


def _build(host: ASGIApp, keywords: dict[str, Any]) -> GatewayApp:
    auth = keywords.pop("auth", None)
    on_usage = keywords.pop("on_usage", None)
    registry = keywords.pop("registry", None)
    store = _pop_object(keywords, "store")
    backend = _pop_object(keywords, "backend")
    settings = library_settings(keywords, os.environ)
    access = AccessControl(auth, settings.allowed_origins)
    if backend is None:
        backend = backend_for(settings, os.environ, has_own_keys=auth is own_keys)
    elif settings.responses_via_chat and not getattr(backend, "responses_via_chat", False):
        raise ConfigurationError(
            "With a backend object, give responses_via_chat to each DeepSeekClient or "
            "PromptBackend that needs it."
        )
    gateway = Gateway(settings, backend, store=store, on_usage=on_usage, registry=registry)
    return GatewayApp(host, gateway, access)


def _pop_object(keywords: dict[str, Any], name: str) -> Any:
    """Take out a keyword that may be an object. A string is left in, since that is a setting."""
    if isinstance(keywords.get(name), str):
        return None
    return keywords.pop(name, None)


def _is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
