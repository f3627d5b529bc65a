"""A socket whose ASGI messages the test gives itself, for orders that a server makes by chance."""

import asyncio
import json
from contextlib import aclosing

import pytest

from deepseek_asgi import MemoryStore, allow_anyone, create_app
from deepseek_asgi.state.store import StoreError
from tests.support.servers import TIMEOUT
from tests.websocket.conftest import ENDINGS, texts_sent

SCOPE = {"type": "websocket", "path": "/v1/responses", "headers": [], "query_string": b""}


def create(input="Hello", **fields):
    event = {"type": "response.create", "model": "deepseek-flash", "input": input, **fields}
    return {"type": "websocket.receive", "text": json.dumps(event)}


class Server:
    """The server's side of one socket."""

    def __init__(self, app):
        self._incoming, self._outgoing = asyncio.Queue(), asyncio.Queue()
        self.task = asyncio.create_task(app(dict(SCOPE), self._incoming.get, self._outgoing.put))

    async def __aenter__(self):
        self.give({"type": "websocket.connect"})
        assert (await self._take())["type"] == "websocket.accept"
        return self

    async def __aexit__(self, *exc_info):
        self.give({"type": "websocket.disconnect"})
        await asyncio.wait([self.task], timeout=TIMEOUT)

    def give(self, *messages):
        for message in messages:
            self._incoming.put_nowait(message)

    async def ending(self):
        while (event := json.loads((await self._take())["text"]))["type"] not in ENDINGS:
            pass
        return event

    async def _take(self):
        return await asyncio.wait_for(self._outgoing.get(), TIMEOUT)


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
async def server(upstream, store):
    app = create_app(auth=allow_anyone, store=store, max_body_bytes=10_000)
    async with aclosing(app), Server(app) as server:
        yield server


async def test_a_message_that_comes_with_the_disconnect_gets_no_turn(server, upstream):
    server.give(create(), {"type": "websocket.disconnect"})
    await asyncio.wait_for(server.task, TIMEOUT)
    assert not upstream.requests


async def test_a_cancellation_by_the_host_is_passed_on(server):
    server.task.cancel()
    await asyncio.wait([server.task], timeout=TIMEOUT)
    assert server.task.cancelled()


async def test_the_rest_of_a_message_that_is_too_large_is_dropped_with_it(server):
    piece = {"type": "websocket.receive", "bytes": b" " * 6000, "more_body": True}
    server.give(piece, piece, create("Dropped."), create())
    assert (await server.ending())["status"] == 413
    assert (await server.ending())["type"] == "response.completed"


async def test_unstored_turns_go_on_while_the_store_is_down(server, store, upstream, monkeypatch):
    upstream.script("Seven.")
    server.give(create("Bolts?", store=False))
    first = (await server.ending())["response"]

    async def fail(*arguments):
        raise StoreError("it is down")

    monkeypatch.setattr(store, "get", fail)
    monkeypatch.setattr(store.logs, "read", fail)
    server.give(create("Nuts?", store=False, previous_response_id=first["id"]))
    assert (await server.ending())["type"] == "response.completed"
    assert texts_sent(upstream.requests[1]) == ["Bolts?", "Seven.", "Nuts?"]
