"""The gateway as an app of its own."""

from typing import Any

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.exchange import new_request_id
from deepseek_asgi.middleware import DeepSeekMiddleware


def create_app(**keywords: Any) -> DeepSeekMiddleware:
    """For a `Mount`, or standing alone. Takes the keywords of `DeepSeekMiddleware`."""
    app = DeepSeekMiddleware(not_found, **keywords)
    # No lifespan reaches a mounted app, so a wrong setting has to be raised here.
    if isinstance(app._gateway, ConfigurationError):
        raise app._gateway
    return app


async def not_found(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
    elif scope["type"] == "http":
        message = (
            f"There is no route {scope['method']} {scope['path'][:200]}. This gateway serves "
            "chat/completions, responses, completions and models, under its prefix (usually /v1)."
        )
        error = GatewayError(404, message, code="unknown_url")
        headers = {"x-request-id": new_request_id()}
        await JSONResponse(error.envelope(), 404, headers)(scope, receive, send)
