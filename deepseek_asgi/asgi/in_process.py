"""The OpenAI SDK over a transport that leads into the gateway. Only `Gateway.openai` imports it.

httpx2's own `ASGITransport` would gather a stream whole, and never tell of a client that left.
"""

import asyncio
from collections.abc import AsyncIterator

import anyio
import httpx2
import msgspec
from openai import AsyncOpenAI
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deepseek_asgi.asgi.app import no_host
from deepseek_asgi.asgi.handler import Handler
from deepseek_asgi.asgi.routing import RouteTable
from deepseek_asgi.caller import Caller
from deepseek_asgi.core import Core

# The name can't be resolved, so a copy of the client that has lost our transport reaches no one.
BASE_URL = "http://deepseek-asgi.invalid/v1"
# How long closing a call waits for its run to be charged and reported.
CLOSE_SECONDS = 3.0


class InProcessClients:
    """Makes the clients of one gateway. They get every route, whatever its mounts serve."""

    def __init__(self, core: Core) -> None:
        # No proxy is there to time out, so a slow reply's error can keep its status.
        settings = msgspec.structs.replace(
            core.settings, prefix="/v1", routes=None, keepalive_after=0
        )
        self._routes = RouteTable(settings, has_host=False)
        self._handler = Handler(core, settings, is_in_process=True)

    def client_for(self, caller: Caller) -> AsyncOpenAI:
        """Return a client whose calls are this caller's."""

        async def identify(request: Request) -> Caller:
            return caller

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            match = self._routes.match(scope)
            if match is None:
                await no_host(scope, receive, send)
            else:
                await self._handler.handle(match, identify, scope, receive, send)

        http_client = httpx2.AsyncClient(transport=_Transport(app), trust_env=False)
        # The gateway has retries and deadlines of its own.
        return AsyncOpenAI(
            api_key="unused",
            base_url=BASE_URL,
            http_client=http_client,
            max_retries=0,
            timeout=None,
        )


class _Transport(httpx2.AsyncBaseTransport):
    """Sends each request to an ASGI app, and streams its response."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._exchanges: set[_Exchange] = set()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = _Exchange(self._app, request, await request.aread())
        self._exchanges.add(exchange)
        exchange.task.add_done_callback(lambda task: self._exchanges.discard(exchange))
        try:
            start = await exchange.next_message()
        except BaseException:
            exchange.disconnect()
            raise
        return httpx2.Response(start["status"], headers=start["headers"], stream=exchange)

    async def aclose(self) -> None:
        exchanges = list(self._exchanges)
        for exchange in exchanges:
            exchange.disconnect()
        if exchanges:
            await asyncio.wait([each.task for each in exchanges], timeout=CLOSE_SECONDS)


class _Exchange(httpx2.AsyncByteStream):
    """One request, which the app answers in a task, and the body of its response.

    The channel between the two has no buffer, so the app waits for the reader as for a socket.
    """

    def __init__(self, app: ASGIApp, request: httpx2.Request, body: bytes) -> None:
        self._body: bytes | None = body
        self._read_timeout = request.extensions.get("timeout", {}).get("read")
        self._disconnected = asyncio.Event()
        self._sender, self._receiver = anyio.create_memory_object_stream[Message]()
        self.task = asyncio.ensure_future(app(_scope_of(request), self._receive, self._send))
        self.task.add_done_callback(lambda task: self._sender.close())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        has_more = True
        while has_more:
            message = await self.next_message()
            has_more = message.get("more_body", False)
            yield message.get("body", b"")

    async def next_message(self) -> Message:
        """Return the app's next message, or raise as a socket would."""
        try:
            with anyio.fail_after(self._read_timeout):
                return await self._receiver.receive()
        except TimeoutError:
            raise httpx2.ReadTimeout("The gateway sent nothing in time.") from None
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            message = "The call was closed, or was not read within send_timeout."
            raise httpx2.ReadError(message) from None

    def disconnect(self) -> None:
        """Tell the app that the client has left."""
        self._disconnected.set()
        self._receiver.close()

    async def aclose(self) -> None:
        self.disconnect()
        await asyncio.wait([self.task], timeout=CLOSE_SECONDS)

    async def _receive(self) -> Message:
        if self._body is None or self._disconnected.is_set():
            await self._disconnected.wait()
            return {"type": "http.disconnect"}
        message = {"type": "http.request", "body": self._body}
        self._body = None
        return message

    async def _send(self, message: Message) -> None:
        try:
            await self._sender.send(message)
        except anyio.BrokenResourceError:
            # As in uvicorn, only `receive()` tells of a client that has left.
            await anyio.lowlevel.checkpoint()


def _scope_of(request: httpx2.Request) -> Scope:
    return {
        "type": "http",
        "method": request.method,
        "path": request.url.path,
        "query_string": request.url.query,
        "headers": [(name.lower(), value) for name, value in request.headers.raw],
    }
