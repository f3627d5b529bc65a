"""Stored responses and conversations that are deleted, or whose store fails, while in use."""

import asyncio
import threading

import pytest

from deepseek_asgi import MemoryStore
from deepseek_asgi.pipeline.background import reader, writer
from deepseek_asgi.state.store import StoreError
from deepseek_asgi.testing import Reply
from tests.lasting.conftest import STALLED, WORDS, code_of, create, ended, follow, is_text
from tests.support.servers import TIMEOUT, eventually


@pytest.fixture
def store():
    return MemoryStore()


def test_conversations_are_listed_only_newest_first(replica):
    reply = replica().http.get("/v1/conversations", params={"order": "asc"})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "order")


def test_an_id_of_the_wrong_form_names_no_conversation(replica):
    assert replica().http.get("/v1/conversations/seven").status_code == 404


def test_a_follower_is_told_that_the_response_was_deleted(replica, upstream):
    client = replica()
    upstream.script(STALLED)
    response_id = client.respond(background=True).json()["id"]

    def delete_at_first_text(event):
        if is_text(event):
            client.http.delete(f"/v1/responses/{response_id}")

    *_, previous, last = follow(client, response_id, until=delete_at_first_text)
    assert (last["type"], last["code"]) == ("error", "response_not_found")
    assert last["sequence_number"] == previous["sequence_number"]


def test_a_long_outage_of_the_store_fails_the_run_and_its_follower(
    replica, store, upstream, monkeypatch, caplog
):
    is_down = threading.Event()

    def failing(call):
        async def unless_down(requests):
            if is_down.is_set():
                raise StoreError("it is down")
            return await call(requests)

        return unless_down

    for name in ("read", "write"):
        monkeypatch.setattr(store.logs, name, failing(getattr(store.logs, name)))
    monkeypatch.setattr(reader, "OUTAGE_SECONDS", 0.1)
    monkeypatch.setattr(writer, "OUTAGE_SECONDS", 0.1)
    client = replica()
    upstream.script(STALLED)
    response_id = client.respond(background=True).json()["id"]
    last = follow(client, response_id, until=lambda event: is_text(event) and is_down.set())[-1]
    assert (last["type"], last["code"]) == ("error", "store_unavailable")
    [record] = eventually(lambda: [each for each in client.records if each.prompt_tokens])
    assert record.outcome == "failed"
    assert "the response's ending was not stored" in caplog.text


def test_a_cancel_that_takes_too_long_is_to_be_tried_again(replica, upstream, monkeypatch):
    monkeypatch.setattr(reader, "CANCEL_SECONDS", 0.05)
    is_released = threading.Event()
    client = replica(after=lambda turn, answer: is_released.wait(TIMEOUT))
    upstream.script(STALLED)
    response_id = client.respond(background=True).json()["id"]
    reply = client.http.post(f"/v1/responses/{response_id}/cancel")
    is_released.set()
    assert code_of(reply) == (503, "cancel_pending")


def test_a_response_is_not_kept_if_its_conversation_goes_as_it_is_stored(
    replica, store, monkeypatch
):
    client = replica()
    conversation = create(client)
    put, keys = store.put, []

    async def put_after_a_deletion(caller_id, entries, ttl):
        if any(b"A secret." in value for value in entries.values()):
            keys.extend(entries)
            await asyncio.to_thread(client.openai.conversations.delete, conversation)
        await put(caller_id, entries, ttl)

    monkeypatch.setattr(store, "put", put_after_a_deletion)
    client.respond("A secret.", conversation=conversation)
    assert keys
    assert asyncio.run(store.get("ann", keys)) == [None] * len(keys)


def test_a_run_fails_if_the_store_loses_events_that_it_had_written(
    replica, store, upstream, monkeypatch
):
    write, heads = store.logs.write, {}

    async def write_and_lose(changes):
        """Put the first head back after the second write, as a stale replica of a store would."""
        outcomes = await write(changes)
        for change in changes:
            # A heartbeat has no entries, so there would be nothing to lose.
            if change.log.name.startswith("resp_") and change.head and change.entries:
                seen = heads.setdefault(change.log, [])
                seen.append(change.head)
                if len(seen) == 2:
                    await write([change._replace(expected=change.head, head=seen[0], entries={})])
        return outcomes

    monkeypatch.setattr(store.logs, "write", write_and_lose)
    client = replica()
    upstream.script(Reply(WORDS, pace=0.02))
    response = ended(client, client.respond(background=True).json()["id"])
    assert response["status"] == "failed"
