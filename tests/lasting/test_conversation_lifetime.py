"""How long a conversation lasts, and what goes with it."""

import time

import openai
import pytest

from deepseek_asgi import (
    MemoryStore,
    PostgresStore,
    RedisStore,
    SQLiteStore,
)
from deepseek_asgi.testing import Reply, ToolCall
from tests.lasting.conftest import (
    KEYS,
    STALLED,
    TOOLS,
    as_owner,
    code_of,
    create,
    leave_in_mid_answer,
    texts,
)
from tests.support.responses import checked
from tests.support.samples import user
from tests.support.servers import eventually


def test_deleting_removes_the_text_and_the_responses_but_nothing_else(replica, upstream, store):
    one, other = replica(), replica()
    shared_opening = [user("Shared opening")]
    conversation, neighbour = create(one), create(one)
    calling = Reply(reasoning="PRIVATE thought", tool_calls=[ToolCall("stock", {"part": "a"})])
    upstream.script(calling, "PRIVATE answer", "Public", "Public", STALLED)
    first = checked(one.respond(shared_opening, conversation=conversation, tools=TOOLS))
    second = checked(
        one.respond("PRIVATE", conversation=conversation, background=True, stream=True)
    )
    outside = checked(one.respond(shared_opening))
    beside = checked(one.respond(shared_opening, conversation=neighbour))
    running = leave_in_mid_answer(one, "PRIVATE", conversation=conversation, background=True)

    other.openai.conversations.delete(conversation)
    eventually(lambda: upstream.requests[-1].disconnected and not one.pipeline.runs)
    for response in (first, second, running[0]["response"]):
        assert one.http.get(f"/v1/responses/{response['id']}").status_code == 404
    left = str(as_owner(store, "export"))
    assert "PRIVATE" not in left
    assert "word0" not in left
    for response in (outside, beside):
        checked(one.respond(previous_response_id=response["id"]))


def test_on_sqlite_the_deleted_text_is_not_in_the_file(serve, tmp_path):
    gateway = serve(store=f"sqlite:///{tmp_path}/db")
    conversation = create(gateway, metadata={"title": "PRIVATE"}, items=[user("PRIVATE")])
    checked(gateway.respond("PRIVATE", conversation=conversation, background=True, stream=True))
    assert any(b"PRIVATE" in file.read_bytes() for file in tmp_path.glob("db*"))
    item = gateway.openai.conversations.items.create(conversation, items=[user("SECRET")]).data[0]
    gateway.openai.conversations.items.delete(item.id, conversation_id=conversation)
    assert not any(b"SECRET" in file.read_bytes() for file in tmp_path.glob("db*"))
    gateway.openai.conversations.delete(conversation)
    assert not any(b"PRIVATE" in file.read_bytes() for file in tmp_path.glob("db*"))


def test_a_turn_whose_conversation_is_deleted_meanwhile_stores_nothing(replica, upstream, store):
    gateway = replica()
    conversation = create(gateway)

    def delete_and_answer(request):
        gateway.openai.conversations.delete(conversation)
        return Reply("PRIVATE")

    upstream.answer = delete_and_answer
    assert checked(gateway.respond("PRIVATE", conversation=conversation))["store"] is False
    assert "PRIVATE" not in str(as_owner(store, "export"))


def test_a_full_store_refuses_writes_and_evicts_no_conversation(replica, upstream, store):
    if not isinstance(store, str):
        small = MemoryStore(max_bytes=100_000)
    elif store.startswith("sqlite"):
        small = SQLiteStore(store.removeprefix("sqlite:///"), max_bytes=100_000)
    else:
        kind = RedisStore if store.startswith("redis") else PostgresStore
        small = kind(store, max_bytes_per_caller=50_000)
    gateway = replica(store=small)
    large = [user("x" * 9000)]
    ids = [create(gateway, items=large) for _ in range(5)]
    for number in range(15):
        gateway.chat([user(f"{number}" + "y" * 9000)])
    asked = len(upstream.requests)
    with pytest.raises(openai.APIStatusError, match="no room"):
        create(gateway, items=large)
    with pytest.raises(openai.APIStatusError, match="no room"):
        gateway.openai.conversations.items.create(ids[0], items=large)
    assert code_of(gateway.respond(large, conversation=ids[0])) == (507, "store_full")
    assert len(upstream.requests) == asked
    assert [texts(gateway, each) for each in ids] == [["x" * 9000]] * 5
    as_bob = {"authorization": f"Bearer {KEYS['bob']}"}
    assert gateway.http.post("/v1/conversations", json={"items": large}, headers=as_bob).is_success
    gateway.openai.conversations.delete(ids[0])
    create(gateway, items=large)


def test_it_expires_if_the_owner_sets_a_lifetime(replica):
    gateway = replica(conversation_ttl=0.5)
    path = f"/v1/conversations/{create(gateway)}"
    eventually(lambda: gateway.http.get(path).status_code == 404)
    assert gateway.http.get("/v1/conversations").json()["data"] == []


def test_without_one_it_outlasts_the_responses_on_sqlite(serve, tmp_path, monkeypatch):
    gateway = serve(store=f"sqlite:///{tmp_path}/db")
    conversation = create(gateway)
    response = checked(gateway.respond("Long ago", conversation=conversation))
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 20 * 365 * 86400)
    assert gateway.http.get(f"/v1/responses/{response['id']}").status_code == 404
    assert texts(gateway, conversation)[0] == "Long ago"
