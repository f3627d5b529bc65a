"""The floor: the least that a gateway on our stack can do.

It is a Starlette middleware that calls with aiohttp, decodes each reply and event into a typed
struct, and passes the original bytes on through sse-starlette. It has no keys, no repairs, no
store, no log and no error handling.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import msgspec
from msgspec import Struct
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Receive, Scope, Send

from benchmarks.speed import KEY

HEADERS = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}


class Request(Struct, gc=False):
    model: str
    stream: bool = False


class Text(Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None


class Choice(Struct, gc=False):
    delta: Text | None = None
    message: Text | None = None
    finish_reason: str | None = None


class Usage(Struct, gc=False):
    prompt_tokens: int
    completion_tokens: int


class Reply(Struct, gc=False):
    choices: list[Choice]
    usage: Usage | None = None


decode_request = msgspec.json.Decoder(Request).decode
decode_reply = msgspec.json.Decoder(Reply).decode


class Relay:
    session: aiohttp.ClientSession

    def __init__(self, url: str) -> None:
        self.url = url
        self.characters = self.tokens = 0

    @asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        # The default pool holds only 100 connections.
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as self.session:
            yield

    def count(self, texts: list[str], tokens: int) -> None:
        self.characters += len("".join(texts))
        self.tokens += tokens

    async def events(self, upstream: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        """Whole events only, so that a ping can't fall inside one."""
        rest, texts, tokens = b"", [], 0
        async for data in upstream.content.iter_any():
            data = rest + data
            *events, rest = data.split(b"\n\n")
            for event in events:
                if event.startswith(b"data: {"):
                    reply = decode_reply(event[6:])
                    for choice in reply.choices:
                        texts.append(choice.delta.content or "")
                    if reply.usage:
                        tokens = reply.usage.completion_tokens
            if events:
                yield data[: -len(rest)] if rest else data
        self.count(texts, tokens)


class FloorMiddleware:
    def __init__(self, app: ASGIApp, relay: Relay) -> None:
        self.app = app
        self.relay = relay

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] != "/v1/chat/completions":
            await self.app(scope, receive, send)
            return
        relay, body = self.relay, await read_body(receive)
        is_stream = decode_request(body).stream
        async with relay.session.post(relay.url, data=body, headers=HEADERS) as upstream:
            if is_stream:
                await EventSourceResponse(relay.events(upstream))(scope, receive, send)
                return
            body = await upstream.read()
            reply = decode_reply(body)
            relay.count([reply.choices[0].message.content], reply.usage.completion_tokens)
            await send_json(send, upstream.status, body)


async def read_body(receive: Receive) -> bytes:
    parts = []
    while True:
        message = await receive()
        parts.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(parts)


async def send_json(send: Send, status: int, body: bytes) -> None:
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def create_app() -> Starlette:
    relay = Relay(os.environ["DEEPSEEK_BASE_URL"] + "/chat/completions")
    return Starlette(middleware=[Middleware(FloorMiddleware, relay)], lifespan=relay.lifespan)
