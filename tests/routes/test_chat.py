"""Shapes, and bad input."""

import json
import re
import socket

import pytest

from deepseek_asgi import DeepSeekClient
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.testing import Recorder, Replay, Reply, ToolCall
from tests.repairs.repairing import REPAIRS
from tests.support.samples import calling, result, tool, user
from tests.support.servers import ASK, changes_of, events_of, read_until
from tests.support.shared import assert_valid, recorded

PATH = "/v1/chat/completions"
GOOD = json.dumps({"model": "deepseek-flash", "messages": ASK}).encode()


@pytest.mark.parametrize(
    "name",
    [
        "plain",
        "reasoning",
        "reasoning-tool-call",
        "reasoning-tool-followup",
        "json-object",
        "alias-flash",
    ],
)
def test_a_recorded_reply_fits_the_specification_and_loses_nothing(name, gateway, upstream):
    original = json.loads(recorded(f"chat-{name}.json"))
    upstream.script(Reply(body=recorded(f"chat-{name}.json")))
    reply = gateway.chat().json()
    assert_valid("CreateChatCompletionResponse", reply)
    assert re.fullmatch("chatcmpl-[0-9a-f]{32}", reply["id"])
    assert reply["choices"][0]["message"] == {**original["choices"][0]["message"], "refusal": None}
    assert reply["usage"] == original["usage"]


@pytest.mark.parametrize(
    "name",
    [
        *("plain", "reasoning", "tool-call", "parallel-tools", "tool-truncated", "logprobs-length"),
        *("reasoning-parallel-tools", "reasoning-tool-call"),
    ],
)
def test_a_recorded_stream_fits_the_specification_and_loses_nothing(name, gateway, upstream):
    body = recorded(f"chat-stream-{name}.sse")
    original = [json.loads(each) for each in re.findall(rb"data: (\{.*)", body)]
    upstream.script(Reply(body=body))
    *chunks, closing, done = events_of(
        gateway.chat(stream=True, stream_options={"include_usage": True})
    )
    assert_valid("CreateChatCompletionStreamResponse", *chunks, closing)
    assert [c["choices"][0]["delta"] for c in chunks] == [
        c["choices"][0]["delta"] for c in original
    ]
    assert (closing["choices"], closing["usage"], done) == ([], original[-1]["usage"], "[DONE]")
    assert not any(chunk.get("usage") for chunk in chunks)
    [only_id] = {chunk["id"] for chunk in [*chunks, closing]}
    assert re.fullmatch("chatcmpl-[0-9a-f]{32}", only_id)


@pytest.mark.parametrize("name", ["parallel-tools", "tool-truncated", "reasoning-parallel-tools"])
def test_a_recorded_streams_calls_are_the_same_after_they_were_held(name, gateway, upstream):
    def calls(**fields):
        upstream.script(Reply(body=recorded(f"chat-stream-{name}.sse")))
        *chunks, _ = events_of(gateway.chat(stream=True, **fields))
        assert_valid("CreateChatCompletionStreamResponse", *chunks)
        gathered = {}
        for chunk in chunks:
            for piece in chunk["choices"][0]["delta"].get("tool_calls", ()):
                arguments = piece["function"].pop("arguments")
                gathered.setdefault(piece["index"], [piece, ""])[1] += arguments
        return gathered

    # Calls are held only where there are tools.
    assert calls(tools=[tool()]) == calls() != {}


def test_without_include_usage_no_chunk_lacks_choices(gateway):
    *chunks, _ = events_of(gateway.chat(stream=True))
    assert all(chunk["choices"] for chunk in chunks)
    assert chunks[-1]["usage"]["completion_tokens"] == 10


def test_the_sdks_stream_helper_gathers_reasoning_and_calls(gateway, upstream):
    calls = [ToolCall("stock", {"part": "a b"}, "c1"), ToolCall("stock", {"part": "c"}, "c2")]
    upstream.script(Reply("Looking.", reasoning="Two parts.", tool_calls=calls))
    message, _ = gateway.turn(True, tools=[tool()])
    assert (message.role, message.content, message.reasoning_content) == (
        "assistant",
        "Looking.",
        "Two parts.",
    )
    assert [(each.id, each.function.arguments) for each in message.tool_calls] == [
        ("c1", '{"part": "a b"}'),
        ("c2", '{"part": "c"}'),
    ]


