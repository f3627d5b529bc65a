"""A lifespan that fails, and a gateway that is closed at an awkward moment."""

import asyncio
import signal
from contextlib import aclosing

import aiohttp
import httpx2
import openai
import pytest
from sse_starlette.sse import AppStatus
from starlette.applications import Starlette

from deepseek_asgi import (
    ConfigurationError,
    DeepSeekClient,
    DeepSeekMiddleware,
    Gateway,
    GatewayError,
    allow_anyone,
    create_app,
)
from deepseek_asgi.pipeline.files import copies
from deepseek_asgi.pipeline.files.slots import UploadSlots
from deepseek_asgi.testing import Reply
from tests.documents.conftest import inline
from tests.support.samples import user
from tests.support.servers import ASK, TIMEOUT, eventually

CHAT = {"model": "deepseek-flash", "messages": ASK}


def start_lifespan(app):
    """Return the task of a lifespan that has been told to start, and the queue of what it sends."""
    incoming, outgoing = asyncio.Queue(), asyncio.Queue()
    incoming.put_nowait({"type": "lifespan.startup"})
    return asyncio.create_task(app({"type": "lifespan"}, incoming.get, outgoing.put)), outgoing


def client_of(app):
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1/v1")


async def test_a_host_that_fails_to_start_is_not_taken_for_one_without_a_lifespan(upstream):
    async def host(scope, receive, send):
        await receive()
        raise RuntimeError("No database.")

    task, sent = start_lifespan(DeepSeekMiddleware(host, auth=allow_anyone))
    with pytest.raises(RuntimeError, match="No database"):
        await asyncio.wait_for(task, TIMEOUT)
    assert sent.empty()


async def test_a_lifespan_that_is_cancelled_without_a_forced_exit_stays_cancelled(upstream):
    task, sent = start_lifespan(DeepSeekMiddleware(Starlette(), auth=allow_anyone))
    assert await sent.get() == {"type": "lifespan.startup.complete"}
    task.cancel()
    await asyncio.wait([task], timeout=TIMEOUT)
    assert task.cancelled()


async def test_a_middleware_that_could_not_be_set_up_can_be_closed_and_still_says_why(upstream):
    app = DeepSeekMiddleware(Starlette())
    await app.aclose()
    async with client_of(app) as client:
        with pytest.raises(ConfigurationError, match="Say who may spend"):
            await client.get("/models")


async def test_closing_an_idle_in_process_client_leaves_the_gateway_open(upstream):
    upstream.script("Seven.")
    async with aclosing(Gateway()) as gateway:
        await gateway.openai("ann").close()
        reply = await gateway.openai("bob").chat.completions.create(**CHAT)
    assert reply.choices[0].message.content == "Seven."


async def error_code_through(backend):
    async with aclosing(Gateway(backend=backend)) as gateway:
        with pytest.raises(openai.InternalServerError) as raised:
            await gateway.openai("ann").chat.completions.create(**CHAT)
    return raised.value.code


async def test_closing_a_backend_ends_a_call_that_waits_for_its_headers(upstream):
    upstream.script(Reply(delay=TIMEOUT))
    backend = DeepSeekClient()
    call = asyncio.create_task(error_code_through(backend))
    await asyncio.to_thread(eventually, lambda: upstream.requests)
    await backend.aclose()
    assert (await call, len(upstream.requests)) == ("shutting_down", 1)


async def test_closing_a_backend_ends_a_call_whose_headers_have_just_come(upstream, monkeypatch):
    upstream.script(Reply(fault="stall"))
    backend = DeepSeekClient()
    request = aiohttp.ClientSession.request

    async def request_and_close(*arguments, **keywords):
        response = await request(*arguments, **keywords)
        await backend.aclose()
        return response

    monkeypatch.setattr(aiohttp.ClientSession, "request", request_and_close)
    assert await error_code_through(backend) == "shutting_down"


async def test_closing_ends_a_request_whose_document_is_being_uploaded(upstream, monkeypatch):
    monkeypatch.setattr(copies, "CLOSE_SECONDS", 0)
    is_uploading = asyncio.Event()

    async def hang(*arguments, **keywords):
        is_uploading.set()
        await asyncio.Future()

    monkeypatch.setattr(aiohttp.ClientSession, "request", hang)
    async with aclosing(Gateway(allow_files=True)) as gateway:
        responses = gateway.openai("ann").responses
        asking = asyncio.create_task(
            responses.create(model="deepseek-flash", input=[user([inline()])])
        )
        await asyncio.wait_for(is_uploading.wait(), TIMEOUT)
    with pytest.raises(openai.InternalServerError) as raised:
        await asking
    assert raised.value.code == "shutting_down"


class Server:
    """What the gateway can see of uvicorn through its handler of signals."""

    should_exit = force_exit = False

    def handle_exit(self, number, frame):
        self.force_exit, self.should_exit = self.should_exit, True


@pytest.fixture
def server(stack, monkeypatch):
    # sse-starlette may copy the server's flag, and never resets its own.
    monkeypatch.setattr(AppStatus, "should_exit", False)
    server = Server()
    for number in (signal.SIGINT, signal.SIGTERM):
        stack.callback(signal.signal, number, signal.signal(number, server.handle_exit))
    return server


async def test_a_request_that_comes_during_a_forced_exit_is_refused(server, upstream):
    app = create_app(auth=allow_anyone)
    async with aclosing(app), client_of(app) as client:
        assert (await client.get("/models")).status_code == 200
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
        reply = await client.post("/chat/completions", json=CHAT)
        await asyncio.to_thread(eventually, lambda: server.force_exit)
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "shutting_down")
    assert not upstream.requests


async def test_no_error_follows_a_whole_stream_whose_end_the_host_fails_to_send(upstream):
    inner = create_app(auth=allow_anyone)
    failures = [ValueError("A bug in the host's middleware.")]

    async def app(scope, receive, send):
        async def fail_once_at_the_end(message):
            if message.get("more_body") is False and failures:
                raise failures.pop()
            await send(message)

        await inner(scope, receive, fail_once_at_the_end)

    async with aclosing(inner), client_of(app) as client:
        reply = await client.post("/chat/completions", json={**CHAT, "stream": True})
    assert not failures
    assert reply.text.endswith("data: [DONE]\n\n")


async def test_an_upload_that_is_given_up_fails_a_request_that_still_waits_for_it(monkeypatch):
    monkeypatch.setattr(copies, "CLOSE_SECONDS", 0)
    uploads, has_begun = copies.Uploads(UploadSlots(1)), asyncio.Event()

    async def upload():
        has_begun.set()
        await asyncio.Future()

    waiting = asyncio.create_task(uploads.run("ann", upload))
    await has_begun.wait()
    await uploads.aclose()
    with pytest.raises(GatewayError) as raised:
        await waiting
    assert raised.value.code == "shutting_down"
