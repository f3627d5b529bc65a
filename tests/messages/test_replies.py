"""What a client gets back: messages, events and errors."""

import json
import re

import anthropic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from pydantic import TypeAdapter

from deepseek_asgi import GatewayError, api_keys
from deepseek_asgi.testing import Reply, ToolCall
from tests.messages.asking import (
    MODEL,
    THINKING,
    ask,
    assistant,
    blocks_of,
    post,
    result,
    text,
    tool,
    user,
)
from tests.support.servers import events_of, eventually

CALLS = [ToolCall("clock", {"zone": "东"}, id="a"), ToolCall("clock", {}, id="b")]
OVERFLOW = (
    "This model's maximum context length is 1048576 tokens. However, you requested 1100100 tokens "
    "(1100000 in the messages, 100 in the completion)."
)
USAGE = {
    "prompt_tokens": 100,
    "prompt_cache_hit_tokens": 64,
    "completion_tokens": 9,
    "completion_tokens_details": {"reasoning_tokens": 4},
}


def exactly(stream, *deltas, usage=USAGE, **ending):
    """An upstream's answer with these deltas. A whole one is the first of them."""
    ending = {"finish_reason": "stop", **ending}
    if not stream:
        reply = {"choices": [{"message": deltas[0], **ending}], "usage": usage}
        return Reply(body=json.dumps(reply).encode())
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, **ending}], "usage": usage})
    frames = [f"data: {json.dumps(chunk)}\n\n" for chunk in chunks]
    return Reply(body="".join([*frames, "data: [DONE]\n\n"]).encode())


def piece(index, arguments, id=None):
    function = {"arguments": arguments} | ({"name": "clock"} if id else {})
    return {"tool_calls": [{"index": index, "id": id, "function": function}]}


def outline(reply):
    """A stream's events but its deltas, each with the type of the block that it starts."""
    events = [event for event in events_of(reply) if event["type"] != "content_block_delta"]
    return [event.get("content_block", event)["type"] for event in events]


def test_an_answer_with_thinking_text_and_calls_can_be_sent_back(gateway, upstream, stream):
    upstream.script(Reply("I'll look.", reasoning="Two zones.", tool_calls=CALLS), "Noon.")
    message = ask(gateway, stream, tools=[tool()], thinking=THINKING)
    assert blocks_of(message) == [
        {"type": "thinking", "thinking": "Two zones.", "signature": message.id},
        text("I'll look."),
        {"type": "tool_use", "id": "a", "name": "clock", "input": {"zone": "东"}},
        {"type": "tool_use", "id": "b", "name": "clock", "input": {}},
    ]
    assert (message.stop_reason, message.model) == ("tool_use", MODEL)

    history = [user("Hello"), assistant(*blocks_of(message)), user(result("b"), result("a"))]
    assert (
        ask(gateway, stream, *history, tools=[tool()], thinking=THINKING).stop_reason == "end_turn"
    )
    assert upstream.requests[1].body["messages"][1]["reasoning_content"] == "Two zones."
    assert "reasoning-restored" not in eventually(lambda: gateway.records[1:])[0].changes


def test_messages_and_events_are_valid_by_the_sdks_types(gateway, upstream):
    upstream.script(*[Reply("I'll look.", tool_calls=CALLS)] * 2)
    Message.model_validate(post(gateway, tools=[tool()], thinking=THINKING).json(), strict=True)
    reply = post(gateway, tools=[tool()], thinking=THINKING, stream=True)
    events = events_of(reply)
    TypeAdapter(list[RawMessageStreamEvent]).validate_python(events, strict=True)
    assert re.findall(r"^event: (.*)$", reply.text, re.M) == [event["type"] for event in events]
    stop = "content_block_stop"
    assert outline(reply) == [
        "message_start",
        *("thinking", stop, "text", stop, "tool_use", stop, "tool_use", stop),
        *("message_delta", "message_stop"),
    ]


