import logging
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from deepseek_asgi import MemoryStore, api_keys
from deepseek_asgi.testing import Reply, ToolCall
from tests.support.effort import sampled
from tests.support.samples import assistant, call, result, tool, user
from tests.support.servers import events_of, eventually

KEYS = api_keys({"ann": "ann", "bob": "bob"})


def texts_sent(upstream):
    return [message["content"] for message in upstream.requests[-1].body["messages"]]


def test_the_model_sees_the_whole_history_with_calls_and_reasoning(gateway, upstream, stream):
    calls = [ToolCall("stock", '{"part": "bolt"}', "c1")]
    upstream.script(
        Reply("", reasoning="Look it up.", tool_calls=calls), Reply("七.", reasoning="Done.")
    )
    _, first = gateway.turn(stream, [user("Bolts?")], tools=[tool()])
    _, second = gateway.turn(stream, [result("c1")], tools=[tool()], conversation_id=first)
    gateway.turn(stream, [user("Nuts?")], tools=[tool()], conversation_id=second)

    sent = upstream.requests[-1].body
    sent["messages"][1]["tool_calls"][0].pop("index", None)
    assert sent["messages"] == [
        user("Bolts?"),
        assistant(
            "",
            reasoning_content="Look it up.",
            tool_calls=[call("c1", arguments='{"part": "bolt"}')],
        ),
        result("c1"),
        assistant("七.", reasoning_content="Done."),
        user("Nuts?"),
    ]
    assert "conversation_id" not in sent
    assert first != second
    assert re.fullmatch("conv_[0-9a-f]{48}", first)


def test_in_a_stream_the_id_is_on_the_finishing_chunk_only(gateway):
    *chunks, _ = events_of(gateway.chat(stream=True, stream_options={"include_usage": True}))
    assert [c["choices"][0]["finish_reason"] for c in chunks if "conversation_id" in c] == ["stop"]


def test_an_id_used_twice_forks_and_a_failed_or_cancelled_turn_changes_nothing(
    gateway, upstream, stream
):
    upstream.script(
        "A", "left", Reply("lost", fault="cut", after=3), Reply(fault="stall", after=3), "right"
    )
    _, root = gateway.turn(stream, [user("1")])
    _, left = gateway.turn(stream, [user("2")], conversation_id=root)
    assert "conv_" not in gateway.chat([user("fails")], conversation_id=root, stream=stream).text
    with gateway.open_socket(conversation_id=root, stream=stream):
        eventually(lambda: len(upstream.requests) == 4)
    _, right = gateway.turn(stream, [user("3")], conversation_id=root)

    gateway.chat([user("on")], conversation_id=left)
    assert texts_sent(upstream) == ["1", "A", "2", "left", "on"]
    gateway.chat([user("on")], conversation_id=right)
    assert texts_sent(upstream) == ["1", "A", "3", "right", "on"]


def test_with_n_the_id_follows_choice_0(gateway, upstream, stream):
    upstream.answer = lambda request: Reply(f"Seed {request.body.get('seed')}")
    message, conversation_id = gateway.turn(stream, [user("1")], n=3, seed=10)
    gateway.chat([user("2")], conversation_id=conversation_id)
    assert texts_sent(upstream) == ["1", message.content, "2"] == ["1", "Seed 10", "2"]


def test_a_prefix_and_its_continuation_are_kept_as_one_message(gateway, upstream):
    upstream.script(" seven.")
    _, conversation_id = gateway.turn(False, [user("1"), assistant("It is", prefix=True)])
    assert gateway.chat([user("2")], conversation_id=conversation_id).status_code == 200
    assert texts_sent(upstream) == ["1", "It is seven.", "2"]


def test_extension_fields_of_a_stream_come_back_on_resume(gateway, upstream):
    event = (
        b'data: {"choices":[{"delta":{"content":"a","server_tool_calls":[%d]},'
        b'"finish_reason":%b}]}\n\n'
    )
    upstream.script(Reply(body=event % (1, b"null") + event % (2, b'"stop"')))
    gateway.chat(conversation_id=events_of(gateway.chat(stream=True))[-2]["conversation_id"])
    assert upstream.requests[-1].body["messages"][1] == assistant("aa", server_tool_calls=[1, 2])


def test_unknown_expired_and_foreign_ids_are_the_same_404(serve, upstream, stream):
    gateway, forgetful = serve("ann", auth=KEYS), serve(conversation_ttl=0.000001)
    anns, expired = gateway.turn(False)[1], forgetful.turn(False)[1]
    replies = [
        gateway.chat(conversation_id="conv_unknown", stream=stream),
        gateway.chat(conversation_id=anns, key="bob", stream=stream),
        gateway.chat(conversation_id=gateway.respond().json()["id"], stream=stream),
        forgetful.chat(conversation_id=expired, stream=stream),
    ]
    [(status, text)] = {(reply.status_code, reply.text) for reply in replies}
    assert status == 404
    assert '"param":"conversation_id"' in text
    assert "other workers" in text
    assert len(upstream.requests) == 3


