import datetime
import json
import re

import openai
import pydantic
import pytest

from deepseek_asgi import api_keys
from deepseek_asgi.testing import Reply, ToolCall
from tests.support.responses import checked
from tests.support.samples import call_item, flat_tool, output_item, thought_item, user
from tests.support.servers import changes_of, events_of
from tests.support.shared import assert_valid, recorded


def words_sent(upstream):
    def words(item):
        content = item.get("content") or item.get("output") or item["name"]
        return content if isinstance(content, str) else content[0]["text"]

    return [words(item) for item in upstream.requests[-1].body["input"]]


@pytest.mark.parametrize("name", ["stream-text.sse", "stream-tool-call.sse", "tool-call.json"])
def test_recorded_replies_fit_the_specification(name, gateway, upstream):
    upstream.script(Reply(body=recorded(f"responses-{name}")))
    response = checked(gateway.respond(stream=name.endswith("sse")))
    assert (response["text"], response["store"]) == ({"format": {"type": "text"}}, True)
    assert re.fullmatch("resp_[0-9a-f]{48}", response["id"])


def test_deepseeks_own_chunk_writer_fits_the_specification(standin, serve, stream):
    gateway = serve(base_url=standin)
    assert (
        checked(gateway.respond(stream=stream))["output"][-1]["content"][0]["text"]
        == "Hello, 世界."
    )
    for tool in (flat_tool("a.b"), {"type": "custom", "name": "a.b"}):
        assert checked(gateway.respond(stream=stream, tools=[tool]))["output"][-1]["name"] == "a.b"


def test_previous_response_id_carries_the_history_but_not_the_instructions(
    gateway, upstream, stream
):
    upstream.script(
        Reply(reasoning="Look.", tool_calls=[ToolCall("stock", id="c1")]),
        Reply("Seven.", reasoning="Say."),
    )
    fields = {"stream": stream, "tools": [flat_tool()]}
    first = checked(gateway.respond("Bolts?", instructions="Be brief.", **fields))
    second = checked(
        gateway.respond([output_item("c1")], previous_response_id=first["id"], **fields)
    )
    checked(gateway.respond("Nuts?", previous_response_id=second["id"], **fields))
    assert words_sent(upstream) == ["Bolts?", "Look.", "stock", "7", "Say.", "Seven.", "Nuts?"]
    assert not upstream.requests[-1].body.keys() & {"instructions", "previous_response_id"}
    assert (second["previous_response_id"], second["instructions"]) == (first["id"], None)


def test_get_and_delete_leave_later_responses_whole(gateway, upstream, stream):
    upstream.script(Reply("A", reasoning=""), Reply("B", reasoning=""))
    first = checked(gateway.respond("1", stream=stream, metadata={"a": "b"}))
    second = checked(gateway.respond("2", previous_response_id=first["id"]))
    assert gateway.http.get(f"/v1/responses/{first['id']}").json() == first
    assert first["metadata"] == {"a": "b"}

    gateway.openai.responses.delete(first["id"])
    with pytest.raises(openai.NotFoundError):
        gateway.openai.responses.retrieve(first["id"])
    assert gateway.respond(previous_response_id=first["id"]).status_code == 404
    assert gateway.respond([{"id": first["output"][0]["id"]}]).status_code == 404
    checked(gateway.respond("3", previous_response_id=second["id"]))
    assert words_sent(upstream) == ["1", "A", "2", "B", "3"]


def test_state_is_bound_to_the_caller_and_to_store(serve):
    gateway = serve("ann", auth=api_keys({"ann": "ann", "bob": "bob"}))
    anns, unstored = gateway.respond().json(), gateway.respond(store=False).json()
    assert unstored["store"] is False
    for response, key in ((anns, "bob"), (unstored, "ann")):
        path, headers = f"/v1/responses/{response['id']}", {"authorization": f"Bearer {key}"}
        reference = {"type": "item_reference", "id": response["output"][0]["id"]}
        replies = [
            gateway.http.get(path, headers=headers),
            gateway.http.get(f"{path}/input_items", headers=headers),
            gateway.http.delete(path, headers=headers),
            gateway.respond(previous_response_id=response["id"], key=key),
            gateway.respond([reference], key=key),
        ]
        assert [reply.status_code for reply in replies] == [404] * 5
    assert gateway.openai.responses.retrieve(anns["id"]).id == anns["id"]