def test_unknown_fields_and_non_ascii_text_pass_both_ways(gateway, upstream, stream):
    choice = {
        "index": 0,
        "finish_reason": "novel",
        "delta" if stream else "message": {"content": "七 ü", "new": 1},
    }
    body = json.dumps({"choices": [choice], "next_feature": {"a": [1]}}).encode()
    upstream.script(Reply(body=b"data: %b\n\n" % body if stream else body))
    request = {"messages": [{**ASK[0], "tag": "ü"}], "stream": stream, "title": {"enabled": True}}
    reply = gateway.chat(**request)
    assert upstream.requests[0].body == {"model": "deepseek-flash", **request}
    assert changes_of(reply) == []
    for piece in ('"七 ü"', '"new":1', '"next_feature":{"a":[1]}', '"novel"'):
        assert piece in reply.text


def test_models(gateway, serve):
    listed = gateway.http.get("/v1/models")
    assert_valid("ListModelsResponse", listed.json())
    assert [model.id for model in gateway.openai.models.list()] == [
        "deepseek-flash",
        "deepseek-v4-pro",
    ]
    assert_valid("Model", gateway.http.get("/v1/models/deepseek-chat").json())
    missing = gateway.http.get("/v1/models/some/other")
    assert (missing.status_code, missing.json()["error"]["code"]) == (404, "model_not_found")
    assert listed.headers["x-request-id"] != missing.headers["x-request-id"]

    aliased = serve(aliases={"fast": "deepseek-flash", "gpt-*": "deepseek-flash"}).openai.models
    assert [model.id for model in aliased.list()][2:] == ["fast"]
    assert aliased.retrieve("gpt-5").id == "gpt-5"


def body_with(**fields):
    return json.dumps({"model": "deepseek-flash", "messages": ASK, **fields}).encode()


