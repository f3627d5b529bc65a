"""Responses with other servers: sparse events, and items that DeepSeek seldom writes."""

import pytest

from tests.support.samples import exactly, flat_tool, user
from tests.support.servers import changes_of, events_of

USAGE = {"input_tokens": 5, "output_tokens": 16, "total_tokens": 21}
TEXT = {"type": "output_text", "text": "Seven"}
MESSAGE = {"type": "message", "id": "msg_1", "role": "assistant", "content": [TEXT]}
CALL = {"type": "function_call", "call_id": "c1", "name": "stock", "arguments": '{"part":"a"}'}


def event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def completed(*output):
    return {"status": "completed", "output": list(output), "usage": USAGE}


@pytest.fixture
def relay(serve, upstream):
    """Return the events that a client gets, between the first and the last, for these."""

    def relay(events, output, profile="deepseek", **request):
        opening = event("created", response={"status": "in_progress", "output": []})
        closing = event("completed", response=completed(*output))
        upstream.script(exactly(opening, *events, closing, stream=True))
        reply = serve(profile=profile).respond(stream=True, **request)
        _, *middle, last = events_of(reply)
        assert last["type"] == "response.completed", last
        return middle

    return relay


def test_events_without_positions_are_given_them(relay):
    sparse = [
        event("output_item.added", item={**MESSAGE, "content": []}),
        event("content_part.added", item_id="msg_1", part={**TEXT, "text": ""}),
        event("output_text.delta", item_id="msg_1", delta="Seven"),
        event("output_item.done", item=MESSAGE),
        event("output_item.added", item={**CALL, "arguments": ""}),
        event("function_call_arguments.delta", item_id="c1", delta=CALL["arguments"]),
        event("output_item.done", item=CALL),
        event("progress", item_id="unknown"),
    ]
    events = relay(sparse, [MESSAGE, CALL], "generic")
    assert [each.get("output_index") for each in events] == [0, 0, 0, 0, 1, 1, 1, None]
    assert [each.get("content_index") for each in events[1:3] + events[5:6]] == [0, 0, None]
    assert events[6]["item"]["id"] == "c1"


@pytest.mark.parametrize(("cap", "status"), [(16, "incomplete"), (17, "completed")])
def test_an_answer_that_fills_the_cap_is_incomplete(cap, status, serve, upstream, stream):
    response = completed(MESSAGE)
    sent = event("completed", response=response) if stream else response
    upstream.script(exactly(sent, stream=stream))
    reply = serve(profile="generic").respond(max_output_tokens=cap, stream=stream)
    if stream:
        assert events_of(reply)[-1]["type"] == f"response.{status}"
    else:
        assert reply.json()["status"] == status
        assert ("cap-reached" in changes_of(reply)) == (status == "incomplete")


@pytest.mark.parametrize(("is_first", "summary"), [(True, "Theirs."), (False, "Count.")])
def test_a_summary_is_the_upstreams_only_if_that_begins_first(is_first, summary, relay):
    item = {"type": "reasoning", "id": "rs_1", "summary": [], "content": []}
    done = item | {
        "summary": [{"type": "summary_text", "text": "Theirs."}],
        "content": [{"type": "reasoning_text", "text": "Count."}],
    }
    place = {"item_id": "rs_1", "output_index": 0}
    deltas = [
        event("reasoning_summary_text.delta", **place, summary_index=0, delta="Theirs."),
        event("reasoning_text.delta", **place, content_index=0, delta="Count."),
    ]
    sent = [
        event("output_item.added", output_index=0, item=item),
        *(deltas if is_first else reversed(deltas)),
        event("output_item.done", output_index=0, item=done),
    ]
    events = relay(sent, [done, MESSAGE], reasoning={"summary": "auto"})
    kind = "response.reasoning_summary_text.delta"
    assert [each["delta"] for each in events if each["type"] == kind] == [summary]


def test_a_custom_call_keeps_its_place_behind_a_held_function_call(relay):
    patch = {"type": "custom_tool_call", "call_id": "c2", "name": "apply_patch", "input": "x"}
    sent = [
        event(f"output_item.{step}", output_index=index, item=item)
        for index, item in enumerate([CALL, patch])
        for step in ("added", "done")
    ]
    tools = [flat_tool(), {"type": "custom", "name": "apply_patch"}]
    events = relay(sent, [CALL, patch], tools=tools)
    assert [each["item"]["call_id"] for each in events if "item" in each] == ["c1"] * 2 + ["c2"] * 2


def test_a_streamed_refusal_is_no_empty_answer(relay, upstream):
    refused = {**MESSAGE, "content": [{"type": "refusal", "refusal": "No."}]}
    sent = [
        event("output_item.added", output_index=0, item={**MESSAGE, "content": []}),
        event("refusal.delta", item_id="msg_1", output_index=0, content_index=0, delta="No."),
        event("output_item.done", output_index=0, item=refused),
    ]
    assert [each.get("delta") for each in relay(sent, [refused])] == [None, "No.", None]
    assert len(upstream.requests) == 1


def test_a_custom_call_stays_one_in_chat_if_its_repair_is_off(serve, upstream):
    upstream.judge = lambda request: None
    patch = {"type": "custom_tool_call", "call_id": "c1", "name": "apply_patch", "input": "x"}
    result = {"type": "custom_tool_call_output", "call_id": "c1", "output": "Done."}
    gateway = serve(responses_via_chat=True, disabled_repairs=["custom-tools"])
    assert gateway.respond([user(), patch, result]).status_code == 200
    [call] = upstream.requests[0].body["messages"][1]["tool_calls"]
    assert call == {"id": "c1", "type": "custom", "custom": {"name": "apply_patch", "input": "x"}}
