"""Treats a WebSocket's handshake as an HTTP request, so that it can be checked and refused."""

from starlette.requests import Request
from starlette.types import Message, Scope, Send

from deepseek_asgi.errors import GatewayError

# An ASGI extension of the command's. While a socket waits for a message, the gateway keeps the
# monotonic time under `idle_since` in it, so that the server knows which sockets it may close.
ACTIVITY_EXTENSION = "deepseek_asgi.activity"

_HTTP_SCHEMES = {"ws": "http", "wss": "https"}


def is_handshake(request: Request) -> bool:
    """Return whether an HTTP request was meant to open a WebSocket."""
    # A proxy that doesn't pass upgrades on drops `Upgrade`, but not the key.
    headers = request.headers
    return "sec-websocket-key" in headers or headers.get("upgrade", "").lower() == "websocket"


def no_websocket(cause: str, code: str = "websocket_unavailable") -> GatewayError:
    """Make a 426, on which Codex falls back to HTTP at once. On any other it tries seven times."""
    return GatewayError(426, f"{cause} Send your requests over HTTP.", code=code)


def http_scope(scope: Scope) -> Scope:
    """Return a WebSocket's scope as that of its handshake, which a `Request` can be made of."""
    scheme = scope.get("scheme", "ws")
    return {**scope, "type": "http", "method": "GET", "scheme": _HTTP_SCHEMES.get(scheme, scheme)}


def refusing_send(scope: Scope, send: Send) -> Send:
    """Return a `send` for an HTTP reply that refuses a handshake.

    A server that lacks ASGI's extension for such replies sends a 403 of its own.
    """
    has_extension = "websocket.http.response" in (scope.get("extensions") or {})

    async def send_refusal(message: Message) -> None:
        if has_extension:
            await send({**message, "type": f"websocket.{message['type']}"})
        elif message["type"] == "http.response.start":
            await send({"type": "websocket.close"})

    return send_refusal
