"""An upstream that takes any request without decoding it, and gives the answer that it is told."""

import asyncio
from typing import Self

from aiohttp import web

from deepseek_asgi.formats.codec import encode
from deepseek_asgi.testing import Reply
from deepseek_asgi.testing.writing import ChatWriter, ResponsesWriter, TextWriter

_WRITERS = {"chat/completions": ChatWriter, "responses": ResponsesWriter, "completions": TextWriter}


class Upstream:
    def __init__(self) -> None:
        self.answer = "Hi"
        self.url = ""
        # Requests wait while this is cleared.
        self.is_open = asyncio.Event()
        self.is_open.set()
        self.waiting = 0

    async def __aenter__(self) -> Self:
        app = web.Application()
        app.router.add_post("/{_:(?:v1/|beta/)?}{route:.*}", self._reply)
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._runner.cleanup()

    async def _reply(self, request: web.Request) -> web.Response:
        is_stream = b'"stream":true' in await request.content.read()
        self.waiting += 1
        await self.is_open.wait()
        self.waiting -= 1
        asked = {"model": "deepseek-flash", "stream": is_stream}
        writer = _WRITERS[request.match_info["route"]](asked, Reply(self.answer))
        if not is_stream:
            return web.Response(body=encode(writer.whole()), content_type="application/json")
        events = writer.format.frame(list(writer.events())) + writer.format.end_of_stream
        return web.Response(body=events, content_type="text/event-stream")
