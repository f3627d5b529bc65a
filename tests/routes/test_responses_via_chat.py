"""`/responses` from an upstream that has only chat."""

import json
import subprocess
import sys

import pytest

from deepseek_asgi import ConfigurationError, PromptBackend, allow_anyone, create_app
from deepseek_asgi.testing import Reply, ToolCall
from tests.support.responses import checked, summary
from tests.support.samples import (
    OBJECT,
    PIXEL,
    assistant,
    call,
    call_item,
    flat_tool,
    output_item,
    result,
    thought_item,
    tool,
    user,
)
from tests.support.servers import changes_of, events_of, eventually, free_port
from tests.support.shared import recorded, shared


@pytest.fixture
def gateway(serve, upstream):
    """A generic server, which would not know what to do with `/responses`."""
    upstream.judge = lambda request: (
        None if request.path == "/v1/chat/completions" else Reply(status=404, body=b"")
    )
    return serve(profile="generic", responses_via_chat=True)


def test_text_reasoning_calls_and_usage(gateway, upstream, stream):
    calls = [ToolCall("stock", '{"part": "a b"}', "c1"), ToolCall("stock", "{}", "c2")]
    upstream.script(Reply("七 bolts.", reasoning="Look it up.", tool_calls=calls))
    reply = gateway.respond(tools=[flat_tool()], stream=stream)
    response = checked(reply)
    assert summary(response) == [
        ("reasoning", "Look it up."),
        ("message", "七 bolts."),
        ("function_call", '{"part": "a b"}'),
        ("function_call", "{}"),
    ]
    assert [item["call_id"] for item in response["output"][2:]] == ["c1", "c2"]
    usage = response["usage"]
    assert (usage["output_tokens"], usage["output_tokens_details"]) == (9, {"reasoning_tokens": 3})
    assert changes_of(reply)[0] == "responses-via-chat"
    [record] = eventually(lambda: gateway.records)
    assert (record.route, record.completion_tokens, record.estimated) == ("responses", 9, False)


def test_the_chat_request(gateway, upstream):
    image = {"type": "input_image", "image_url": PIXEL, "detail": "low"}
    history = [
        {"role": "developer", "content": [{"type": "input_text", "text": "Be kind."}]},
        user([{"type": "input_text", "text": "This?"}, image]),
        thought_item("Look."),
        call_item("a"),
        assistant([{"type": "output_text", "text": "One moment."}]),
        call_item("b"),
        output_item("a"),
        output_item("b", [{"type": "input_text", "text": "8"}]),
    ]
    reply = gateway.respond(
        history,
        instructions="Be brief.",
        tools=[flat_tool(strict=None)],
        tool_choice={"type": "function", "name": "stock"},
        parallel_tool_calls=False,
        max_output_tokens=50,
        reasoning={"effort": "low"},
        text={"format": {"type": "json_schema", "name": "a", "strict": True, "schema": OBJECT}},
        temperature=0,
        store=False,
        metadata={"a": "b"},
        top_k=5,
    )
    assert upstream.requests[0].body == {
        "model": "deepseek-flash",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "system", "content": "Be kind."},
            user(
                [
                    {"type": "text", "text": "This?"},
                    {"type": "image_url", "image_url": {"url": PIXEL, "detail": "low"}},
                ]
            ),
            assistant("One moment.", reasoning_content="Look.", tool_calls=[call("a"), call("b")]),
            result("a"),
            result("b", "8"),
        ],
        "tools": [tool()],
        "tool_choice": {"type": "function", "function": {"name": "stock"}},
        "parallel_tool_calls": False,
        "max_tokens": 50,
        "reasoning_effort": "low",
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "a", "strict": True, "schema": OBJECT},
        },
        "temperature": 0,
        "top_k": 5,
    }
    response = checked(reply)
    assert (response["metadata"], response["instructions"]) == ({"a": "b"}, "Be brief.")


def test_state_is_kept_as_items_and_sent_as_messages(gateway, upstream, stream):
    upstream.script(Reply(reasoning="Look.", tool_calls=[ToolCall("stock", id="c1")]), "Seven.")
    fields = {"stream": stream, "tools": [flat_tool()]}
    first = checked(gateway.respond("Bolts?", instructions="Be brief.", **fields))
    second = checked(
        gateway.respond([output_item("c1")], previous_response_id=first["id"], **fields)
    )
    assert upstream.requests[-1].body["messages"] == [
        user("Bolts?"),
        assistant("", reasoning_content="Look.", tool_calls=[call("c1")]),
        result("c1"),
    ]
    assert gateway.http.get(f"/v1/responses/{second['id']}").json() == second
    gateway.respond([{"id": second["output"][-1]["id"]}, user("More")])
    assert upstream.requests[-1].body["messages"] == [assistant("Seven."), user("More")]