def test_cache_reads_are_apart_from_the_input(gateway, upstream, stream):
    upstream.script(exactly(stream, {"content": "Hi"}))
    assert ask(gateway, stream).usage.model_dump(exclude_none=True) == {
        "input_tokens": 36,
        "cache_read_input_tokens": 64,
        "cache_creation_input_tokens": 0,
        "output_tokens": 9,
        "output_tokens_details": {"thinking_tokens": 4},
    }


def test_where_the_upstream_counts_nothing_the_usage_is_a_marked_estimate(
    gateway, upstream, stream
):
    upstream.script(exactly(stream, {"content": "Twelve chars"}, usage=None))
    reply = post(gateway, stream=stream)
    usage = (events_of(reply)[-2] if stream else reply.json())["usage"]
    assert (usage["input_tokens"] > 0, usage["output_tokens"], usage["estimated"]) == (
        True,
        3,
        True,
    )


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ({}, ("end_turn", None)),
        ({"finish_reason": "length"}, ("max_tokens", None)),
        ({"finish_reason": "content_filter"}, ("refusal", None)),
        ({"stop_reason": "###"}, ("stop_sequence", "###")),
        ({"matched_stop": "###"}, ("stop_sequence", "###")),
        ({"matched_stop": 128001}, ("end_turn", None)),
    ],
)
def test_stop_reasons(gateway, upstream, stream, ending, expected):
    upstream.script(exactly(stream, {"content": "Hi"}, **ending))
    message = ask(gateway, stream, stop_sequences=["###"])
    assert (message.stop_reason, message.stop_sequence) == expected


def test_parallel_calls_can_be_switched_off(gateway, upstream, stream):
    upstream.script(Reply(tool_calls=CALLS))
    choice = {"type": "auto", "disable_parallel_tool_use": True}
    message = ask(gateway, stream, tools=[tool()], tool_choice=choice)
    assert [block.id for block in message.content] == ["a"]


def test_a_call_that_the_cap_has_cut_ends_in_max_tokens(gateway, upstream, stream):
    upstream.script(Reply(tool_calls=[ToolCall("clock", '{"zone": "Eu')], finish_reason="length"))
    message = ask(gateway, stream, tools=[tool()])
    assert (message.stop_reason, message.content[-1].input) == ("max_tokens", {})


def test_arguments_that_are_no_object_never_reach_the_client(gateway, serve, upstream, stream):
    wrong = Reply(tool_calls=[ToolCall("clock", "[1]")])
    upstream.script(wrong, Reply(tool_calls=[ToolCall("clock", "null")]), wrong)
    assert [block.input for block in ask(gateway, stream, tools=[tool()]).content] == [{}]
    with pytest.raises(anthropic.APIStatusError, match="not a JSON object"):
        ask(serve(disabled_repairs=["arguments-invalid"]), stream, tools=[tool()])


def test_the_sdks_tool_runner_goes_on_without_a_thread(gateway, upstream, stream):
    @anthropic.beta_tool
    def clock() -> str:
        """Tell the time."""
        return "Noon."

    upstream.script(Reply(tool_calls=[ToolCall("clock")]), "It is noon.")
    runner = gateway.anthropic.beta.messages.tool_runner(
        model=MODEL, max_tokens=100, messages=[user("Time?")], tools=[clock], stream=stream
    )
    assert runner.until_done().content[0].text == "It is noon."
    sent = [message["content"] for message in upstream.requests[1].body["messages"]]
    assert sent == ["Time?", "", "Noon."]


def test_pieces_of_calls_that_mix_become_blocks_that_do_not(gateway, upstream):
    # A request without tools has no calls held back, so the pieces reach the translator as sent.
    pieces = [piece(0, '{"a":', "a"), piece(1, '{"b":', "b"), {"content": "Late."}]
    upstream.script(exactly(True, *pieces, piece(0, "1}"), piece(1, "2}")))
    assert [block.get("input", block) for block in blocks_of(ask(gateway, True))] == [
        {"a": 1},
        text("Late."),
        {"b": 2},
    ]


