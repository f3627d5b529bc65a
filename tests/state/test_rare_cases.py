"""Entries that a store has lost or garbled, and set-ups that few owners have."""

import pytest

from deepseek_asgi import ConfigurationError, MemoryStore, allow_anyone, create_app
from deepseek_asgi.testing import Reply, ToolCall
from tests.support.samples import calling, result, tool, user
from tests.support.servers import eventually


class Faulty(MemoryStore):
    """Gives another value for each entry that `is_hit`."""

    is_hit = staticmethod(lambda key, value: False)
    instead = b"\xff{"

    async def get(self, caller_id, keys):
        values = await super().get(caller_id, keys)
        return [
            self.instead if value and self.is_hit(key, value) else value
            for key, value in zip(keys, values, strict=True)
        ]


@pytest.fixture
def store():
    return Faulty()


def error_of(reply):
    return reply.status_code, reply.json()["error"]["code"]


def test_a_garbled_record_or_item_is_the_stores_failure(serve, store):
    gateway = serve(store=store)
    response = gateway.respond().json()
    store.is_hit = lambda key, value: key.startswith(("r:", "i:"))
    resumed = gateway.respond(previous_response_id=response["id"])
    referred = gateway.respond([{"type": "item_reference", "id": response["output"][-1]["id"]}])
    assert [error_of(resumed), error_of(referred)] == [(503, "store_unavailable")] * 2


def test_garbled_reasoning_counts_as_lost(serve, store, upstream):
    gateway = serve(store=store)
    upstream.script(Reply(reasoning="Look.", tool_calls=[ToolCall("stock", {"part": "bolt"})]))
    message = gateway.chat(tools=[tool()]).json()["choices"][0]["message"]
    call_id = message["tool_calls"][0]["id"]

    def reasoning_sent():
        gateway.chat([user(), calling(call_id, reasoning=None), result(call_id)], tools=[tool()])
        return upstream.requests[-1].body["messages"][1]["reasoning_content"]

    assert reasoning_sent() == "Look."
    store.is_hit = lambda key, value: key.startswith("w:")
    assert reasoning_sent() == ""


def test_a_history_that_has_lost_the_hosts_context_is_not_resumed(serve, store):
    async def before(turn):
        turn.add_context("From the manual.")

    gateway = serve(store=store, before=before)
    stored_id = gateway.chat().json()["conversation_id"]
    store.is_hit, store.instead = lambda key, value: b"From the manual." in value, None
    assert error_of(gateway.chat(conversation_id=stored_id)) == (404, "conversation_not_found")


def test_a_chat_is_not_served_as_a_response(serve):
    gateway = serve()
    stored_id = gateway.chat().json()["conversation_id"]
    assert gateway.http.get(f"/v1/responses/{stored_id}").status_code == 404


def test_a_store_without_logs_has_no_background_responses(serve):
    class Plain:
        def __init__(self):
            inner = MemoryStore()
            for name in ("get", "put", "delete", "erase", "check", "aclose"):
                setattr(self, name, getattr(inner, name))

    gateway = serve(store=Plain())
    assert gateway.respond().status_code == 200
    refusal = gateway.respond(background=True)
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "background")


def test_the_buffers_must_have_room_for_the_largest_body():
    with pytest.raises(ConfigurationError, match="max_buffered_bytes"):
        create_app(auth=allow_anyone, api_key="a", max_body_bytes=2000, max_buffered_bytes=1000)


def test_a_background_response_that_is_not_stored_still_goes_with_its_conversation(gateway):
    conversation = gateway.openai.conversations.create()
    queued = gateway.respond(conversation=conversation.id, background=True, store=False).json()
    path = f"/v1/responses/{queued['id']}"
    eventually(lambda: gateway.http.get(path).json()["status"] == "completed")
    gateway.openai.conversations.delete(conversation.id)
    assert gateway.http.get(path).status_code == 404
