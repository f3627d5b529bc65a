"""Background responses, on every store, with one replica making them and another asked."""

import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from deepseek_asgi import GatewayError, MemoryStore
from deepseek_asgi.state import event_log
from deepseek_asgi.testing import Reply, ToolCall
from tests.lasting.conftest import (
    KEYS,
    STALLED,
    WORDS,
    as_owner,
    assert_numbered,
    code_of,
    ended,
    follow,
    is_text,
    leave_in_mid_answer,
    text_of,
)
from tests.support.responses import checked
from tests.support.samples import OBJECT, user
from tests.support.servers import changes_of, events_of, eventually, read_until
from tests.support.shared import assert_valid

MODEL = "deepseek-flash"


def start(client, input="Hello", **body):
    return checked(client.respond(input, background=True, **body))["id"]


def test_it_is_answered_at_once_and_polled_anywhere(replica, upstream):
    one, other = replica(), replica()
    upstream.script(Reply(WORDS, pace=0.01))
    queued = one.openai.responses.create(model=MODEL, input="Hello", background=True)
    assert (queued.status, queued.background, queued.output) == ("queued", True, [])

    response = ended(other, queued.id)
    assert_valid("Response", response)
    assert (response["status"], text_of(response)) == ("completed", WORDS)
    assert response["usage"]["output_tokens"] > 0
    [sent] = upstream.requests
    assert "background" not in sent.body

    other.respond("More", previous_response_id=queued.id)
    assert upstream.requests[-1].body["input"][-2]["content"][0]["text"] == WORDS


@pytest.mark.parametrize("via_chat", [False, True])
def test_its_stream_opens_as_openais_does_and_follows_the_specification(serve, upstream, via_chat):
    gateway = serve(responses_via_chat=via_chat)
    upstream.script(Reply("Look.", tool_calls=[ToolCall("stock", {"part": "bolt"})]))
    tools = [{"type": "function", "name": "stock", "parameters": OBJECT}]
    reply = gateway.respond(background=True, stream=True, tools=tools)
    response = checked(reply)
    assert [item["type"] for item in response["output"]] == [
        "reasoning",
        "message",
        "function_call",
    ]
    kinds = [event["type"] for event in follow(gateway, response["id"])]
    assert kinds[:3] == ["response.created", "response.queued", "response.in_progress"]
    assert reply.headers["x-request-id"] == eventually(lambda: gateway.records)[0].request_id


def test_a_cut_stream_goes_on_elsewhere_with_each_event_once(replica, upstream):
    one, other = replica(), replica()
    upstream.script(Reply(WORDS, pace=0.01))
    first = leave_in_mid_answer(one, background=True)
    response_id = first[0]["response"]["id"]
    with ThreadPoolExecutor(3) as pool:
        whole = [pool.submit(follow, client, response_id) for client in (one, other, other)]
        events = first + follow(other, response_id, first[-1]["sequence_number"])
    assert_numbered(events)
    assert "".join(event["delta"] for event in events if is_text(event)) == WORDS
    assert events[-1]["response"] == ended(one, response_id)
    assert [each.result() for each in whole] == [events] * 3
    assert len(upstream.requests) == 1


def test_a_stream_can_be_resumed_after_any_event(gateway, upstream):
    upstream.script(Reply("One two three four five"))
    response_id = start(gateway)
    events = follow(gateway, response_id)
    for after in range(len(events)):
        assert follow(gateway, response_id, after) == events[after + 1 :]
    for wrong in (len(events), "x", -2, ""):
        query = {"stream": "true", "starting_after": wrong}
        reply = gateway.http.get(f"/v1/responses/{response_id}", params=query)
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, "starting_after")


def test_the_sdks_own_ways_to_resume_work(gateway, upstream):
    upstream.script(WORDS)
    responses = gateway.openai.responses
    response_id = start(gateway)
    with responses.stream(response_id=response_id, starting_after=5) as stream:
        assert next(iter(stream)).sequence_number == 6
        assert stream.get_final_response().output_text == WORDS
    assert next(responses.retrieve(response_id, stream=True, starting_after=7)).sequence_number == 8