def test_no_call_stops_before_the_after_hook_has_passed_it(serve, upstream):
    def after(turn, answer):
        raise GatewayError(403, "Not that tool.")

    upstream.script(Reply(tool_calls=CALLS))
    reply = post(serve(after=after), tools=[tool()], stream=True)
    assert outline(reply) == ["message_start", "tool_use", "error"]
    assert events_of(reply)[-1]["error"] == {
        "type": "permission_error",
        "message": "Not that tool.",
    }


@pytest.mark.usefixtures("steady_clock")
def test_a_silence_is_filled_with_ping_events(serve, upstream):
    gateway = serve(ping_interval=0.05)
    upstream.script(*[Reply("Hi", queue=0.5)] * 2)
    assert post(gateway, stream=True).text.startswith('event: ping\ndata: {"type":"ping"}\n\n')
    assert ask(gateway, True).content[0].text == "Hi"


@pytest.mark.parametrize("fault", ["cut", "reset", "error", "garbage"])
def test_a_cut_stream_makes_the_sdk_raise(gateway, upstream, fault):
    upstream.script(*[Reply("One two three four five", fault=fault, after=3, pace=0.02)] * 2)
    with pytest.raises(anthropic.APIStatusError):
        ask(gateway, True)
    assert outline(post(gateway, stream=True)) == ["message_start", "text", "error"]


@pytest.mark.parametrize(
    ("upstream_status", "status", "kind", "should_retry"),
    [
        (400, 400, "invalid_request_error", None),
        (401, 500, "api_error", "false"),
        (402, 402, "billing_error", "false"),
        (429, 429, "rate_limit_error", None),
        (502, 500, "api_error", None),
        (503, 529, "overloaded_error", None),
        (504, 504, "timeout_error", None),
    ],
)
def test_errors_have_anthropics_envelope_and_statuses(
    gateway, upstream, stream, upstream_status, status, kind, should_retry
):
    upstream.script(Reply("No.", status=upstream_status))
    with pytest.raises(anthropic.APIStatusError) as raised:
        ask(gateway, stream)
    reply, body = raised.value.response, raised.value.body
    assert (reply.status_code, body["type"], body["error"]["type"]) == (status, "error", kind)
    assert reply.headers.get("x-should-retry") == should_retry
    [record] = eventually(lambda: gateway.records)
    assert raised.value.request_id == body["request_id"] == record.request_id


def test_so_have_the_gateways_own(serve):
    gateway = serve(auth=api_keys({"ann": "s3cret"}), key="s3cret", max_body_bytes=2000)
    replies = [
        post(gateway, key="wrong"),
        post(gateway, model="gemini"),
        post(gateway, user("a" * 2000)),
        gateway.http.get("/v1/messages"),
        gateway.http.post("/v1/messages/count_tokens", content="{"),
    ]
    assert [(r.status_code, r.json()["type"], r.json()["error"]["type"]) for r in replies] == [
        (401, "error", "authentication_error"),
        (404, "error", "not_found_error"),
        (413, "error", "request_too_large"),
        (405, "error", "invalid_request_error"),
        (400, "error", "invalid_request_error"),
    ]


def test_retry_after_is_in_whole_seconds(gateway, upstream):
    upstream.script(Reply("Slow down.", status=429, headers={"retry-after": "20.5"}))
    assert post(gateway).headers["retry-after"] == "21"


@pytest.mark.parametrize(
    ("said", "pattern"),
    [
        (OVERFLOW, "prompt is too long: 1100000 tokens > 1048576 maximum"),
        (
            "The input is longer than the maximum model length.",
            r"prompt is too long\. The input .*",
        ),
    ],
)
def test_an_overflow_has_the_words_on_which_claude_code_compacts(
    gateway, upstream, stream, said, pattern
):
    upstream.script(Reply(said, status=400))
    reply = post(gateway, stream=stream)
    assert reply.status_code == 400
    assert re.fullmatch(pattern, reply.json()["error"]["message"])
