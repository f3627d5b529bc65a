"""Which requests get DeepSeek's search, and what becomes of the others."""

import pytest

from deepseek_asgi import DeepSeekClient, GatewayError, PromptBackend
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.profiles import FLASH, PRO
from deepseek_asgi.repairs.repairer import Repairer
from deepseek_asgi.repairs.web_search import SEARCH_INSTRUCTION
from deepseek_asgi.testing.script import Received
from tests.repairs.repairing import path_of, repair
from tests.search.searching import CALL_ITEMS, STEPS, TOOL, URL, declares_search, judge
from tests.support.samples import assistant, flat_tool, thought_item, tool, user
from tests.support.servers import changes_of

SEARCH = {"type": "web_search"}
PREVIEW = {"type": "web_search_preview"}
TYPES = [
    "web_search",
    "web_search_2025_08_26",
    "web_search_preview",
    "web_search_preview_2025_03_11",
]
CHAT = {"messages": [user()], "web_search_options": {}}
RESPONSES = {"input": [user()], "tools": [SEARCH]}


def sent(request, allow_server_tools=True, disabled=(), **fields):
    """The repaired request, which DeepSeek must take."""
    policy = Policy(allow_server_tools=allow_server_tools, disabled=frozenset(disabled))
    draft = repair({"model": FLASH, **request, **fields}, repairs=Repairer(policy))
    assert judge(Received(path_of(draft), draft.body, {})) is None
    return draft


def refused(request, **fields):
    with pytest.raises(GatewayError) as caught:
        sent(request, **fields)
    assert caught.value.status == 400
    return caught.value


def only(mode, *tools):
    return {"type": "allowed_tools", "mode": mode, "tools": list(tools)}


@pytest.mark.parametrize(
    "request_",
    [
        CHAT,
        CHAT | {"tools": [TOOL]},
        CHAT | {"logprobs": False, "top_logprobs": 0},
        {"messages": [user()], "tools": [SEARCH]},
        *({"input": [user()], "tools": [{"type": each}]} for each in TYPES),
        RESPONSES | {"tools": [SEARCH, PREVIEW], "tool_choice": "auto", "top_logprobs": 0},
        RESPONSES | {"tools": [flat_tool(), SEARCH], "tool_choice": only("auto", SEARCH)},
        RESPONSES | {"tools": [SEARCH | {"filters": None, "user_location": None}]},
        RESPONSES
        | {"tools": [SEARCH | {"search_context_size": "medium", "external_web_access": True}]},
        RESPONSES | {"tools": [SEARCH | {"filters": {"allowed_domains": []}}]},
        RESPONSES | {"parallel_tool_calls": True},
    ],
)
def test_a_search_becomes_deepseeks(request_):
    draft = sent(request_)
    assert draft.body == {"model": FLASH, draft.dialect.history_field: [user()], "tools": [TOOL]}
    assert set(draft.changes) - {"allowed-tools", "top-logprobs"} == {"web-search"}


def test_a_retired_name_searches_as_flash():
    assert sent(CHAT, model="deepseek-chat").changes == ("retired-model", "web-search")


def test_deepseeks_own_tools_and_unknown_options_are_kept():
    read_url = {"type": "deepseek_read_url"}
    draft = sent(RESPONSES, tools=[read_url, SEARCH | {"depth": 2}])
    assert draft.tools == [read_url, TOOL | {"depth": 2}]


def test_what_the_search_ignores_is_reported():
    options = {"user_location": {"type": "approximate"}, "search_context_size": "high"}
    fields = {"temperature": 0, "top_p": 0.99, "stop": ["."], "seed": 0}
    fields["parallel_tool_calls"] = False
    names = {f"ignored-{each}" for each in options | fields}
    draft = sent(CHAT, web_search_options=options, reasoning_effort="none", **fields)
    assert (set(draft.changes), draft.tools) == (names | {"web-search"}, [TOOL])
    draft = sent(RESPONSES, tools=[PREVIEW | {"search_content_types": ["image"]}])
    assert draft.changes == ("ignored-search_content_types", "web-search")
    assert sent(CHAT, temperature=0, disabled=["ignored-temperature"]).changes == ("web-search",)


