"""Stored responses that are larger than any request, or are partly gone."""

import json

import pytest

from deepseek_asgi import MemoryStore
from deepseek_asgi.testing import Reply, ToolCall
from tests.support.samples import flat_tool, user
from tests.support.servers import eventually

LIMIT = 20_000
QUESTION = "Q" * (LIMIT * 3 // 4)
ANSWER = "A" * (LIMIT * 3 // 4)


class Lossy(MemoryStore):
    """Has lost the blocks that hold `lost`. If `is_old`, it writes records as the first release."""

    lost = None
    is_old = False
    blocks_read = 0

    async def get(self, caller_id, keys):
        values = await super().get(caller_id, keys)
        for position, key in enumerate(keys):
            if key.startswith("b:"):
                self.blocks_read += 1
                if self.lost and self.lost in values[position]:
                    values[position] = None
        return values

    async def put(self, caller_id, entries, ttl):
        entries = dict(entries)
        for key in entries:
            if self.is_old and key.startswith("r:"):
                record = json.loads(entries[key])
                fields = ("blocks", "response", "output_length")
                entries[key] = json.dumps({field: record[field] for field in fields}).encode()
        await super().put(caller_id, entries, ttl)


@pytest.fixture(params=[False, True], ids=["new", "old"])
def store(request):
    store = Lossy()
    store.is_old = request.param
    return store


def store_large(gateway, upstream):
    upstream.script(Reply(ANSWER))
    return gateway.respond([user("Short."), user(QUESTION)]).json()


def path_of(response):
    return f"/v1/responses/{response['id']}"


def can_be_named(gateway, item):
    reply = gateway.respond([{"id": item["id"]}, user()], store=False)
    return reply.status_code != 404


@pytest.mark.parametrize("kind", ["memory", "sqlite", "redis"])
def test_a_response_over_the_limit_on_requests_is_read_and_deleted(kind, serve, upstream, request):
    url = request.getfixturevalue("redis").url if kind == "redis" else kind
    gateway = serve(store=url, max_body_bytes=LIMIT)
    response = store_large(gateway, upstream)
    assert gateway.http.get(path_of(response)).json() == response

    long, short = gateway.http.get(f"{path_of(response)}/input_items").json()["data"]
    assert gateway.respond([{"id": short["id"]}]).status_code == 200
    assert upstream.requests[-1].body["input"] == [user("Short.")]
    assert gateway.respond([{"id": long["id"]}, user(QUESTION)]).status_code == 413
    assert gateway.respond(previous_response_id=response["id"]).status_code == 413

    assert gateway.http.delete(path_of(response)).status_code == 200
    assert gateway.http.get(path_of(response)).status_code == 404
    eventually(lambda: gateway.pipeline.buffers.total == 0)


def test_what_could_never_be_read_back_is_not_reported_as_stored(serve, upstream, caplog):
    gateway = serve(max_body_bytes=LIMIT, max_buffered_bytes=LIMIT)
    response = store_large(gateway, upstream)
    assert (response["store"], gateway.http.get(path_of(response)).status_code) == (False, 404)
    assert "max_buffered_bytes" in caplog.text


def test_one_over_a_lowered_bound_is_refused_but_can_be_deleted(store, serve, upstream):
    response = store_large(serve(store=store), upstream)
    gateway = serve(store=store, max_body_bytes=LIMIT, max_buffered_bytes=LIMIT)
    refused = gateway.http.get(path_of(response))
    assert (refused.status_code, "max_buffered_bytes" in refused.text) == (413, True)
    assert gateway.http.delete(path_of(response)).status_code == 200
    assert not any(can_be_named(gateway, item) for item in response["output"])


def test_a_read_without_room_is_refused_before_it_is_fetched(serve, upstream):
    store = Lossy()
    gateway = serve(store=store, max_body_bytes=LIMIT, max_buffered_bytes=6 * LIMIT)
    response = store_large(gateway, upstream)
    eventually(lambda: gateway.records)
    gateway.pipeline.buffers.reserve("anyone", 2 * LIMIT)
    assert (gateway.http.get(path_of(response)).status_code, store.blocks_read) == (503, 0)
    gateway.pipeline.buffers.release("anyone", 2 * LIMIT)
    assert gateway.http.get(path_of(response)).status_code == 200


@pytest.mark.parametrize("lost", [b"Question.", b"Thought.", b"Answer."])
def test_a_partly_evicted_response_is_deleted_with_its_items(lost, store, serve, upstream):
    gateway = serve(store=store)
    earlier = gateway.respond().json()
    upstream.script(Reply("Answer.", reasoning="Thought."))
    response = gateway.respond([user("Question."), earlier["output"][-1]]).json()
    store.lost = lost
    assert gateway.http.get(path_of(response)).status_code == 404
    assert [gateway.http.delete(path_of(response)).status_code for _ in range(2)] == [200, 404]

    # An old record has its items' ids only in its blocks.
    unfindable = [store.is_old and lost.decode() in str(item) for item in response["output"]]
    assert [can_be_named(gateway, item) for item in response["output"]] == unfindable
    assert can_be_named(gateway, earlier["output"][-1])


def test_a_long_block_that_is_gone_never_costs_another_response_its_items(store, serve, upstream):
    gateway = serve(store=store)
    earlier = gateway.respond().json()
    upstream.script(Reply(tool_calls=[ToolCall("stock", id=f"c{n}") for n in range(31)]))
    response = gateway.respond([*[user()] * 31, earlier["output"][-1]], tools=[flat_tool()]).json()
    store.lost = b'"c30"'
    assert gateway.http.delete(path_of(response)).status_code == 200
    assert can_be_named(gateway, earlier["output"][-1])


def test_a_chat_is_not_deleted_as_a_response(gateway):
    conversation_id = gateway.chat().json()["conversation_id"]
    assert gateway.http.delete(f"/v1/responses/{conversation_id}").status_code == 404
    assert gateway.chat(conversation_id=conversation_id).status_code == 200
