"""Fields of requests and of whole answers that are valid, and seldom seen."""

import json
from functools import partial

import pytest

from deepseek_asgi.repairs.answers import request_info
from deepseek_asgi.testing import Reply, ToolCall
from tests.long_histories.conftest import HISTORY, prompt
from tests.support.samples import (
    OBJECT,
    assistant,
    call,
    completion,
    exactly,
    flat_tool,
    schema_format,
    tool,
    user,
)
from tests.support.servers import TIMEOUT, changes_of, eventually


def test_logprobs_get_the_fields_that_openai_always_has(gateway, upstream):
    reply = completion(content="7")
    tokens = [{"token": "7", "logprob": -0.5, "bytes": [55], "top_logprobs": []}]
    reply["choices"][0]["logprobs"] = {"content": tokens}
    upstream.script(exactly(reply))
    [choice] = gateway.chat(logprobs=True).json()["choices"]
    assert choice["logprobs"] == {"content": tokens, "refusal": None}


def test_text_beside_a_call_keeps_its_fence_though_the_upstream_says_stop(gateway, upstream):
    text = '```json\n{"part": "bolt"}\n```'
    calls = [call("a", arguments='{"part": "bolt"}')]
    upstream.script(exactly(completion("stop", content=text, tool_calls=calls)))
    reply = gateway.chat(tools=[tool()], response_format=schema_format(OBJECT))
    assert reply.json()["choices"][0]["message"]["content"] == text


def test_a_translated_answer_with_no_finish_reason_is_not_taken_for_whole(serve, upstream):
    upstream.script(exactly(completion(None, content="There are")))
    reply = serve(responses_via_chat=True).respond()
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "upstream_cut_short")


def test_an_upstream_that_counts_only_the_prompt_has_its_output_estimated(gateway, upstream):
    upstream.script(exactly({**completion(content="Seven bolts."), "usage": {"prompt_tokens": 77}}))
    gateway.chat()
    [record] = eventually(lambda: gateway.records)
    assert (record.prompt_tokens, record.estimated) == (77, True)
    assert record.completion_tokens > 0


def test_a_conversation_given_to_chat_as_an_object_is_refused_as_its_id_is(gateway):
    conversation = gateway.openai.conversations.create().id
    by_id = gateway.chat(conversation=conversation)
    as_object = gateway.chat(conversation={"id": conversation})
    assert (as_object.status_code, as_object.json()) == (400, by_id.json())


def test_a_long_text_as_input_is_read_whole_after_a_long_history(gateway, upstream):
    text = "bolt " * 7000
    gateway.respond([user(text), assistant()] * 20 + [user()])
    assert gateway.respond(text).status_code == 200
    assert upstream.requests[1].body["input"] in (text, [user(text)])


def test_a_deferred_tool_counts_only_once_it_is_loaded(gateway):
    def tokens(*tools):
        reply = gateway.post("/responses/input_tokens", input="Hello", tools=[flat_tool(), *tools])
        return reply.json()["input_tokens"]

    long_tool = flat_tool("tide", description="Tells the tide. " * 100)
    search = {"type": "tool_search", "execution": "client", "description": "Finds tools."}
    assert tokens(search, long_tool | {"defer_loading": True}) < tokens(search) + 50
    assert tokens(search, long_tool) > tokens(search) + 200


def test_responses_keeps_strict_tools_beside_the_text_format(gateway, upstream):
    schema = {**flat_tool()["parameters"], "additionalProperties": False}
    tools = [flat_tool(strict=True, parameters=schema)]
    reply = gateway.respond(tools=tools, text={"format": {"type": "text"}})
    assert reply.status_code == 200
    assert "strict-with-format" not in changes_of(reply)
    assert upstream.requests[0].body["tools"][0]["strict"]


def test_a_call_is_repaired_beside_a_tool_of_the_upstreams_own(serve, upstream, monkeypatch):
    monkeypatch.setattr(request_info, "VALIDATION_SECONDS", TIMEOUT)
    upstream.judge = lambda request: None
    upstream.script(Reply(tool_calls=[ToolCall("stock", {"arguments": {"part": "bolt"}})]))
    gateway = serve(profile="generic", allow_server_tools=True)
    reply = gateway.respond(tools=[{"type": "web_search"}, flat_tool()])
    assert json.loads(reply.json()["output"][-1]["arguments"]) == {"part": "bolt"}


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_a_summary_keeps_the_prompt_that_allowed_tools_gave(mode, gateway, upstream):
    allowed = [{"type": "function", "name": "stock"}]
    settings = {
        "tools": [flat_tool(), flat_tool("price")],
        "tool_choice": {"type": "allowed_tools", "mode": mode, "tools": allowed},
    }
    upstream.script(Reply(tool_calls=[ToolCall("stock", {"part": "bolt"})]), "Seven bolts.")
    gateway.respond(HISTORY[:2], **settings)
    assert gateway.post("/responses/compact", input=HISTORY, **settings).status_code == 200
    assert prompt(upstream, 1).startswith(prompt(upstream, 0).rsplit("<｜Assistant｜>", 1)[0])
    assert upstream.requests[1].body.get("tool_choice") != "required"


def test_auth_may_be_a_builtin_that_has_no_signature(serve):
    gateway = serve(auth=partial(next, iter(["ann"])))
    gateway.chat()
    assert eventually(lambda: gateway.records)[0].caller == "ann"