def test_sources_are_included_only_where_there_is_a_search():
    request = RESPONSES | {"include": ["web_search_call.action.sources"]}
    assert "ignored-include" not in sent(request).changes
    assert "ignored-include" in sent(request, allow_server_tools=False).changes


@pytest.mark.parametrize(
    ("bound", "named"),
    [
        ({"filters": {"allowed_domains": ["example.com"]}}, "allowed_domains"),
        ({"filters": "example.com"}, "filters"),
        ({"blocked_domains": ["example.com"]}, "blocked_domains"),
        ({"external_web_access": False}, "external_web_access"),
    ],
)
def test_a_bound_on_the_search_is_never_ignored(bound, named):
    errors = [refused(RESPONSES, tools=[SEARCH | bound]), refused(CHAT, web_search_options=bound)]
    assert [(named in each.message, each.param) for each in errors] == [
        (True, "tools"),
        (True, "web_search_options"),
    ]
    # Codex declares such a search beside its other tools.
    assert sent(RESPONSES, tools=[flat_tool(), SEARCH | bound]).changes == ("hosted-tools",)


def test_options_must_be_an_object():
    assert refused(CHAT, web_search_options="yes").param == "web_search_options"


ADDED_TOOL = {"type": "additional_tools", "role": "developer", "tools": [flat_tool()]}
CONTINUED = assistant(prefix=True, server_tool_calls=STEPS)
OBSTACLES = [
    (RESPONSES, {"allow_server_tools": False}, "allow_server_tools"),
    (CHAT, {"allow_server_tools": False}, "allow_server_tools"),
    (RESPONSES, {"disabled": ["web-search"]}, "disabled_repairs"),
    (CHAT, {"model": PRO}, PRO),
    (RESPONSES, {"model": PRO, "tools": [PREVIEW]}, PRO),
    (RESPONSES, {"tools": [SEARCH, flat_tool()]}, "other tools"),
    (RESPONSES, {"tools": [SEARCH, {"type": "file_search"}]}, "other tools"),
    (RESPONSES, {"input": [ADDED_TOOL, user()]}, "other tools"),
    (CHAT, {"tools": [tool()]}, "other tools"),
    (CHAT, {"response_format": {"type": "json_object"}}, "JSON"),
    (RESPONSES, {"text": {"format": {"type": "json_object"}}}, "JSON"),
    (CHAT, {"logprobs": True}, "logprobs"),
    (RESPONSES, {"top_logprobs": 2}, "logprobs"),
    (CHAT, {"messages": [user(), CONTINUED]}, "continue"),
    (RESPONSES, {"input": [user(), assistant()]}, "continue"),
    (RESPONSES, {"input": [user(), thought_item()]}, "continue"),
]


@pytest.mark.parametrize(("request_", "fields", "cause"), OBSTACLES)
def test_a_search_that_cannot_run_is_reported_or_if_forced_refused(request_, fields, cause):
    draft = sent(request_, **fields)
    assert not declares_search(draft.body)
    assert ("ignored-web_search_options" if request_ is CHAT else "hosted-tools") in draft.changes
    error = refused(request_, tool_choice=PREVIEW, **fields)
    assert (error.param, cause in error.message) == ("tool_choice", True)


@pytest.mark.parametrize("request_", [CHAT, RESPONSES], ids=["chat", "responses"])
def test_tool_choice_none_searches_nothing(request_):
    assert not declares_search(sent(request_, tool_choice="none").body)


@pytest.mark.parametrize(
    "request_",
    [
        CHAT | {"tool_choice": "required"},
        RESPONSES | {"tool_choice": "required"},
        RESPONSES | {"tool_choice": SEARCH},
        RESPONSES | {"tool_choice": PREVIEW},
        RESPONSES | {"tools": [flat_tool(), SEARCH], "tool_choice": only("required", PREVIEW)},
    ],
)
def test_a_forced_search_is_asked_for_in_words_and_keeps_thinking(request_):
    draft = sent(request_)
    assert draft.history == [{"role": "system", "content": SEARCH_INSTRUCTION}, user()]
    assert (draft.changes[-2:], draft.thinks) == (("forced-search", "web-search"), True)
    assert "allow_server_tools" in refused(request_, allow_server_tools=False).message
    assert sent(request_, disabled=["forced-search"]).history == [user()]


