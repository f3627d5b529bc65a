"""What a client sends on a socket, and the events that it gets back."""

import json

import pytest

from deepseek_asgi import GatewayError, PromptBackend
from deepseek_asgi.testing import Reply, ToolCall
from tests.support.servers import eventually
from tests.support.shared import assert_valid
from tests.websocket.conftest import ENDINGS, texts_sent

MISSING = (404, "previous_response_not_found")


@pytest.mark.parametrize("library", ["wsproto", "websockets-sansio"], indirect=True)
@pytest.mark.parametrize("via_chat", [False, True])
def test_the_sdk_runs_a_tool_loop_that_stores_nothing(serve, upstream, via_chat):
    gateway = serve(responses_via_chat=via_chat)
    upstream.script(Reply(reasoning="Look it up.", tool_calls=[ToolCall("weather")]), "It snows ❄")
    tools = [{"type": "function", "name": "weather", "parameters": {"type": "object"}}]

    with gateway.openai.responses.connect() as connection:

        def ask(**fields):
            connection.response.create(model="deepseek-flash", store=False, tools=tools, **fields)
            return next(event for event in connection if event.type in ENDINGS).response

        first = ask(input="Weather?")
        result = {"type": "function_call_output", "call_id": first.output[-1].call_id}
        second = ask(input=[{**result, "output": "Snow"}], previous_response_id=first.id)

    assert (second.output_text, second.previous_response_id) == ("It snows ❄", first.id)
    sent = json.dumps(upstream.requests[1].body)
    assert all(text in sent for text in ("Weather?", "Look it up.", "Snow"))
    assert gateway.http.get(f"/v1/responses/{first.id}").status_code == 404
    eventually(lambda: len(gateway.records) == 3)
    turns = [each for each in gateway.records if each.route == "responses"]
    assert [(each.outcome, each.prompt_tokens > 0) for each in turns] == [("completed", True)] * 2


def test_events_meet_the_specification_and_the_envelope_stays_here(gateway, upstream, connect):
    events = connect(gateway).events(stream=False, generate=True)
    assert_valid("ResponseStreamEvent", *events)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    body = upstream.requests[0].body
    assert body["stream"] is True
    assert not body.keys() & {"type", "generate", "stream_id"}


def test_a_stored_response_goes_on_anywhere_until_it_is_deleted(gateway, upstream, connect):
    upstream.script("One.", "Two.", "Three.")
    socket = connect(gateway)
    first = gateway.respond("1").json()
    second = socket.response("2", previous_response_id=first["id"])
    gateway.respond("3", previous_response_id=second["id"])
    assert texts_sent(upstream.requests[2]) == ["1", "One.", "2", "Two.", "3"]

    gateway.openai.responses.delete(second["id"])
    assert socket.error(previous_response_id=second["id"]) == MISSING


@pytest.mark.parametrize("settings", [{}, {"conversations": False}])
def test_only_its_own_socket_keeps_the_latest_unstored_response(serve, connect, settings):
    gateway = serve(**settings)
    socket = connect(gateway)
    first = socket.response(store=False)["id"]
    second = socket.response(store=False, previous_response_id=first)["id"]
    assert socket.error(previous_response_id=first) == MISSING
    assert connect(gateway).error(previous_response_id=second) == MISSING
    assert gateway.respond(previous_response_id=second).status_code == 404
    socket.response(previous_response_id=second)


@pytest.mark.parametrize(
    ("fields", "ending"), [({"temperature": "hot"}, "error"), ({}, "response.failed")]
)
def test_a_failed_turn_has_one_ending_and_evicts_its_parent(
    gateway, upstream, connect, fields, ending
):
    upstream.script("One.", Reply("Two three four", fault="cut", after=6))
    socket = connect(gateway)
    parent = socket.response(store=False)["id"]
    events = socket.events(store=False, previous_response_id=parent, **fields)
    assert events[-1]["type"] == ending
    if ending == "response.failed":
        assert "cut off" in events[-1]["response"]["error"]["message"]
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert socket.error(previous_response_id=parent) == MISSING


def test_a_warm_up_asks_no_model_and_is_gone_on_from(serve, upstream, connect):
    gateway = serve(callers={"*": {"requests_per_minute": 1}})
    socket = connect(gateway)
    events = socket.events("Background.", generate=False, store=False)
    assert [event["type"] for event in events] == ["response.created", "response.completed"]
    assert_valid("ResponseStreamEvent", *events)
    warm = events[-1]["response"]
    assert (warm["output"], warm["usage"]["total_tokens"], len(upstream.requests)) == ([], 0, 0)

    socket.response("Question?", previous_response_id=warm["id"], store=False)
    assert texts_sent(upstream.requests[0]) == ["Background.", "Question?"]
    eventually(lambda: [record.attempts for record in gateway.records] == [0, 1])


def test_hooks_see_each_turn_once_and_their_contexts_stay_in_place(serve, upstream, connect):
    seen, audited = [], []

    def before(turn):
        seen.append(turn.user_text)
        if turn.user_text == "secret":
            raise GatewayError(403, "No.", code="policy")
        turn.instruct("Hidden.")
        turn.add_context(f"About {turn.user_text}")
        turn.map_text(lambda text: text + "!")

    upstream.script("One.", "Two.")
    gateway = serve(before=before, after=lambda turn, answer: audited.append(answer.text))
    socket = connect(gateway)
    warm = socket.response("a", generate=False, store=False)
    first = socket.response("b", previous_response_id=warm["id"], store=False)
    events = socket.events("c", previous_response_id=first["id"], store=False)

    def asked(text):
        return [f"{text}!", f"<context>\nAbout {text}\n</context>"]

    expected = ["Hidden.", *asked("a"), *asked("b"), "One.", *asked("c")]
    assert texts_sent(upstream.requests[1]) == expected
    assert (seen, audited) == (["a", "b", "c"], ["", "One.", "Two."])
    assert "Hidden" not in json.dumps(events)
    assert socket.error("secret", generate=False) == (403, "policy")