def test_custom_and_namespaced_tools_come_back_as_declared(gateway, upstream, stream):
    tools = [
        {"type": "namespace", "name": "db", "description": "Data.", "tools": [flat_tool("find")]},
        {"type": "custom", "name": "apply_patch"},
    ]
    upstream.script(
        Reply(
            reasoning="", tool_calls=[ToolCall("db__find"), ToolCall("apply_patch", {"input": "+"})]
        )
    )
    response = checked(gateway.respond(tools=tools, stream=stream))
    assert [each["type"] for each in upstream.requests[0].body["tools"]] == ["function"] * 2
    assert summary(response) == [("function_call", "{}"), ("custom_tool_call", "+")]
    assert (response["output"][0]["namespace"], response["output"][0]["name"]) == ("db", "find")

    gateway.respond("Go on.", tools=tools, previous_response_id=response["id"])
    earlier = upstream.requests[1].body["messages"][1]["tool_calls"]
    assert [each["function"] for each in earlier] == [
        {"name": "db__find", "arguments": "{}"},
        {"name": "apply_patch", "arguments": '{"input":"+"}'},
    ]


def test_what_chat_has_no_form_for_is_reported(gateway, upstream):
    reply = gateway.respond(
        [{"type": "web_search_call", "id": "ws_1"}, user()],
        model="deepseek-v4-pro",
        tools=[{"type": "web_search"}, {"type": "tool_search"}],
        tool_choice="required",
        include=["reasoning.encrypted_content"],
        reasoning={"mode": "pro"},
        top_logprobs=2,
        n=2,
    )
    assert changes_of(reply) == [
        "hosted-tools",
        "ignored-include",
        "ignored-reasoning.mode",
        "responses-via-chat",
        "items-left-out",
        "ignored-top_logprobs",
        "ignored-n",
    ]
    assert upstream.requests[0].body == {"model": "deepseek-v4-pro", "messages": [user()]}


@pytest.mark.parametrize(
    ("fields", "param"),
    [({"input": [{"type": "web_search_call", "id": "ws_1"}]}, "input"), ({"seed": "a"}, "seed")],
)
def test_what_makes_no_chat_request_is_a_400(fields, param, gateway, upstream):
    reply = gateway.respond(**fields)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
    assert not upstream.requests


@pytest.mark.parametrize(
    ("finish_reason", "reason"),
    [("length", "max_output_tokens"), ("content_filter", "content_filter")],
)
def test_an_answer_that_hit_a_limit_is_incomplete(finish_reason, reason, gateway, upstream, stream):
    upstream.script(Reply("a b", finish_reason=finish_reason))
    response = checked(gateway.respond(stream=stream))
    assert (response["status"], response["incomplete_details"]) == (
        "incomplete",
        {"reason": reason},
    )
    assert [item["status"] for item in response["output"]] == ["completed", "incomplete"]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"fault": "cut", "after": 3}, "upstream_cut_short"),
        ({"fault": "error", "after": 3}, "upstream_error"),
        ({"finish_reason": "insufficient_system_resource"}, "insufficient_system_resource"),
        ({"finish_reason": "abort"}, "aborted"),
    ],
)
def test_a_broken_answer_is_an_error_and_its_call_is_never_done(
    fields, code, gateway, upstream, stream
):
    upstream.script(Reply(reasoning="", tool_calls=[ToolCall("stock", '{"a": 1}')], **fields))
    reply = gateway.respond(tools=[flat_tool()], stream=stream)
    failure = events_of(reply)[-2] if stream else reply.json()
    assert failure["error"]["code"] == code
    assert ".done" not in reply.text