def test_a_reader_that_reads_nothing_does_not_hold_the_run_up(gateway, upstream):
    # Far more than the sockets take.
    text = ("x" * 5000 + " ") * 1000
    upstream.script(Reply(text, delay=0.2))
    response_id = start(gateway)
    with socket.create_connection(("127.0.0.1", gateway.port)) as stalled:
        head = f"GET /v1/responses/{response_id}?stream=true HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n"
        stalled.sendall(head.encode())
        read_until(stalled, b"response.created")
        assert text_of(ended(gateway, response_id)) == text
        assert_numbered(events_of(gateway.http.get(f"/v1/responses/{response_id}?stream=true")))


def test_cancelling_elsewhere_closes_the_call_and_keeps_the_output(replica, upstream):
    one, other = replica(), replica()
    upstream.script(STALLED)
    seen = leave_in_mid_answer(one, background=True)
    response_id = seen[0]["response"]["id"]
    assert other.openai.responses.retrieve(response_id).status == "in_progress"
    assert other.openai.responses.input_items.list(response_id).data[0].content[0].text == "Hello"
    too_soon = other.respond(previous_response_id=response_id)
    assert code_of(too_soon) == (400, "previous_response_not_finished")

    cancelled = checked(other.http.post(f"/v1/responses/{response_id}/cancel"))
    eventually(lambda: upstream.requests[0].disconnected)
    events = follow(other, response_id)
    assert_valid("ResponseStreamEvent", *events)
    assert_numbered(events)
    text = "".join(event["delta"] for event in events if is_text(event))
    assert (cancelled["status"], cancelled["output"][-1]["status"]) == ("cancelled", "incomplete")
    assert text_of(cancelled) == text != ""
    assert (events[-1]["type"], events[-1]["response"]) == ("response.incomplete", cancelled)
    assert ended(one, response_id) == cancelled
    assert one.openai.responses.cancel(response_id).status == "cancelled"

    checked(other.respond("Go on", previous_response_id=response_id))
    assert upstream.requests[-1].body["input"][-2]["content"][0]["text"] == text
    [record] = eventually(lambda: [each for each in one.records if each.route == "responses"])
    assert (record.outcome, record.completion_tokens > 0) == ("cancelled", True)


def test_what_has_ended_or_is_not_in_the_background_cannot_be_cancelled(gateway):
    finished = ended(gateway, start(gateway))["id"]
    ordinary = gateway.respond().json()["id"]
    with pytest.raises(openai.ConflictError, match="completed"):
        gateway.openai.responses.cancel(finished)
    with pytest.raises(openai.BadRequestError, match="Only a background"):
        gateway.openai.responses.cancel(ordinary)
    with pytest.raises(openai.BadRequestError, match="Only a background"):
        gateway.openai.responses.retrieve(ordinary, stream=True)
    with pytest.raises(openai.NotFoundError):
        gateway.openai.responses.cancel("resp_none")


def test_another_caller_can_do_nothing_with_it(replica, upstream):
    gateway = replica(shutdown_grace=0)
    upstream.script(STALLED)
    path = f"/v1/responses/{start(gateway)}"
    as_bob = {"authorization": f"Bearer {KEYS['bob']}"}
    asked = [("GET", ""), ("GET", "?stream=true"), ("GET", "/input_items"), ("POST", "/cancel")]
    for method, rest in [*asked, ("DELETE", "")]:
        reply = gateway.http.request(method, path + rest, headers=as_bob)
        assert code_of(reply) == (404, "response_not_found")
    assert gateway.http.get(path).json()["status"] in ("queued", "in_progress")


def test_deleting_it_stops_it_and_leaves_nothing(replica, upstream):
    one, other = replica(), replica()
    upstream.script(STALLED)
    response_id = leave_in_mid_answer(one, background=True)[0]["response"]["id"]
    other.openai.responses.delete(response_id)
    eventually(lambda: upstream.requests[0].disconnected and one.records)
    assert one.http.get(f"/v1/responses/{response_id}").status_code == 404


