"""Reasoning as the summary that a Responses request asks for."""

import json

import pytest

from deepseek_asgi.testing import Reply, ToolCall
from tests.support.judge import rendered_prompt
from tests.support.responses import checked
from tests.support.samples import exactly, flat_tool, output_item, thought_item, user
from tests.support.servers import changes_of, events_of

ASKED = {"reasoning": {"summary": "auto"}}
THOUGHT = "I should look at the shelf."
# DeepSeek can't enforce a `format`, so the gateway validates the answer and may ask again.
DATED = {"type": "object", "properties": {"day": {"type": "string", "format": "date"}}}
AS_JSON = {"format": {"type": "json_schema", "name": "a", "strict": True, "schema": DATED}}


@pytest.fixture(params=[False, True], ids=["native", "via chat"])
def gateway(request, serve):
    return serve(responses_via_chat=request.param)


def summary_of(text):
    return [{"type": "summary_text", "text": text}]


def summary_events(reply):
    return [event for event in events_of(reply) if "reasoning_summary" in event["type"]]


@pytest.mark.parametrize("field", ["summary", "generate_summary"])
def test_the_reasoning_is_the_summary_and_is_stored_so(gateway, upstream, stream, field):
    upstream.script(Reply("Seven.", reasoning=THOUGHT))
    reply = gateway.respond(reasoning={field: "concise"}, stream=stream)
    response = checked(reply)
    reasoning = response["output"][0]
    assert (reasoning["summary"], reasoning["content"][0]["text"]) == (summary_of(THOUGHT), THOUGHT)
    assert set(changes_of(reply)) - {"responses-via-chat"} == {"reasoning-as-summary"}
    stored = gateway.http.get(f"/v1/responses/{response['id']}").json()
    assert stored["output"] == response["output"]


def test_the_summary_is_streamed_as_the_model_thinks(gateway, upstream):
    upstream.script(Reply("Seven.", reasoning="Look here."))
    with gateway.openai.responses.stream(model="deepseek-flash", input="Hi", **ASKED) as stream:
        events = [event for event in stream if getattr(event, "output_index", None) == 0]
    assert [event.type.removeprefix("response.") for event in events] == [
        "output_item.added",
        "content_part.added",
        "reasoning_text.delta",
        "reasoning_summary_part.added",
        "reasoning_summary_text.delta",
        "reasoning_text.delta",
        "reasoning_summary_text.delta",
        "reasoning_text.done",
        "content_part.done",
        "reasoning_summary_text.done",
        "reasoning_summary_part.done",
        "output_item.done",
    ]
    assert events[4].delta + events[6].delta == events[9].text == "Look here."
    assert {event.item_id for event in events[1:-1]} == {events[0].item.id}


def test_there_is_no_summary_unless_one_is_asked_for(gateway):
    reply = gateway.respond(reasoning={"effort": "high"}, stream=True)
    assert (checked(reply)["output"][0]["summary"], summary_events(reply)) == ([], [])


def test_without_the_rule_the_field_is_reported(serve):
    reply = serve(disabled_repairs=["reasoning-as-summary"]).respond(**ASKED)
    assert changes_of(reply) == ["ignored-reasoning.summary"]
    assert reply.json()["output"][0]["summary"] == []


@pytest.mark.parametrize("calls", [[], [ToolCall("stock", id="a")]], ids=["answer", "call"])
@pytest.mark.parametrize("way", ["whole", "summary", "reference", "previous_response_id"])
def test_the_model_gets_its_reasoning_back_once(gateway, upstream, way, calls):
    settings = {"tools": [flat_tool()], **ASKED}
    upstream.script(Reply("Well.", reasoning=THOUGHT, tool_calls=calls))
    first = checked(gateway.respond([user()], stream=True, **settings))
    reasoning, *others = first["output"]
    history = {
        "whole": [user(), reasoning, *others],
        "summary": [user(), {"type": "reasoning", "summary": reasoning["summary"]}, *others],
        "reference": [user(), {"type": "item_reference", "id": reasoning["id"]}, *others],
        "previous_response_id": [],
    }[way]
    if not history:
        settings[way] = first["id"]
    checked(gateway.respond([*history, output_item("a") if calls else user()], **settings))
    prompt = rendered_prompt(upstream.requests[1].path, upstream.requests[1].body)
    assert (f"<think>{THOUGHT}</think>" in prompt, prompt.count(THOUGHT)) == (True, 1)


def test_each_attempt_in_a_stream_has_its_own_summary(gateway, upstream):
    upstream.script(Reply("", reasoning="First try."), Reply("{}", reasoning="Second try."))
    reply = gateway.respond(text=AS_JSON, stream=True, **ASKED)
    *thoughts, answer = checked(reply)["output"]
    summaries = [item["summary"] for item in thoughts]
    assert summaries == [summary_of("First try."), summary_of("Second try.")]
    done = [event for event in summary_events(reply) if event["type"].endswith("text.done")]
    assert [(event["output_index"], event["text"]) for event in done] == [
        (0, "First try."),
        (1, "Second try."),
    ]

    kept = [{"type": "reasoning", "summary": summary} for summary in summaries]
    checked(gateway.respond([user(), *kept, answer, user()], tools=[flat_tool()]))
    prompt = rendered_prompt(upstream.requests[-1].path, upstream.requests[-1].body)
    assert "<think>First try.\nSecond try.</think>" in prompt


def whole_items(*items):
    """The events of an upstream that streams no pieces."""
    response = {"status": "completed", "output": list(items)}
    events = [
        {"type": f"response.output_item.{step}", "output_index": index, "item": item}
        for index, item in enumerate(items)
        for step in ("added", "done")
    ]
    return [*events, {"type": "response.completed", "response": response}]


ANSWER = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "7"}]}


@pytest.mark.parametrize("own", [[], summary_of("In short.")], ids=["none", "its own"])
def test_another_servers_reasoning_is_a_summary_unless_it_has_one(serve, upstream, own):
    events = whole_items(thought_item(THOUGHT) | {"id": "r", "summary": own}, ANSWER)
    upstream.script(exactly(*events, stream=True))
    reply = serve(profile="generic").respond(stream=True, **ASKED)
    assert events_of(reply)[-1]["response"]["output"][0]["summary"] == (own or summary_of(THOUGHT))
    deltas = [event["delta"] for event in summary_events(reply) if "delta" in event]
    assert deltas == ([] if own else [THOUGHT])


def test_another_server_is_not_sent_the_reasoning_twice(serve, upstream):
    gateway = serve(profile="generic")
    upstream.script(Reply("Seven.", reasoning=THOUGHT))
    gateway.respond(previous_response_id=gateway.respond(**ASKED).json()["id"])
    assert json.dumps(upstream.requests[1].body).count(THOUGHT) == 1