def test_input_items_page_and_can_be_referred_to(gateway, upstream):
    upstream.script(Reply("Answer", reasoning=""))
    sent = [
        user("1"),
        {"role": "assistant", "content": "2"},
        thought_item("3"),
        call_item("c"),
        output_item("c"),
    ]
    response = gateway.respond(sent).json()
    assert_valid(
        "ResponseItemList", gateway.http.get(f"/v1/responses/{response['id']}/input_items").json()
    )
    pages = gateway.openai.responses.input_items
    items = list(pages.list(response["id"], limit=2, order="asc"))
    assert [item.type for item in items] == [
        "message",
        "message",
        "reasoning",
        "function_call",
        "function_call_output",
    ]
    assert [item.id for item in pages.list(response["id"])] == [item.id for item in items][::-1]
    for query in ("limit=0", "limit=x", "order=up", "after=nothing"):
        assert (
            gateway.http.get(f"/v1/responses/{response['id']}/input_items?{query}").status_code
            == 400
        )

    gateway.respond(
        [
            {"id": items[0].id},
            {"type": "item_reference", "id": response["output"][0]["id"]},
            user("More"),
        ]
    )
    assert words_sent(upstream) == ["1", "Answer", "More"]


def test_reasoning_is_restored_over_a_summary_without_store(gateway, upstream, stream):
    upstream.script(Reply(reasoning="The real thing.", tool_calls=[ToolCall("stock", id="c1")]))
    gateway.respond(tools=[flat_tool()], store=False, stream=stream)
    summary = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Short."}]}
    for kept in ([summary], []):
        gateway.respond([user("1"), *kept, call_item("c1"), output_item("c1")], store=False)
        assert words_sent(upstream) == ["1", "The real thing.", "stock", "7"]


def test_custom_and_namespaced_tools_come_back_as_declared(gateway, upstream, stream):
    tools = [
        {
            "type": "namespace",
            "name": "db",
            "description": "Data.",
            "tools": [{"type": "custom", "name": "run.sql"}],
        },
        {"type": "custom", "name": "apply_patch"},
    ]
    upstream.answer = lambda request: Reply(
        tool_calls=[ToolCall(request.body["tools"][0]["name"], {"input": 'SELECT "七"'}, "c1")]
    )
    reply = gateway.respond(tools=tools, stream=stream)
    response = checked(reply)
    called = response["output"][-1]
    assert (called["type"], called["namespace"], called["name"], called["input"]) == (
        "custom_tool_call",
        "db",
        "run.sql",
        'SELECT "七"',
    )
    assert (response["tools"], upstream.requests[0].body["tools"][1]) == (tools, tools[1])
    if stream:
        assert "function_call" not in reply.text
        assert [e["delta"] for e in events_of(reply) if "input.delta" in e["type"]] == [
            'SELECT "七"'
        ]

    output = {"type": "custom_tool_call_output", "call_id": "c1", "output": "7"}
    checked(gateway.respond([output], tools=tools, previous_response_id=response["id"]))
    sent = upstream.requests[-1].body
    assert (sent["input"][2]["name"], json.loads(sent["input"][2]["arguments"])) == (
        sent["tools"][0]["name"],
        {"input": 'SELECT "七"'},
    )


def test_forced_allowed_strict_and_single_calls(gateway, upstream, stream):
    upstream.script(Reply(tool_calls=[ToolCall("a"), ToolCall("b")]))
    tools = [flat_tool("a", strict=True), flat_tool("b"), flat_tool("c"), {"type": "web_search"}]
    allowed = [{"type": "function", "name": name} for name in "ab"]
    choice = {"type": "allowed_tools", "mode": "required", "tools": allowed}
    reply = gateway.respond(
        tools=tools, tool_choice=choice, parallel_tool_calls=False, stream=stream
    )
    response, sent = checked(reply), upstream.requests[0].body
    assert [item["name"] for item in response["output"]] == ["a"]
    assert (response["tool_choice"], response["parallel_tool_calls"]) == (choice, False)
    assert (sent["tools"], sent["tool_choice"], sent["reasoning"]) == (
        [flat_tool("a"), flat_tool("b")],
        "required",
        {"effort": "none"},
    )