@pytest.mark.parametrize(
    ("reply", "has_text"),
    [(Reply(WORDS, fault="reset", after=14), True), (Reply(status=500), False)],
)
def test_a_failure_is_told_to_pollers_and_readers(gateway, upstream, reply, has_text):
    upstream.script(reply)
    response = ended(gateway, start(gateway))
    assert_valid("Response", response)
    assert (response["status"], response["error"]["code"]) == ("failed", "server_error")
    assert WORDS.startswith(text_of(response))
    assert bool(text_of(response)) == has_text
    events = follow(gateway, response["id"])
    assert_numbered(events)
    assert [event["type"] for event in events[-2:]] == ["error", "response.failed"]
    with pytest.raises(openai.APIError):
        list(gateway.openai.responses.retrieve(response["id"], stream=True))


def test_events_expire_before_the_response_and_with_store_false_all_does(replica):
    gateway = replica(background_ttl=3)
    kept = ended(gateway, start(gateway))
    passing = ended(gateway, start(gateway, store=False))
    assert (passing["status"], passing["store"]) == ("completed", False)
    eventually(lambda: gateway.http.get(f"/v1/responses/{passing['id']}").status_code == 404)
    path = f"/v1/responses/{kept['id']}"
    eventually(lambda: gateway.http.get(f"{path}?stream=true").status_code == 400)
    assert "background_ttl" in gateway.http.get(f"{path}?stream=true").text
    assert gateway.http.get(path).json() == kept


def test_a_callers_runs_are_bounded_over_all_replicas(replica, upstream):
    replicas = [replica(max_background_per_caller=3, shutdown_grace=0) for _ in range(2)]
    upstream.answer = lambda request: STALLED
    with ThreadPoolExecutor(10) as pool:
        replies = list(pool.map(lambda client: client.respond(background=True), replicas * 5))
    admitted = [reply.json()["id"] for reply in replies if reply.status_code == 200]
    refused = [code_of(reply) for reply in replies if reply.status_code != 200]
    assert (len(admitted), refused) == (3, [(429, "too_many_in_background")] * 7)
    assert replicas[0].post("/responses", KEYS["bob"], input="Hi", background=True).is_success
    replicas[0].openai.responses.cancel(admitted[0])
    assert [replicas[1].respond(background=True).status_code for _ in range(2)] == [200, 429]


def test_a_log_that_outgrows_its_bound_fails_and_keeps_the_text(serve, upstream):
    gateway = serve(max_background_bytes=5000)
    upstream.script(Reply(WORDS, pace=0.002))
    response = ended(gateway, start(gateway))
    assert "max_background_bytes" in response["error"]["message"]
    assert WORDS.startswith(text_of(response) or "nothing")
    assert_numbered(follow(gateway, response["id"]))


def test_a_full_store_ends_a_run_honestly_and_then_refuses_new_ones(serve, upstream):
    gateway = serve(store=MemoryStore(max_bytes=16_000))
    upstream.script(Reply(WORDS, pace=0.01))
    events = follow(gateway, start(gateway))
    assert_numbered(events)
    assert (events[-2]["code"], events[-1]["type"]) == ("store_full", "response.failed")
    assert code_of(gateway.respond(background=True)) == (507, "store_full")
    assert len(upstream.requests) == 1


def test_it_holds_a_slot_and_waits_for_one_as_queued(serve, upstream):
    gateway = serve(max_in_flight_per_caller=1, queue_timeout=0.05)
    upstream.script(STALLED)
    holder = leave_in_mid_answer(gateway, background=True)[0]["response"]["id"]
    waiting = start(gateway)
    assert code_of(gateway.respond()) == (429, "too_many_in_flight")
    assert gateway.openai.responses.retrieve(waiting).status == "queued"
    gateway.openai.responses.cancel(holder)
    assert ended(gateway, waiting)["status"] == "completed"


