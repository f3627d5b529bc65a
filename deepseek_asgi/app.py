"""The gateway as an app of its own."""

from typing import Any

from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.middleware import DeepSeekMiddleware
from deepseek_asgi.routes.unknown import no_host


def create_app(**keywords: Any) -> DeepSeekMiddleware:
    """For a `Mount`, or standing alone. Takes the keywords of `DeepSeekMiddleware`."""
    app = DeepSeekMiddleware(no_host, **keywords)
    # No lifespan reaches a mounted app, so a wrong setting has to be raised here.
    if isinstance(app._gateway, ConfigurationError):
        raise app._gateway
    return app
