"""The page that shows each request, for loopback only and behind a token."""

import hmac
import secrets
from importlib.resources import files

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from deepseek_asgi.auth import Gate, local_only
from deepseek_asgi.cli.inspector.journal import Journal
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.gateway import Gateway

ROOT = "/inspect/"

_FILES = {
    "": ("index.html", "text/html"),
    "inspector.js": ("inspector.js", "text/javascript"),
    "inspector.css": ("inspector.css", "text/css"),
    "icon.svg": ("icon.svg", "image/svg+xml"),
}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "x-content-type-options": "nosniff",
    # The token is in the address. `no-referrer` would blank the Origin of our own posts too.
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Inspector:
    def __init__(self, app: ASGIApp, gateway: Gateway, callers_key: str | None) -> None:
        self._app = app
        self._gateway = gateway
        self._callers_key = callers_key
        self._gate = Gate(local_only, allowed_origins=())
        self._token = secrets.token_urlsafe(24)
        self.path = f"{ROOT}{self._token}/"
        self._journal = Journal(gateway.services)
        gateway.observer = self._journal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith(ROOT):
            await self._app(scope, receive, send)
            return
        token, slash, resource = scope["path"].removeprefix(ROOT).partition("/")
        app: ASGIApp
        if not slash or not await self._admits(Request(scope), token):
            message = "Open the link that `deepseek-asgi serve` printed. It is new for each run."
            app = PlainTextResponse(message, 403, _HEADERS)
        elif resource == "chat" and scope["method"] == "POST":
            app, scope = self._gateway, self._as_chat_request(scope)
        else:
            app = self._resource(resource)
        await app(scope, receive, send)

    async def _admits(self, request: Request, token: str) -> bool:
        try:
            await self._gate.admit(request)
        except GatewayError:
            return False
        return hmac.compare_digest(token.encode(), self._token.encode())

    def _resource(self, resource: str) -> Response:
        if resource in _FILES:
            name, media_type = _FILES[resource]
            content = files(__name__).joinpath("static", name).read_bytes()
            return Response(content, 200, _HEADERS, media_type)
        body = self._journal.listing() if resource == "requests" else self._journal.detail(resource)
        return Response(body or b"null", 200 if body else 404, _HEADERS, "application/json")

    def _as_chat_request(self, scope: Scope) -> Scope:
        """The page's message goes the way of any other, under the first caller's key if need be."""
        path = self._gateway.services.settings.prefix.rstrip("/") + "/chat/completions"
        headers = scope["headers"]
        if self._callers_key:
            headers = [(b"authorization", f"Bearer {self._callers_key}".encode()), *headers]
        return {**scope, "path": path, "headers": headers}
