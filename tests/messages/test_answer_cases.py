"""Faulty answers, and look-alikes that must be left alone, as the Anthropic SDK gets them.

The cases are written for chat. A Messages request can say all that theirs do, but for this:

- It has no JSON mode. The schema of any object stands in for `json_object`.
- It must have `max_tokens`. A case without one gets a cap that no answer reaches.
"""

import json

import anthropic
import pytest

from deepseek_asgi.testing import Reply, ToolCall
from tests.messages.asking import THINKING, ask, assistant, result, use, user
from tests.support.shared import SHARED, shared

CASES = "cases/replies.jsonl"
MOST_UPSTREAM_CALLS = 3
STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
OUTPUT_FORMATS = {"json_object": {"type": "json_schema", "schema": {"type": "object"}}}


def read_cases():
    return [json.loads(line) for line in shared(CASES).read_text("utf-8").splitlines()]


def case_names():
    # Without the file there is still one test, for `shared` to skip or fail.
    return [case["name"] for case in read_cases()] if (SHARED / CASES).exists() else ["absent"]


@pytest.fixture(params=case_names())
def case(request):
    [found] = [each for each in read_cases() if each["name"] == request.param]
    return found


def as_message(message):
    if message["role"] == "user":
        return user(message["content"])
    if message["role"] == "tool":
        return user(result(message["tool_call_id"], message["content"]))
    assert message["role"] == "assistant"
    blocks = []
    if message.get("reasoning_content"):
        thought = message["reasoning_content"]
        blocks.append({"type": "thinking", "thinking": thought, "signature": "signed"})
    if message["content"]:
        blocks.append(message["content"])
    for call in message.get("tool_calls", ()):
        function = call["function"]
        blocks.append(use(call["id"], function["name"], **json.loads(function["arguments"])))
    return assistant(*blocks)


def as_tool(tool):
    function = dict(tool["function"])
    return {"input_schema": function.pop("parameters"), **function}


def as_messages_request(chat_request):
    # A chat request has thinking on unless it says otherwise.
    request = {"max_tokens": 8192, "thinking": THINKING}
    for field, value in chat_request.items():
        match field:
            case "model" | "max_tokens":
                request[field] = value
            case "messages":
                request[field] = [as_message(message) for message in value]
            case "tools":
                request[field] = [as_tool(tool) for tool in value]
            case "tool_choice":
                request[field] = {"type": value}
            case "response_format":
                request["output_config"] = {"format": OUTPUT_FORMATS[value["type"]]}
            case _:
                pytest.fail(f"This test doesn't translate `{field}`.")
    return request


def as_reply(answer):
    return Reply(
        answer["content"] or "",
        reasoning=answer["reasoning_content"] or "",
        tool_calls=[ToolCall(**call["function"]) for call in answer["tool_calls"] or ()],
        finish_reason=answer["finish_reason"],
    )


def test_the_client_gets_the_right_answer(gateway, upstream, stream, case):
    # The last answer repeats.
    answers = case["upstream"]
    upstream.answer = lambda _: as_reply(answers[min(len(upstream.requests), len(answers)) - 1])
    request, expected = as_messages_request(case["request"]), case["expect"]
    messages = request.pop("messages")

    if expected.get("error"):
        with pytest.raises(anthropic.APIStatusError) as raised:
            ask(gateway, stream, *messages, **request)
        # A refusal of the request would not be the error that the case is about.
        assert raised.value.body["error"]["type"] == "api_error"
    else:
        message = ask(gateway, stream, *messages, **request)
        text = "".join(block.text for block in message.content if block.type == "text")
        calls = [block for block in message.content if block.type == "tool_use"]
        assert text.strip() == expected["content"].strip()
        assert [{"name": c.name, "arguments": c.input} for c in calls] == expected["tool_calls"]
        assert message.stop_reason == STOP_REASONS[expected["finish_reason"]]

    most_calls = 1 if case["kind"] == "leave-alone" else MOST_UPSTREAM_CALLS
    assert 1 <= len(upstream.requests) <= most_calls
