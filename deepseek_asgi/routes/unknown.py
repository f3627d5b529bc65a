"""What stands in for the host when the gateway is alone."""

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.exchange import new_request_id


async def no_host(scope: Scope, receive: Receive, send: Send) -> None:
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
