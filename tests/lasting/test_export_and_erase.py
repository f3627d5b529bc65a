"""`Gateway.export` and `Gateway.erase`."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from deepseek_asgi import Gateway, GatewayError, MemoryStore
from deepseek_asgi.state.store import StoreError
from deepseek_asgi.testing import Reply, ToolCall
from tests.lasting.conftest import KEYS, STALLED, as_owner, code_of, leave_in_mid_answer
from tests.support.responses import checked
from tests.support.samples import tool, user
from tests.support.servers import TIMEOUT, eventually, free_port

NOTHING = {
    "caller": "ann",
    **{part: [] for part in ("conversations", "responses", "chats", "reasoning", "other_items")},
}


def add_hidden_text(turn):
    turn.instruct("HIDDEN instructions")
    turn.add_context("HIDDEN context")


def test_an_export_has_all_of_one_callers_text_and_none_of_the_hosts(replica, upstream, store):
    gateway = replica(before=add_hidden_text, shutdown_grace=0)
    gateway.post("/responses", KEYS["bob"], input="Of another caller")
    first = gateway.chat([user("Chat one")]).json()
    gateway.chat([user("Chat two")], conversation_id=first["conversation_id"])
    conversation = gateway.openai.conversations.create(metadata={"title": "Bolts"}).id
    in_conversation = checked(gateway.respond("In a conversation", conversation=conversation))
    gateway.openai.responses.delete(gateway.respond("Deleted").json()["id"])
    upstream.script(Reply(reasoning="For a call.", tool_calls=[ToolCall("stock")]), STALLED)
    gateway.chat(tools=[tool(parameters={"type": "object"})], store=False)
    leave_in_mid_answer(gateway, "Still running", background=True)

    exported = as_owner(store, "export")
    text = json.dumps(exported)
    assert "HIDDEN" not in text
    assert "another caller" not in text
    [chat] = exported["chats"]
    assert [each["content"] for each in chat["messages"][::2]] == ["Chat one", "Chat two"]
    [kept] = exported["conversations"]
    assert (kept["id"], kept["metadata"], len(kept["items"])) == (
        conversation,
        {"title": "Bolts"},
        3,
    )
    running, done = sorted(exported["responses"], key=lambda each: each["status"] == "completed")
    assert done == in_conversation | {"input": [user("In a conversation")]}
    assert (running["input"], "word0" in str(running["output"])) == ([user("Still running")], True)
    assert exported["reasoning"] == ["For a call."]
    assert user("Deleted") in exported["other_items"]


def test_erasing_holds_against_every_kind_of_turn_in_flight(replica, upstream, store):
    is_erased = threading.Event()
    waiting = []

    def before(turn):
        if turn.user_text == "Slow to pass":
            waiting.append(turn)
            is_erased.wait(TIMEOUT)

    def after(turn, answer):
        waiting.append(turn)
        is_erased.wait(TIMEOUT)

    plain, gateway = replica(), replica(before=before, after=after)
    chat_id = plain.chat().json()["conversation_id"]
    conversation = plain.openai.conversations.create().id
    bobs = plain.post("/responses", KEYS["bob"], input="Stays").json()["id"]
    upstream.script(STALLED, STALLED)
    leave_in_mid_answer(plain, background=True)
    leave_in_mid_answer(gateway)
    slow = {"items": [user("Slow to pass")]}
    with ThreadPoolExecutor(6) as pool:
        turns = [
            pool.submit(gateway.chat, conversation_id=chat_id),
            pool.submit(gateway.respond),
            pool.submit(gateway.respond, conversation=conversation),
            pool.submit(gateway.respond, "Slow to pass", background=True),
            pool.submit(gateway.http.post, "/v1/conversations", json=slow),
        ]
        eventually(lambda: len(waiting) == len(turns) + 1)
        as_owner(store, "erase")
        is_erased.set()
    chat, response, in_conversation, *refused = (each.result() for each in turns)
    assert chat.json()["conversation_id"] is None
    assert response.json()["store"] is in_conversation.json()["store"] is False
    assert [code_of(reply) for reply in refused] == [(409, "erased")] * 2
    eventually(lambda: not (plain.pipeline.runs or gateway.pipeline.runs))
    assert as_owner(store, "export") == NOTHING
    assert [each["id"] for each in as_owner(store, "export", "bob")["responses"]] == [bobs]
    assert plain.chat().json()["conversation_id"]


@pytest.mark.parametrize("has_failed", [False, True])
async def test_a_write_that_is_slower_than_the_erasure_is_taken_back_alone(upstream, has_failed):
    is_writing, is_erased = asyncio.Event(), asyncio.Event()

    class Slow(MemoryStore):
        async def put(self, caller_id, entries, ttl):
            if caller_id == "ann":
                is_writing.set()
                await is_erased.wait()
            await super().put(caller_id, entries, ttl)
            if caller_id == "ann" and has_failed:
                raise StoreError("no answer in time")

    async with Gateway(store=Slow()) as gateway:
        client = gateway.openai("ann")
        turn = asyncio.create_task(client.responses.create(model="deepseek-flash", input="Hi"))
        await is_writing.wait()
        await gateway.erase("ann")
        later = (await client.conversations.create()).to_dict()
        is_erased.set()
        assert (await turn).store is False
        assert await gateway.export("ann") == NOTHING | {"conversations": [later | {"items": []}]}


@pytest.mark.parametrize("method", ["export", "erase"])
def test_a_store_that_is_down_is_an_error(upstream, method):
    with pytest.raises(GatewayError) as raised:
        as_owner(f"redis://127.0.0.1:{free_port()}", method)
    assert raised.value.code == "store_unavailable"
