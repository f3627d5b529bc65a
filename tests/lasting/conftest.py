"""Replicas on each kind of store, and ways to leave an answer in the middle."""

import asyncio
import json
from contextlib import aclosing

import pytest

from deepseek_asgi import Gateway, MemoryStore, api_keys
from deepseek_asgi.testing import Reply
from tests.support.samples import OBJECT
from tests.support.servers import eventually

KEYS = {"ann": "key-of-ann-0123456789", "bob": "key-of-bob-0123456789"}
WORDS = " ".join(f"word{number}" for number in range(60))
# It gets as far as the first words of its text, and goes no further.
STALLED = Reply(WORDS, reasoning="Think first.", fault="stall", after=14)
TOOLS = [{"type": "function", "name": "stock", "parameters": OBJECT}]


@pytest.fixture(params=["memory", "sqlite", "redis", "postgres"])
def store(request, store_url):
    """What to give as `store`, so that several gateways share it."""
    return MemoryStore() if request.param == "memory" else store_url(request.param)


@pytest.fixture
def replica(serve, store):
    """Start a gateway on the store. Its client is the caller ann."""

    def start(**keywords):
        return serve(KEYS["ann"], auth=api_keys(KEYS), **{"store": store} | keywords)

    return start


def as_owner(store, method, caller="ann"):
    """Call `export` or `erase` on a gateway of its own, as another replica would."""

    async def call():
        async with aclosing(Gateway(store=store)) as gateway:
            return await getattr(gateway, method)(caller)

    return asyncio.run(call())


def read_events(client, method, path, until=lambda event: False, **arguments):
    """Read a stream, and close the connection after the first event that `until` accepts."""
    events = []
    with client.http.stream(method, f"/v1{path}", **arguments) as reply:
        assert reply.status_code == 200, reply.read()
        for line in reply.iter_lines():
            if line.startswith("data: "):
                events.append(json.loads(line.removeprefix("data: ")))
                if until(events[-1]):
                    break
    return events


def is_text(event):
    return event["type"] == "response.output_text.delta"


def leave_in_mid_answer(client, input="Hello", **body):
    """Return the events up to the first piece of text."""
    request = {"model": "deepseek-flash", "input": input, "stream": True, **body}
    return read_events(client, "POST", "/responses", is_text, json=request)


def follow(client, response_id, after=None, until=lambda event: False):
    query = {"stream": "true"} | ({} if after is None else {"starting_after": after})
    return read_events(client, "GET", f"/responses/{response_id}", until, params=query)


def ended(client, response_id):
    """Poll until a response has ended, and return it."""

    def poll():
        response = client.http.get(f"/v1/responses/{response_id}").json()
        return response.get("status") not in (None, "queued", "in_progress") and response

    return eventually(poll)


def text_of(response):
    messages = [item for item in response["output"] if item["type"] == "message"]
    return "".join(part["text"] for item in messages for part in item["content"])


def assert_numbered(events):
    assert [event["sequence_number"] for event in events] == list(range(len(events)))


def code_of(reply):
    return reply.status_code, reply.json()["error"]["code"]


def create(client, **body):
    return client.openai.conversations.create(**body).id


def texts(client, conversation):
    items = client.openai.conversations.items.list(conversation, order="asc", limit=100)
    return [item.content[0].text for item in items if item.type == "message"]