def test_pieces_of_calls_may_come_in_any_order(gateway, upstream):
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "stock", "arguments": '{"a"'}},
        {"index": 1, "id": "b", "function": {"name": "stock", "arguments": '{"b"'}},
        {"index": 0, "function": {"arguments": ":1}"}},
        {"index": 1, "function": {"arguments": ":2}"}},
    ]
    choices = [{"delta": {"tool_calls": [piece]}} for piece in pieces]
    choices.append({"delta": {"refusal": "No more."}, "finish_reason": "tool_calls"})
    chunks = (json.dumps({"choices": [choice]}).encode() for choice in choices)
    upstream.script(Reply(body=b"".join(b"data: %b\n\n" % chunk for chunk in chunks)))
    *calls, message = checked(gateway.respond(stream=True))["output"]
    assert [item["arguments"] for item in calls] == ['{"a":1}', '{"b":2}']
    assert message["content"] == [{"type": "refusal", "refusal": "No more."}]


def test_other_servers_habits_in_an_answer(gateway, upstream, stream):
    calls = [
        {"index": 0, "id": name, "function": {"name": "f", "arguments": "{}"}} for name in "ab"
    ]
    fields = {"reasoning": "Both.", "tool_calls": calls}
    choice = {"delta" if stream else "message": fields, "finish_reason": "tool_calls"}
    body = json.dumps({"choices": [choice]}).encode()
    upstream.script(Reply(body=b"data: %b\n\n" % body if stream else body))
    response = checked(gateway.respond(stream=stream))
    assert summary(response) == [("reasoning", "Both."), *[("function_call", "{}")] * 2]


@pytest.mark.parametrize("name", ["plain", "reasoning-parallel-tools", "tool-truncated"])
def test_the_sdk_gathers_a_recorded_stream(name, gateway, upstream):
    upstream.script(*[Reply(body=recorded(f"chat-stream-{name}.sse"))] * 2)
    response = checked(gateway.respond(stream=True))
    with gateway.openai.responses.stream(model="deepseek-flash", input="a") as events:
        deltas = [event.delta for event in events if event.type.endswith(".delta")]
    assert "".join(deltas) == "".join(text for _, text in summary(response))


def test_deepseeks_chat_repairs_follow_the_translation(serve, upstream, stream):
    gateway = serve(responses_via_chat=True)
    upstream.answer = lambda request: Reply(
        reasoning="Look.",
        tool_calls=[ToolCall(request.body["tools"][0]["function"]["name"], id="c")],
    )
    fields = {"tools": [flat_tool("a.b")], "store": False, "stream": stream}
    assert checked(gateway.respond(**fields))["output"][-1]["name"] == "a.b"
    checked(gateway.respond([user(), call_item("c", "a.b"), output_item("c")], **fields))
    assert upstream.requests[1].path == "/chat/completions"
    assert upstream.requests[1].body["messages"][1]["reasoning_content"] == "Look."


def test_every_real_request_is_served_faithfully(standin, command):
    gateway = command("--store", "memory", "--responses-via-chat", DEEPSEEK_BASE_URL=standin)
    files = sorted(shared("requests").glob("*.jsonl"))
    arguments = [shared("tools/check_requests.py"), gateway.origin, standin, *files, "--show", "3"]
    done = subprocess.run([sys.executable, "-B", *arguments], capture_output=True, text=True)
    assert "/v1/responses 196/196" in done.stdout, done.stdout


def test_it_is_a_setting_of_each_upstream(serve, upstream, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_BASE_URL")
    first = {"base_url": upstream.url, "api_key_variable": "DEEPSEEK_API_KEY"}
    spare = {"base_url": upstream.url, "profile": "generic", "responses_via_chat": True}
    upstream.script(Reply(status=503))
    checked(serve(upstreams=[first, spare]).respond())
    assert [request.path for request in upstream.requests] == ["/responses", "/v1/chat/completions"]
    with pytest.raises(ConfigurationError, match="in each"):
        unreachable = {**spare, "base_url": f"http://127.0.0.1:{free_port()}"}
        create_app(auth=allow_anyone, upstreams=[unreachable], responses_via_chat=True)


def test_without_the_setting_the_error_names_it(gateway, serve):
    message = serve(profile="generic").respond().json()["error"]["message"]
    assert "set responses_via_chat" in message


def test_a_single_prompt_backend_can_serve_it_too(serve, stream):
    class Echo:
        def stream(self, prompt, conversation_id=None):
            return [prompt]

    gateway = serve(backend=PromptBackend(Echo(), responses_via_chat=True))
    first = checked(gateway.respond("1", stream=stream))
    second = checked(gateway.respond("2", previous_response_id=first["id"], stream=stream))
    assert summary(second) == [("message", "User: 1\n\nAssistant: 1\n\nUser: 2\n\nAssistant:")]
    assert gateway.respond(tools=[flat_tool()]).json()["error"]["param"] == "tools"