def test_a_history_that_is_partly_gone_or_damaged_is_never_used(serve, upstream):
    store = MemoryStore()
    gateway = serve(store=store)
    _, conversation_id = gateway.turn(False)
    entries = store._entries["anyone"]
    block = next(iter(entries))
    entries[block] = (b'[{"role":"user","content":"Changed"}]', entries[block][1])
    assert gateway.chat(conversation_id=conversation_id).status_code == 503
    del entries[block]
    assert gateway.chat(conversation_id=conversation_id).status_code == 404


@pytest.mark.parametrize(
    ("settings", "fields"), [({}, {"store": False}), ({"conversations": False}, {})]
)
def test_nothing_is_kept_when_asked_not_to(settings, fields, serve, stream):
    store = MemoryStore()
    assert serve(store=store, **settings).turn(stream, **fields)[1] is None
    assert not store._entries


def test_the_default_store_writes_no_file(gateway, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert gateway.turn(False)[1]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("resend", [True, False])
def test_storage_grows_with_a_historys_length_not_its_square(resend, serve, upstream):
    store, history, sizes, conversation_id = MemoryStore(), [], [], None
    gateway = serve(store=store)
    upstream.judge = lambda request: None
    upstream.answer = lambda request: Reply(os.urandom(250).hex())
    for _ in range(200):
        history.append(user(os.urandom(250).hex()))
        reply = gateway.chat(
            history if resend else history[-1:], conversation_id=conversation_id
        ).json()
        history.append(assistant(reply["choices"][0]["message"]["content"]))
        conversation_id = None if resend else reply["conversation_id"]
        sizes.append(store._size)
    assert texts_sent(upstream) == [message["content"] for message in history[:-1]]
    assert sizes[199] < 2.2 * sizes[99]
    assert sizes[199] < 6 * 400 * 500


def test_with_the_store_down_only_requests_that_need_it_fail(serve, redis, stream, caplog):
    gateway = serve(store=redis.url)
    _, conversation_id = gateway.turn(stream)
    redis.stop()
    assert gateway.chat(conversation_id=conversation_id, stream=stream).status_code == 503
    message, no_id = gateway.turn(
        stream, [user(), assistant(None, tool_calls=[call("c")]), result("c")]
    )
    assert ("simulated" in message.content, no_id) == (True, None)
    assert gateway.respond().json()["store"] is False
    assert any(r.levelno == logging.WARNING and "not stored" in r.message for r in caplog.records)
    redis.start()
    assert gateway.chat(conversation_id=conversation_id).status_code == 200


@pytest.mark.parametrize("kind", sampled(["sqlite", "redis", "postgres"], 0, one_in=2))
def test_an_id_survives_kill_9_and_resumes_on_another_replica(kind, command, upstream, request):
    store = () if kind == "sqlite" else ("--store", request.getfixturevalue(kind).url)
    first, second = command(*store), command(*store)
    upstream.script("Kept.")
    for chunk in first.sdk_chat([user("1")], stream=True):
        if conversation_id := getattr(chunk, "conversation_id", None):
            first.process.popen.kill()
            break
    assert second.chat([user("2")], conversation_id=conversation_id).status_code == 200
    assert texts_sent(upstream) == ["1", "Kept.", "2"]


def test_workers_share_sqlite(command, upstream):
    gateway = command("--workers", 2)
    upstream.answer = lambda request: Reply(str(len(request.body["messages"])))
    gateway.http.headers["connection"] = "close"

    def converse(_):
        conversation_id = None
        for _ in range(5):
            message, conversation_id = gateway.turn(False, conversation_id=conversation_id)
        return message.content

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(converse, range(16))) == {"9"}
    eventually(lambda: re.search(r"requests_total\{.*\} 80.0", gateway.http.get("/metrics").text))


def test_a_resumed_history_counts_against_the_body_limit(serve, upstream):
    gateway, long = serve(max_body_bytes=2000), [user("x" * 1200)]
    assert gateway.chat(long, conversation_id=gateway.turn(False, long)[1]).status_code == 413
    upstream.script("x" * 1200)
    reference = {"id": gateway.respond().json()["output"][-1]["id"]}
    assert [gateway.respond([reference] * times).status_code for times in (1, 2)] == [200, 413]


def test_an_error_names_its_place_in_the_new_messages(gateway):
    audio = user([{"type": "input_audio", "input_audio": {}}])
    reply = gateway.chat([audio], conversation_id=gateway.turn(False)[1])
    assert reply.json()["error"]["param"] == "messages[0].content[0]"
