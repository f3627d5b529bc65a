"""A simulated DeepSeek, served on loopback from a thread of its own."""

import asyncio
import itertools
import json
import secrets
import threading
from collections import deque
from collections.abc import Callable
from typing import Self

from aiohttp import web

from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.repairs.profiles import FLASH, PRO
from deepseek_asgi.testing.files import FileRoutes
from deepseek_asgi.testing.script import Received, Reply, default_reply
from deepseek_asgi.testing.writing import ChatWriter, ResponsesWriter, TextWriter, Writer

KEEP_ALIVE_SECONDS = 0.05
MAX_STALL_SECONDS = 600

_WRITERS: dict[str, Callable[[JSON, Reply], Writer]] = {
    "chat/completions": ChatWriter,
    "responses": ResponsesWriter,
    "completions": TextWriter,
}


class Simulator:
    """A simulated DeepSeek on loopback.

    Use it in a `with` block, and give its `url` as `base_url`. Any key will do.

    `answer` replies once the script has run out. `judge` may refuse a request first, by returning
    a `Reply`. `requests` holds the latest `keep`. `files` describes the uploaded files, by id.
    """

    def __init__(
        self,
        *,
        answer: Callable[[Received], Reply] = default_reply,
        judge: Callable[[Received], Reply | None] = lambda request: None,
        keep: int = 1000,
    ) -> None:
        self.answer = answer
        self.judge = judge
        self.requests: deque[Received] = deque(maxlen=keep)
        self.files: dict[str, JSON] = {}
        self.url = ""
        self._script: deque[Reply] = deque()

    def script(self, *replies: Reply | str) -> None:
        """Queue the next answers. A string stands for a reply with that text."""
        self._script += (Reply(each) if isinstance(each, str) else each for each in replies)

    def reset(self) -> None:
        """Forget the script, the requests and the files."""
        self.files.clear()
        self._script.clear()
        self.requests.clear()

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *exc_info: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self) -> None:
        app = web.Application(client_max_size=128 << 20)
        app.router.add_post("/{_:(?:v1/|beta/)?}{route:" + "|".join(_WRITERS) + "}", self._generate)
        app.add_routes(FileRoutes(self.files).table())
        app.router.add_get("/{_:(?:v1/)?}models", _list_models)
        app.router.add_get("/{_:(?:v1/)?}user/balance", _balance)
        self._runner = web.AppRunner(
            app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _generate(self, http: web.Request) -> web.StreamResponse:
        headers = {name.lower(): value for name, value in http.headers.items()}
        request = Received(http.path, json.loads(await http.read()), headers)
        self.requests.append(request)
        reply = self.judge(request) or self._next_reply(request)
        response = web.StreamResponse(status=reply.status)
        is_stream = request.body.get("stream") and reply.status == 200
        response.content_type = "text/event-stream" if is_stream else "application/json"
        response.headers.update({"x-ds-trace-id": secrets.token_hex(16), **reply.headers})
        try:
            await asyncio.sleep(reply.delay)
            await response.prepare(http)
            await _ReplySender(http, response, request, reply).send()
            request.finished = True
        except ConnectionError:
            pass
        finally:
            request.disconnected = not request.finished
        return response

    def _next_reply(self, request: Received) -> Reply:
        if self._script:
            return self._script.popleft()
        return self.answer(request)


class _ReplySender:
    """Sends one scripted reply, with its pauses and its fault."""

    def __init__(
        self, http: web.Request, response: web.StreamResponse, request: Received, reply: Reply
    ) -> None:
        self._http = http
        self._response = response
        self._request = request
        self._reply = reply
        self._is_stream = bool(request.body.get("stream"))

    async def send(self) -> None:
        reply = self._reply
        await self._keep_alive(reply.queue)
        if reply.body is not None:
            await self._write(reply.body)
        elif reply.status != 200:
            await self._write(encode(self._error()))
        else:
            await self._answer(_WRITERS[self._http.match_info["route"]](self._request.body, reply))

    async def _answer(self, writer: Writer) -> None:
        reply = self._reply
        if self._is_stream:
            for event in itertools.islice(writer.events(), reply.after if reply.fault else None):
                await self._write(writer.format.frame([event]))
                await asyncio.sleep(reply.pace)
        if reply.fault:
            await self._fail()
        elif not self._is_stream:
            await self._write(encode(writer.whole()))
        elif writer.format.end_of_stream:
            await self._write(writer.format.end_of_stream)

    async def _fail(self) -> None:
        match self._reply.fault:
            case "reset" if self._http.transport:
                self._http.transport.abort()
            case "stall":
                await self._keep_alive(MAX_STALL_SECONDS)
            case "error" | "garbage" as fault:
                data = encode(self._error()) if fault == "error" else b'{"id": <garbage'
                await self._write(b"data: %b\n\n" % data if self._is_stream else data)

    def _error(self) -> JSON:
        kind = "invalid_request_error" if 400 <= self._reply.status < 500 else "server_error"
        message = self._reply.text or "A simulated failure."
        return {"error": {"message": message, "type": kind, "param": None, "code": kind}}

    async def _keep_alive(self, seconds: float) -> None:
        for _ in range(round(seconds / KEEP_ALIVE_SECONDS)):
            await self._write(b": keep-alive\n\n" if self._is_stream else b"\n")
            await asyncio.sleep(KEEP_ALIVE_SECONDS)

    async def _write(self, data: bytes) -> None:
        await self._response.write(data)
        self._request.bytes_sent += len(data)


async def _list_models(http: web.Request) -> web.Response:
    models = [{"id": name, "object": "model", "owned_by": "deepseek"} for name in (FLASH, PRO)]
    return web.json_response({"object": "list", "data": models})


async def _balance(http: web.Request) -> web.Response:
    balances = [{"currency": "USD", "total_balance": "10.00"}]
    return web.json_response({"is_available": True, "balance_infos": balances})