@pytest.mark.parametrize(
    ("model", "kept"), [("deepseek-flash", []), ("deepseek-v4-pro", [{"type": "web_search"}])]
)
def test_hosted_tools_are_reported_and_do_not_fail(model, kept, gateway, upstream):
    reply = gateway.respond(
        model=model, tools=[{"type": "web_search"}, {"type": "code_interpreter"}]
    )
    assert (reply.status_code, changes_of(reply)) == (200, ["hosted-tools"])
    assert upstream.requests[0].body.get("tools", []) == kept


def test_a_schema_that_deepseek_cannot_enforce_is_validated_here(gateway, upstream):
    class Visit(pydantic.BaseModel):
        day: datetime.date

    upstream.script("{}", '{"day": "2026-01-02"}')
    response = gateway.openai.responses.parse(
        model="deepseek-flash", input="When?", text_format=Visit
    )
    assert response.output_parsed == Visit(day=datetime.date(2026, 1, 2))
    assert len(upstream.requests) == 2


@pytest.mark.parametrize("via_chat", [False, True])
def test_a_second_attempt_goes_on_in_the_same_response(via_chat, serve, upstream):
    upstream.script(Reply("", reasoning="Hm."), Reply('{"day": "a"}', reasoning="Again."))
    schema = {"type": "object", "properties": {"day": {"type": "string", "format": "date"}}}
    text = {"format": {"type": "json_schema", "name": "visit", "strict": True, "schema": schema}}
    gateway = serve(responses_via_chat=via_chat)
    reply = gateway.respond(text=text, stream=True)
    response = checked(reply)
    texts = [item["content"][0]["text"] for item in response["output"]]
    assert texts == ["Hm.", "Again.", '{"day": "a"}']
    assert reply.text.count("event: response.created") == 1
    assert response["usage"]["output_tokens"] == 4
    assert gateway.http.get(f"/v1/responses/{response['id']}").json() == response


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"input": None}, "input"),
        ({"input": [{"type": "function_call", "name": "a"}]}, "input[0].call_id"),
        (
            {"input": [user([{"type": "input_file", "file_url": "https://a.example/a.pdf"}])]},
            "input[0].content[0]",
        ),
    ],
)
def test_what_would_be_lost_is_a_400(fields, param, gateway, upstream, stream):
    reply = gateway.respond(stream=stream, **fields)
    assert (reply.status_code, reply.json()["error"]["param"], len(upstream.requests)) == (
        400,
        param,
        0,
    )


FAILED = (
    b'data: {"type":"response.queued","response":{}}\n\n'
    b'data: {"type":"response.failed","response":{"error":{"message":"No."}}}\n\n'
)


@pytest.mark.parametrize(
    "reply",
    [
        *(Reply("a b c", fault=fault, after=8, pace=0.01) for fault in ("cut", "reset", "error")),
        Reply(body=FAILED),
    ],
)
def test_a_cut_stream_ends_in_an_error_event_on_which_the_sdk_raises(reply, gateway, upstream):
    upstream.script(reply, reply)
    *earlier, error, failed = events_of(gateway.respond(stream=True))
    assert_valid("ResponseErrorEvent", error)
    assert_valid("ResponseFailedEvent", failed)
    assert [error["sequence_number"], failed["sequence_number"] - 1] == [len(earlier)] * 2
    response = failed["response"]
    assert (response["id"], response["status"]) == (earlier[0]["response"]["id"], "failed")
    assert response["error"]["message"] == error["error"]["message"] == error["message"]
    with pytest.raises(openai.APIError, match=re.escape(error["message"])):
        list(gateway.openai.responses.create(model="deepseek-flash", input="a", stream=True))


def test_an_incomplete_response_passes_as_such(gateway, upstream, stream):
    upstream.script(Reply("a b", finish_reason="length"))
    assert checked(gateway.respond(stream=stream))["status"] == "incomplete"


@pytest.mark.parametrize("via_chat", [False, True])
def test_a_response_that_has_not_ended_has_a_null_usage(serve, via_chat):
    events = events_of(serve(responses_via_chat=via_chat).respond(stream=True))
    opening = [(event["type"], event["response"]["usage"]) for event in events[:2]]
    assert opening == [("response.created", None), ("response.in_progress", None)]