def test_requiring_one_of_several_tools_forces_no_search():
    draft = sent(RESPONSES, tools=[SEARCH, flat_tool()], tool_choice="required")
    assert (draft.tools, draft.changes) == ([flat_tool()], ("hosted-tools", "forced-tool"))


def test_a_forced_search_must_be_declared_and_have_a_model_that_has_one():
    assert "declare" in refused(RESPONSES, tools=[flat_tool()], tool_choice=SEARCH).message
    assert FLASH in refused(RESPONSES, model="gpt-5", tool_choice=SEARCH).message


@pytest.mark.parametrize("name", ["forced-search", "hosted-tools"])
def test_the_refusal_can_be_switched_off(name):
    draft = sent(RESPONSES, tool_choice="required", allow_server_tools=False, disabled=[name])
    assert not declares_search(draft.body)


@pytest.mark.parametrize("is_allowed", [False, True])
def test_pro_keeps_its_own_search(is_allowed):
    draft = sent(RESPONSES, model=PRO, tool_choice=SEARCH, allow_server_tools=is_allowed)
    assert (draft.tools, draft.body["tool_choice"]) == ([SEARCH], SEARCH)


def test_items_that_would_be_refused_beside_the_search_are_left_out():
    unread = [{"type": "file_search_call", "id": "fs_1"}, {"type": "telescope_call"}]
    draft = sent(RESPONSES, input=[user(), *unread, user()])
    assert draft.history == [user(), user()]
    assert draft.changes == ("web-search", "hosted-items", "unknown-items", "items-beside-search")


def test_of_earlier_calls_the_model_sees_only_a_signed_page():
    page = CALL_ITEMS[0] | {"action": {"type": "open_page", "url": URL}, "signature": "a"}
    for calls, is_reported in (([page], False), ([page, CALL_ITEMS[0]], True)):
        draft = sent(RESPONSES, input=[user(), *calls, assistant(), user()])
        assert ("hosted-items" in draft.changes) == is_reported


def test_through_chat_a_search_is_reported_or_if_forced_refused(serve, upstream):
    gateway = serve(allow_server_tools=True, responses_via_chat=True)
    assert changes_of(gateway.respond(tools=[SEARCH])) == ["hosted-tools", "responses-via-chat"]
    reply = gateway.respond(tools=[SEARCH], tool_choice="required")
    assert (reply.status_code, len(upstream.requests)) == (400, 1)
    assert "responses_via_chat" in reply.json()["error"]["message"]


def test_a_single_prompt_backend_has_no_search(serve):
    class Client:
        def stream(self, prompt):
            yield "Seven."

    gateway = serve(allow_server_tools=True, backend=PromptBackend(Client()))
    assert changes_of(gateway.chat(web_search_options={})) == ["ignored-web_search_options"]
    reply = gateway.chat(web_search_options={}, tool_choice="required")
    assert "single-prompt" in reply.json()["error"]["message"]


def test_a_server_with_its_own_name_for_flash_is_not_sent_deepseeks_tool(serve, upstream):
    upstream.judge = lambda request: None
    gateway = serve(allow_server_tools=True, backend=DeepSeekClient(models={FLASH: "v4"}))
    assert changes_of(gateway.respond(tools=[SEARCH])) == ["upstream-model", "hosted-tools"]


def test_a_generic_server_gets_the_search_as_it_came(serve, upstream):
    upstream.judge = lambda request: None
    serve(allow_server_tools=True, profile="generic").respond(tools=[SEARCH], tool_choice=SEARCH)
    body = upstream.requests[0].body
    assert (body["tools"], body["tool_choice"]) == ([SEARCH], SEARCH)
