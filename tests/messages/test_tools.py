"""Which tools the model is given, and where."""

import json

import pytest

from deepseek_asgi.testing import Reply, ToolCall
from tests.messages.asking import (
    DEFERRED,
    LOADING,
    PRO,
    THINKING,
    ask,
    post,
    refusal,
    system,
    tool,
    user,
)
from tests.support.judge import rendered_prompt


def declared(body):
    return [each["function"]["name"] for each in body["tools"]]


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        ({"type": "auto"}, None),
        ({"type": "none"}, "none"),
        ({"type": "any"}, "required"),
        ({"type": "tool", "name": "clock"}, {"type": "function", "function": {"name": "clock"}}),
    ],
)
def test_tool_choice(send, choice, sent):
    body, _ = send(tools=[tool(type="custom")], tool_choice=choice, thinking=THINKING)
    assert body.get("tool_choice") == sent


def test_a_tools_examples_are_shown(send):
    body, _ = send(tools=[tool(input_examples=[{"zone": "UTC"}])])
    assert body["tools"][0]["function"]["description"].endswith('[{"zone":"UTC"}]')


def test_tools_that_only_anthropic_has(gateway, send):
    advisor = {"type": "advisor_20260301", "name": "advisor"}
    body, changes = send(tools=[tool(), advisor])
    assert (declared(body), changes) == (["clock"], ["hosted-tools"])
    forced = post(gateway, tools=[tool(), advisor], tool_choice={"type": "tool", "name": "advisor"})
    assert "forces a call" in refusal(forced)
    assert "input_schema" in refusal(post(gateway, tools=[{"type": "bash_20250124", "name": "b"}]))


def test_flash_is_shown_a_deferred_tool_where_it_is_loaded(send):
    first, _ = send(LOADING[0], tools=DEFERRED)
    second, changes = send(*LOADING, tools=DEFERRED)
    before, after = (rendered_prompt("/chat/completions", body) for body in (first, second))
    assert after.startswith(before)
    assert ('"tide"' in before, '"tide"' in after, '"moon"' in after) == (False, True, False)
    assert changes == ["deferred-tools"]


def test_the_answer_repairs_know_a_tool_that_was_loaded(gateway, upstream, stream):
    schema = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
    tools = [tool("find"), tool("tide", input_schema=schema, defer_loading=True)]
    upstream.script(Reply(tool_calls=[ToolCall("tide", {"arguments": {"port": "Hull"}})]))
    assert ask(gateway, stream, *LOADING, tools=tools).content[-1].input == {"port": "Hull"}


@pytest.mark.parametrize(
    ("settings", "fields"),
    [
        ({}, {"model": PRO}),
        ({"profile": "generic"}, {}),
        ({}, {"tools": [{**each, "strict": True} for each in DEFERRED]}),
    ],
)
def test_elsewhere_it_is_declared_from_the_start(serve, send, settings, fields):
    for history in (LOADING[:1], LOADING):
        body, _ = send(*history, through=serve(**settings), **{"tools": DEFERRED} | fields)
        assert declared(body) == ["find", "tide", "moon"]
        assert "defer_loading" not in json.dumps(body)
        assert "system" not in [message["role"] for message in body["messages"]]


def test_a_deferred_tool_that_is_forced_is_declared(send):
    body, _ = send(tools=DEFERRED, tool_choice={"type": "tool", "name": "moon"})
    assert declared(body) == ["find", "moon"]


def test_a_deferred_tool_is_counted_once_it_is_loaded(gateway):
    tools = [tool("find"), tool("tide", description="word " * 800, defer_loading=True)]
    replies = [
        post(gateway, *history, tools=tools, path="/messages/count_tokens")
        for history in (LOADING[:1], LOADING)
    ]
    assert [reply.json()["input_tokens"] // 1000 for reply in replies] == [0, 1]


def test_deferred_tools_that_nothing_could_load_are_declared(send):
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    assert declared(send(tools=[search, *DEFERRED])[0]) == ["find", "tide", "moon"]
    assert declared(send(tools=DEFERRED[1:])[0]) == ["tide", "moon"]


def test_a_strict_tool_among_lax_ones_is_loaded_in_place_too(send):
    body, changes = send(
        *LOADING, tools=[tool("find"), tool("tide", defer_loading=True, strict=True)]
    )
    assert (declared(body), set(changes)) == (["find"], {"deferred-tools", "strict-mixed"})


def defining(**fields):
    return {
        "type": "tool_addition",
        "tool": {"type": "tool_definition", "definition": tool(**fields)},
    }


@pytest.mark.parametrize(("choice", "sent"), [("none", "none"), ("any", "required")])
def test_tool_choice_holds_for_tools_that_only_the_history_defines(send, choice, sent):
    body, _ = send(user("Hello"), system(defining()), tool_choice={"type": choice})
    assert (declared(body), body["tool_choice"]) == (["clock"], sent)


def test_a_tool_can_come_back_with_a_new_definition(send):
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "clock"}}
    history = [user("Hello"), system(removal), system(defining(description="New."))]
    body, changes = send(*history, tools=[tool()], model=PRO)
    assert [each["function"]["description"] for each in body["tools"]] == ["New."]
    assert "The tool clock is available again." in body["messages"][-1]["content"]
    assert "tool-removal-told" in changes


def test_a_system_message_can_add_and_remove_tools(send):
    changes = [
        {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "moon"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("sun")}},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "find"}},
    ]
    body, _ = send(user("Hello"), system(*changes), tools=DEFERRED, model=PRO)
    assert declared(body) == ["find", "tide", "moon", "sun"]
    assert "The tool find is no longer available." in body["messages"][-1]["content"]