@pytest.mark.parametrize(
    ("body", "param", "cause"),
    [
        (b"", None, "JSON object"),
        (b'{"model": ', None, "truncated"),
        (b"[]", None, "Expected `object`"),
        (b'{"model": "\xff"}', None, "UTF-8"),
        (GOOD.decode().encode("utf-16"), None, "UTF-8"),
        (b'{"temperature": NaN}', None, "JSON"),
        (b'{"a":' + b"[" * 100_000, None, "nested too deeply"),
        (b'{"messages": []}', "messages", "length >= 1"),
        (b'{"model": "deepseek-flash"}', "messages", "Missing"),
        (json.dumps({"messages": ASK}).encode(), "model", "Missing"),
        (body_with(messages="Hello"), "messages", "Expected `array`"),
        (body_with(messages=[{"content": "a"}]), "messages[0].role", "Missing"),
        (body_with(messages=[{"role": "robot"}]), "messages[0].role", "robot"),
        (body_with(messages=[{"role": "user", "content": 7}]), "messages[0].content", "got `int`"),
        (
            body_with(messages=[{"role": "user", "content": [{"type": "text"}]}]),
            "messages[0].content[0].text",
            "Missing",
        ),
        (body_with(stream="yes"), "stream", "Expected `bool"),
        (body_with(n=0), "n", ">= 1"),
        (body_with(conversation_id=7), "conversation_id", "Expected `str"),
        (body_with(tools=[{"type": "function"}]), "tools[0].function", "Missing"),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_bad_input_is_a_400_that_names_the_cause(body, param, cause, gateway, upstream):
    reply = gateway.http.post(PATH, content=body)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
    assert cause in reply.json()["error"]["message"]
    assert_valid("ErrorResponse", reply.json())
    assert reply.headers["x-request-id"]
    assert not upstream.requests


def test_no_depth_of_nesting_is_a_500(gateway, upstream):
    upstream.judge = lambda request: None
    for depth in (100, 300, *range(900, 1000, 5), 2000):
        deep = b'{"type":"object","properties":{"a":' * (depth // 2) + b"{}" + b"}}" * (depth // 2)
        tools = b',"tools":[{"type":"function","function":{"name":"f","parameters":%b}}]}' % deep
        for tail in (tools, b',"a":%b}' % deep):
            assert gateway.http.post(PATH, content=GOOD[:-1] + tail).status_code in (200, 400)


@pytest.mark.parametrize("content_type", ["", "text/plain", "application/x-www-form-urlencoded"])
def test_a_bom_or_another_content_type_just_works(content_type, gateway):
    headers = {"content-type": content_type}
    assert (
        gateway.http.post(PATH, content=b"\xef\xbb\xbf" + GOOD, headers=headers).status_code == 200
    )


def test_a_wrong_method_is_a_405(gateway):
    reply = gateway.http.get(PATH)
    assert (reply.status_code, reply.headers["allow"]) == (405, "POST")
    assert_valid("ErrorResponse", reply.json())


def test_a_body_over_the_limit_is_refused_before_its_end(serve, gateway):
    with gateway.open_socket(length=(48 << 20) + 1) as connection:
        assert read_until(connection, b"request_too_large").startswith(b"HTTP/1.1 413")
    with socket.create_connection(("127.0.0.1", serve(max_body_bytes=100).port), 30) as connection:
        head = (
            b"POST /v1/chat/completions HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n"
        )
        connection.sendall(head + b"65\r\n" + b" " * 101 + b"\r\n")
        assert read_until(connection, b"request_too_large").startswith(b"HTTP/1.1 413")


def test_a_large_body_within_the_limit_passes(gateway, upstream):
    assert gateway.chat([{"role": "user", "content": "a" * (5 << 20)}]).status_code == 200
    assert len(upstream.requests[0].body["messages"][0]["content"]) == 5 << 20


def test_a_careless_upstreams_chunks_suit_the_sdk(gateway, upstream):
    chunk = (
        b'data: {"choices":[{"delta":{"role":"assistant","content":"a"},"finish_reason":%b}]}\n\n'
    )
    upstream.answer = lambda request: Reply(body=chunk % b"null" + chunk % b'"stop"')
    message, _ = gateway.turn(True)
    assert (message.role, message.content) == ("assistant", "aa")
    assert_valid("CreateChatCompletionStreamResponse", *events_of(gateway.chat(stream=True))[:-1])


@pytest.mark.parametrize("arguments", [{"part": "a"}, None])
def test_a_careless_upstreams_tool_call_passes_and_gets_an_id(arguments, gateway, upstream):
    call = {"function": {"name": "stock", "arguments": arguments}}
    choice = {"message": {"tool_calls": [call]}, "finish_reason": "tool_calls", "logprobs": []}
    piece = {"index": None, "function": {"name": "stock", "arguments": "{}"}}
    chunk = {"choices": [{"delta": {"tool_calls": [piece]}, "finish_reason": "tool_calls"}]}
    upstream.script(
        Reply(body=json.dumps({"choices": [choice]}).encode()),
        Reply(body=b"data: %b\n\n" % json.dumps(chunk).encode()),
    )
    [whole] = gateway.chat().json()["choices"][0]["message"]["tool_calls"]
    assert (whole["function"], whole["id"][:5]) == (call["function"], "call_")
    [streamed] = gateway.turn(True)[0].tool_calls
    assert (streamed.function.name, streamed.id[:5]) == ("stock", "call_")


def test_a_large_request_is_read_like_a_small_one(serve, upstream, tmp_path):
    text = 'A "long" result, 七.\n' * 5000
    history = [user(), calling("a"), result("a", text)]
    gateway = serve(backend=Recorder(DeepSeekClient(), tmp_path))
    gateway.chat([user()], conversation_id=gateway.chat(history).json()["conversation_id"])
    assert [request.body["messages"][:3] for request in upstream.requests] == [history] * 2
    assert serve(backend=Replay(tmp_path)).chat(history).status_code == 200
    serve(backend="prompt").chat(history)
    assert f"Tool: {text}" in upstream.requests[-1].body["prompt"]

    body = body_with(messages=history)
    assert changes_of(gateway.http.post(PATH, content=body.replace(b"long", b"\\ud83d"))) == [
        "lone-surrogate"
    ]
    for flaw in (b"\xff", b"\\x", b"\n"):
        assert gateway.http.post(PATH, content=body.replace(b"long", flaw)).status_code == 400


def test_a_request_decodes_to_the_same_plain_values_at_any_size():
    for text in ("Short.", 'A "long" result, 七.\n' * 5000):
        history = [user(text), calling("a"), result("a", text)]
        draft = finish(REPAIRS.read(CHAT, body_with(messages=history)))
        assert [type(item["content"]) for item in draft.history[::2]] == [str, str]
        assert json.loads(draft.encoder.encode_request(draft.body))["messages"] == history


def test_of_a_field_that_a_large_request_repeats_only_the_one_we_checked_is_sent():
    hidden = json.dumps([{"type": "file", "file_id": "a"}])
    message = f'{{"role": "user", "content": {hidden}, "content": "{"a" * 40_000}"}}'
    draft = finish(REPAIRS.read(CHAT, f'{{"model": "a", "messages": [{message}]}}'.encode()))
    assert b"file_id" not in draft.encoder.encode_request(draft.body)
