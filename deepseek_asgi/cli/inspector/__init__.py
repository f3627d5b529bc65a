"""The page that shows each request, for loopback only and behind a token."""

import hmac
import secrets
from importlib.resources import files

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from deepseek_asgi.asgi.access import AccessControl
from deepseek_asgi.asgi.app import GatewayApp
from deepseek_asgi.auth import local_only
from deepseek_asgi.cli.configuration import callers_keys
from deepseek_asgi.cli.inspector.journal import Journal
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.settings import CommandSettings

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
    """Serves the page under `path`, and passes all else to `app`, which wraps `gateway_app`."""

    def __init__(self, app: ASGIApp, gateway_app: GatewayApp, settings: CommandSettings) -> None:
        self._app = app
        self._gateway_app = gateway_app
        self._chat_path = settings.prefix.rstrip("/") + "/chat/completions"
        self._callers_key = next(iter(callers_keys(settings).values()), None)
        self._access = AccessControl(local_only)
        self._token = secrets.token_urlsafe(24)
        self.path = f"{ROOT}{self._token}/"
        pipeline = gateway_app.core.pipeline
        self._journal = Journal(pipeline, settings)
        pipeline.observers.append(self._journal)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith(ROOT):
            self._journal.scope.set(scope)
            await self._app(scope, receive, send)
            return
        token, slash, resource = scope["path"].removeprefix(ROOT).partition("/")
        app: ASGIApp
        if not slash or not await self._admits(Request(scope), token):
            message = "Open the link that `deepseek-asgi serve` printed. It is new for each run."
            app = PlainTextResponse(message, 403, _HEADERS)
        elif resource == "chat" and scope["method"] == "POST":
            app = self._gateway_app
            scope = self._as_chat_request(scope)
            self._journal.scope.set(scope)
        else:
            app = self._resource(resource)
        await app(scope, receive, send)

    async def _admits(self, request: Request, token: str) -> bool:
        try:
            await self._access.identify(request)
        except GatewayError:
            return False
        return hmac.compare_digest(token.encode(), self._token.encode())

    def _resource(self, resource: str) -> Response:
        if resource in _FILES:
            name, media_type = _FILES[resource]
            content = files(__name__).joinpath("static", name).read_bytes()
            return Response(content, 200, _HEADERS, media_type)
        body = self._journal.listing() if resource == "requests" else self._journal.detail(resource)
        if body is None:
            return Response(b"null", 404, _HEADERS, "application/json")
        return Response(body, 200, _HEADERS, "application/json")

    def _as_chat_request(self, scope: Scope) -> Scope:
        """Make the page's message an ordinary request, with the first caller's key if need be."""
        headers = scope["headers"]
        if self._callers_key:
            headers = [(b"authorization", f"Bearer {self._callers_key}".encode()), *headers]
        return {**scope, "path": self._chat_path, "headers": headers}