def test_an_answer_that_after_refuses_is_not_kept(serve, connect):
    def after(turn, answer):
        raise GatewayError(403, "Withdrawn.", code="policy")

    socket = connect(serve(after=after))
    last = socket.events(store=False)[-1]
    assert (last["type"], last["response"]["error"]["message"]) == ("response.failed", "Withdrawn.")
    assert socket.error(previous_response_id=last["response"]["id"]) == MISSING


def test_lanes_are_answered_in_order_and_each_keeps_its_latest(gateway, upstream, connect):
    socket = connect(gateway)
    lanes = [f"lane-{number}" for number in range(33)]
    # More than are read ahead, and one more than are kept.
    for lane in lanes:
        socket.create(lane, stream_id=lane, store=False, generate=False)
    turns = [socket.read_until(*ENDINGS) for _ in lanes]
    assert [{event["stream_id"] for event in turn} for turn in turns] == [{each} for each in lanes]
    oldest, second, *_ = (turn[-1]["response"]["id"] for turn in turns)

    [error] = socket.events(previous_response_id=oldest, stream_id="fork")
    assert (error["error"]["code"], error["stream_id"]) == (MISSING[1], "fork")
    socket.response("Fork.", previous_response_id=second, stream_id="fork")
    assert texts_sent(upstream.requests[0]) == ["lane-1", "Fork."]


def test_a_wrong_message_gets_an_error_and_the_socket_stays(gateway, upstream, connect):
    socket = connect(gateway)
    create = {"type": "response.create", "model": "deepseek-flash", "input": "Hello"}
    for message, code, param in [
        ("", "invalid_json", None),
        ("[]", "invalid_json", None),
        (b"\xff", "invalid_json", None),
        ("{}", "missing_required_parameter", "type"),
        ({"type": "content_part_buffer.create"}, "unsupported_value", "type"),
        ({"type": "response.create"}, "missing_required_parameter", "model"),
        ({**create, "background": True}, "unsupported_value", "background"),
        ({**create, "generate": "no"}, "invalid_value", "generate"),
        ({**create, "stream_id": "x" * 257}, "invalid_value", "stream_id"),
    ]:
        socket.connection.send(json.dumps(message) if isinstance(message, dict) else message)
        event = socket.receive()
        assert (event["type"], event["status"]) == ("error", 400)
        assert (event["error"]["code"], event["error"]["param"]) == (code, param)
    assert not upstream.requests
    socket.response()


def test_steering_is_handed_back_and_costs_the_chain_nothing(gateway, connect):
    socket = connect(gateway)
    steer = {"previous_response_id": socket.response(store=False)["id"], "input": "Shorter."}
    socket.connection.send(json.dumps({"type": "response.steer", **steer}))
    event = socket.receive()
    assert (event["type"], event["steer"]) == ("response.steer.failed", steer)
    assert event["error"]["code"] == "steering_not_supported"
    socket.response(**steer)


@pytest.mark.parametrize(("headers", "status"), [({}, 502), ({"originator": "codex_exec"}, 424)])
def test_an_upstreams_refusal_has_its_status_and_headers(
    gateway, upstream, connect, headers, status
):
    upstream.script(Reply("Wrong key", status=401))
    [event] = connect(gateway, headers=headers).events()
    assert (event["status"], event["error"]["code"]) == (status, "upstream_key_rejected")
    [record] = eventually(lambda: gateway.records)
    expected = {"x-should-retry": "false", "x-request-id": record.request_id}
    assert event["headers"] == event["error"]["headers"] == expected


def test_usage_says_that_it_is_an_estimate_since_no_header_can(serve, connect):
    class Client:
        def stream(self, prompt, conversation_id=None):
            return ["Seven."]

    gateway = serve(backend=PromptBackend(Client(), responses_via_chat=True))
    assert connect(gateway).response()["usage"]["estimated"] is True


def test_a_chain_goes_on_from_its_compaction(gateway, upstream, connect):
    upstream.script("Old answer.", "The summary.")
    socket = connect(gateway)
    first = socket.response(instructions="Be brief.", store=False)
    trigger = [{"type": "compaction_trigger"}]
    compacted = socket.response(trigger, previous_response_id=first["id"], store=False)
    assert [item["type"] for item in compacted["output"]] == ["compaction"]
    # As from a stored response, so that the cache hits.
    assert upstream.requests[1].body["instructions"] == "Be brief."

    socket.response("Next.", previous_response_id=compacted["id"], store=False)
    sent = json.dumps(upstream.requests[2].body)
    assert "The summary." in sent
    assert "Old answer." not in sent


def test_a_warm_up_is_told_of_a_wrong_file_id(serve, connect):
    question = [{"role": "user", "content": [{"type": "input_file", "file_id": "file-api-1"}]}]
    socket = connect(serve(allow_files=True))
    assert socket.error(question, generate=False) == (404, "file_not_found")


def test_a_response_that_only_the_socket_keeps_can_be_compared_with(gateway, connect):
    socket = connect(gateway)
    first = socket.response(store=False)["id"]
    second = socket.response(
        store=False,
        previous_response_id=first,
        instructions="Be brief.",
        prompt_cache_options={"comparison_response_id": first},
    )
    assert second["prompt_cache_diagnostics"]["reason"] == "input_changed"