def test_it_is_charged_and_reported_once_however_many_read_it(replica):
    one, other = (replica(callers={"ann": {"token_budget": 5}}) for _ in range(2))
    reply = one.respond(background=True, stream=True)
    assert reply.headers["x-ratelimit-limit-tokens"] == "5"
    response = checked(reply)
    follow(other, response["id"])
    assert code_of(other.respond(background=True)) == (429, "insufficient_quota")
    [record] = eventually(lambda: one.records)
    assert record.completion_tokens == response["usage"]["output_tokens"]
    assert not any(each.completion_tokens for each in other.records)


def test_it_passes_the_hooks(serve, upstream):
    answers = []

    def before(turn):
        if "password" in turn.user_text:
            raise GatewayError(403, "No.")
        turn.instruct("HIDDEN")
        turn.map_text(str.upper)

    gateway = serve(before=before, after=lambda turn, answer: answers.append(answer.outcome))
    assert gateway.respond("password", background=True).status_code == 403
    upstream.script("Done.", STALLED)
    response_id = ended(gateway, start(gateway))["id"]
    assert upstream.requests[0].body["input"] == [
        {"role": "system", "content": "HIDDEN"},
        user("HELLO"),
    ]
    assert "HIDDEN" not in str(follow(gateway, response_id))
    gateway.openai.responses.cancel(
        leave_in_mid_answer(gateway, background=True)[0]["response"]["id"]
    )
    assert answers == ["completed", "cancelled"]


@pytest.mark.parametrize("ending", ["objection", "cancel"])
def test_a_held_answer_cannot_be_read_by_any_way_round_after(serve, upstream, ending):
    def after(turn, answer):
        if answer.outcome == "completed":
            raise GatewayError(403, "Withdrawn.")

    gateway = serve(before=lambda turn: turn.hold_stream(), after=after)
    upstream.script(STALLED if ending == "cancel" else WORDS)
    response_id = start(gateway)
    if ending == "cancel":
        eventually(lambda: upstream.requests and upstream.requests[0].bytes_sent > 3000)
        gateway.openai.responses.cancel(response_id)
    response = ended(gateway, response_id)
    assert response["status"] == ("cancelled" if ending == "cancel" else "failed")
    assert "word0" not in str([response, follow(gateway, response_id)])


def test_options_that_deepseek_lacks_are_reported(gateway):
    reply = gateway.respond(background=True, background_options={"completion_window": "2h"})
    assert changes_of(reply) == ["ignored-background_options"]
    assert ended(gateway, reply.json()["id"])["status"] == "completed"


def test_a_gateway_that_stores_no_text_refuses_it(serve):
    gateway = serve(conversations=False)
    assert code_of(gateway.respond(background=True)) == (400, "unsupported_value")
    assert code_of(gateway.http.post("/v1/conversations")) == (400, "unsupported_value")


def test_an_answer_that_after_refuses_is_withdrawn_from_later_readers(replica, upstream, store):
    def after(turn, answer):
        raise GatewayError(403, "Withdrawn.")

    gateway = replica(after=after)
    upstream.script(Reply(WORDS, pace=0.005))
    response_id = start(gateway)
    assert ended(gateway, response_id)["error"]["message"] == "Withdrawn."
    kinds = [event["type"] for event in follow(gateway, response_id)]
    assert kinds == ["response.created", "response.queued", "error", "response.failed"]
    eventually(lambda: not gateway.pipeline.runs)
    assert "word0" not in str(as_owner(store, "export"))
    assert gateway.respond(previous_response_id=response_id).status_code == 404


def test_the_events_of_stored_responses_make_way_in_a_full_store(serve, upstream, monkeypatch):
    monkeypatch.setattr(event_log, "SPARE_SECONDS", 0)
    gateway = serve(store=MemoryStore(max_bytes=100_000))
    upstream.answer = lambda request: Reply(WORDS)
    only_copy = ended(gateway, start(gateway, store=False))
    responses = [ended(gateway, start(gateway)) for _ in range(6)]
    assert {response["status"] for response in responses} == {"completed"}
    gateway.openai.conversations.create(items=[user("x" * 25_000)])
    assert gateway.http.get(f"/v1/responses/{responses[0]['id']}?stream=true").status_code == 400
    assert [ended(gateway, each["id"]) for each in (only_copy, *responses)] == [
        only_copy,
        *responses,
    ]
