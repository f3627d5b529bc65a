"""The page that shows each request, for loopback only and behind a token.

As requests pass, `capture` copies them from the wire and `journal` keeps a `record` of each. The
rest is worked out only when the page asks, through `resources`: `request_diff` follows each
message through the record's `stages`, and `detail` puts the result into the page's terms.
"""

import hmac
import secrets

import anyio
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from deepseek_asgi.asgi.access import AccessControl
from deepseek_asgi.asgi.app import GatewayApp
from deepseek_asgi.auth import local_only
from deepseek_asgi.cli.configuration import callers_keys
from deepseek_asgi.cli.inspector.capture import MAX_UNREAD_BODIES, Capture
from deepseek_asgi.cli.inspector.journal import Journal
from deepseek_asgi.cli.inspector.resources import Resources
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.settings import CommandSettings

ROOT = "/inspect/"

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
        self._keys = {*callers_keys(settings).values(), settings.api_key or ""} - {""}
        self._body_readers = anyio.Semaphore(MAX_UNREAD_BODIES)
        self._access = AccessControl(local_only)
        self._token = secrets.token_urlsafe(24)
        self.path = f"{ROOT}{self._token}/"
        pipeline = gateway_app.core.pipeline
        self._journal = Journal(pipeline)
        self._resources = Resources(self._journal, pipeline.pacer, settings)
        pipeline.observers.append(self._journal)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A browser asks for that icon beside any plain text that the page links to.
        if scope["type"] == "lifespan" or scope["path"] == "/favicon.ico":
            await self._app(scope, receive, send)
            return
        if scope["type"] != "http" or not scope["path"].startswith(ROOT):
            await self._serve_captured(self._app, scope, receive, send)
            return
        token, slash, resource = scope["path"].removeprefix(ROOT).partition("/")
        request = Request(scope)
        if not slash or not await self._admits(request, token):
            message = "Open the link that `deepseek-asgi serve` printed. It is new for each run."
            await PlainTextResponse(message, 403, _HEADERS)(scope, receive, send)
        elif resource == "chat" and scope["method"] == "POST":
            await self._serve_captured(
                self._gateway_app, self._as_chat_request(scope), receive, send
            )
        else:
            response = await self._resources.get(resource, request.query_params)
            response.headers.update(_HEADERS)
            await response(scope, receive, send)

    async def _serve_captured(
        self, app: ASGIApp, scope: Scope, receive: Receive, send: Send
    ) -> None:
        capture = Capture(scope, receive, send, self._keys, self._body_readers)
        with self._journal.capturing(capture):
            await app(scope, capture.receive, capture.send)

    async def _admits(self, request: Request, token: str) -> bool:
        try:
            await self._access.identify(request)
        except GatewayError:
            return False
        return hmac.compare_digest(token.encode(), self._token.encode())

    def _as_chat_request(self, scope: Scope) -> Scope:
        """Make the page's message an ordinary request, with the first caller's key if need be."""
        headers = scope["headers"]
        if self._callers_key:
            headers = [(b"authorization", f"Bearer {self._callers_key}".encode()), *headers]
        return {**scope, "path": self._chat_path, "headers": headers}
