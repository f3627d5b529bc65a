"""A client's own tool search, and tools in the forms of other clients."""

import json

import pytest

from deepseek_asgi.repairs.profiles import FLASH, PRO
from deepseek_asgi.testing import Reply, ToolCall
from tests.repairs.repairing import accepted
from tests.support.judge import rendered_prompt
from tests.support.responses import checked
from tests.support.samples import (
    OBJECT,
    assistant,
    call,
    flat_tool,
    result,
    thought_item,
    tool,
    user,
)
from tests.support.servers import changes_of, events_of

SEARCH = {
    "type": "tool_search",
    "execution": "client",
    "description": "Find.",
    "parameters": OBJECT,
}
STOCK = flat_tool(description="Counts a part.", defer_loading=True)
STORE = {"type": "namespace", "name": "store", "description": "The store.", "tools": [STOCK]}


def search_call(call_id):
    return {"type": "tool_search_call", "execution": "client", "call_id": call_id, "arguments": {}}


def found(call_id, *tools):
    return {"type": "tool_search_output", "execution": "client", "call_id": call_id, "tools": tools}


def searched(call_id, *tools):
    return [thought_item(), search_call(call_id), found(call_id, *tools)]


def prompt_of(draft):
    return rendered_prompt("/responses", draft.body)


@pytest.mark.parametrize(("model", "via_chat"), [(PRO, False), (PRO, True), (FLASH, True)])
def test_a_search_is_called_and_its_tool_is_used(serve, upstream, stream, model, via_chat):
    gateway = serve(responses_via_chat=via_chat)
    settings = {"model": model, "tools": [SEARCH], "stream": stream}
    upstream.script(
        Reply(reasoning="Search.", tool_calls=[ToolCall("tool_search", {"part": "a b"}, id="s")]),
        Reply(tool_calls=[ToolCall("store__stock", {"part": "bolt"})]),
    )
    reply = gateway.respond([user()], **settings)
    first = checked(reply)
    *_, search = first["output"]
    expected = {"id": search["id"], "status": "completed", "arguments": {"part": "a b"}}
    assert search == search_call("s") | expected
    assert first["tools"] == [SEARCH]
    assert "tool-search" in changes_of(reply)
    assert "function_call" not in reply.text

    # The client drops the reasoning.
    *_, used = checked(gateway.respond([user(), search, found("s", STORE)], **settings))["output"]
    assert (used["type"], used["namespace"], used["name"]) == ("function_call", "store", "stock")
    before, after = (rendered_prompt(each.path, each.body) for each in upstream.requests)
    assert '{"name": "tool_search", "description": "Find."' in before
    for text in ("<think>Search.</think>", ">a b<", "Now available: store.", "Counts a part."):
        assert text in after


def test_a_search_that_the_cap_cut_off_has_no_arguments(gateway, upstream, stream):
    cut = ToolCall("tool_search", '{"part": "a')
    upstream.script(Reply(tool_calls=[cut], finish_reason="length"))
    response = checked(gateway.respond(model=PRO, tools=[SEARCH], stream=stream))
    assert (response["status"], response["output"][-1]["arguments"]) == ("incomplete", {})


@pytest.mark.parametrize("model", [FLASH, PRO])
def test_a_function_may_have_the_searchs_name(gateway, upstream, model):
    upstream.script(Reply(tool_calls=[ToolCall("tool_search_"), ToolCall("tool_search")]))
    response = checked(gateway.respond(model=model, tools=[SEARCH, flat_tool("tool_search")]))
    assert [item["type"] for item in response["output"][1:]] == [
        "tool_search_call",
        "function_call",
    ]


@pytest.mark.parametrize("model", [FLASH, PRO])
def test_a_search_can_be_forced_or_allowed(model):
    tools = [flat_tool(), SEARCH]
    forced = accepted(model=model, input="a", tools=tools, tool_choice={"type": "tool_search"})
    assert forced.body["tool_choice"] == {"type": "function", "name": "tool_search"}
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "tool_search"}]}
    prompt = prompt_of(accepted(model=model, input="a", tools=tools, tool_choice=choice))
    assert ('"tool_search"' in prompt, '"stock"' in prompt) == (True, False)


def test_on_pro_a_search_that_found_nothing_says_so():
    draft = accepted(model=PRO, input=[user(), *searched("a")], tools=[SEARCH])
    assert "<tool_result>No tools were found.</tool_result>" in prompt_of(draft)


def test_on_flash_searches_keep_the_prefix_even_if_they_find_a_tool_again():
    history = [user(), *searched("a", STOCK)]
    earlier = accepted(input=history, tools=[SEARCH])
    later = accepted(input=history + searched("b", STOCK), tools=[SEARCH])
    assert earlier.changes == ()
    assert prompt_of(later).startswith(prompt_of(earlier))


@pytest.mark.parametrize(
    "fields",
    [
        {"strict": True},
        {"parameters": {}},
        {"parameters": {"type": "object", "properties": {"a": {"pattern": r"[^\0]"}}}},
    ],
)
def test_on_flash_a_found_tool_is_repaired_too(fields):
    draft = accepted(input=[user(), *searched("a", STOCK | fields)], tools=[SEARCH])
    assert "Counts a part." in prompt_of(draft)


@pytest.mark.parametrize("model", [FLASH, PRO])
def test_a_found_tool_may_have_been_declared_as_deferred(model):
    draft = accepted(model=model, input=[user(), *searched("a", STOCK)], tools=[SEARCH, STOCK])
    assert prompt_of(draft).count("Counts a part.") == 1


@pytest.mark.parametrize("model", [FLASH, PRO])
def test_the_tools_of_a_hosted_search_are_declared(model):
    hosted = [item | {"execution": "server"} for item in (search_call(None), found(None, STOCK))]
    draft = accepted(model=model, input=[user(), *hosted, user()])
    assert "Counts a part." in prompt_of(draft)


PATCH = {
    "type": "custom",
    "name": "Patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: HUNK"},
}


def test_a_flat_custom_tool_is_called_in_chat(gateway, upstream, stream):
    upstream.script(Reply(tool_calls=[ToolCall("Patch", {"input": "+ a"}, id="a")]))
    reply = gateway.chat(tools=[tool(), PATCH], stream=stream)
    assert changes_of(reply) == ["tool-shape", "custom-tools"]
    if stream:
        [made] = events_of(reply)[-2]["choices"][0]["delta"]["tool_calls"]
    else:
        [made] = reply.json()["choices"][0]["message"]["tool_calls"]
    assert (made["type"], made["custom"]) == ("custom", {"name": "Patch", "input": "+ a"})
    assert "start: HUNK" in rendered_prompt("/chat/completions", upstream.requests[0].body)


@pytest.mark.parametrize(
    "earlier",
    [
        {"id": "a", "type": "custom", "custom": {"name": "Patch", "input": "+ a"}},
        call("a", "Patch", "+ a"),
        call("a", "Patch", '{"input": "+ a"}'),
    ],
)
def test_a_flat_custom_tools_call_comes_back_in_any_form(earlier):
    history = [user(), assistant(None, tool_calls=[earlier]), result("a")]
    choice = {"type": "custom", "name": "Patch"}
    draft = accepted(messages=history, tools=[PATCH], tool_choice=choice)
    assert json.loads(draft.calls[0]["arguments"]) == {"input": "+ a"}
    assert draft.body["tool_choice"] == {"type": "function", "function": {"name": "Patch"}}
