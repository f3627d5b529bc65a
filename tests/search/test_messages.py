"""Anthropic's web search tool, which is run as DeepSeek's."""

import anthropic
import pytest

from tests.messages import asking
from tests.messages.asking import MODEL, PRO, THINKING, ask, assistant, blocks_of, post, text, user
from tests.search import searching
from tests.search.searching import FAILURE, TEXT, TOOL, URL, Search
from tests.support.servers import changes_of

# As Claude Code declares it.
SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 8}


def test_the_search_its_results_and_its_citations_come_back(gateway, upstream, stream):
    message = ask(gateway, stream, tools=[SEARCH], thinking=THINKING)
    assert upstream.requests[0].body["tools"] == [TOOL]
    first, call, results, second, answer = message.content
    assert (first.thinking, second.thinking) == ("Look it up.", "Enough.")
    assert (call.type, call.input) == ("server_tool_use", {"query": "Iceland population"})
    assert results.tool_use_id == call.id
    assert [(page.url, page.title) for page in results.content] == [(URL, "Iceland")]
    assert answer.text == TEXT
    assert [(each.url, each.cited_text) for each in answer.citations] == [(URL, "394,000")]
    assert (message.stop_reason, message.usage.server_tool_use.web_search_requests) == (
        "end_turn",
        1,
    )

    history = [user("Hello"), assistant(*blocks_of(message)), user("And Norway?")]
    assert ask(gateway, stream, *history, tools=[SEARCH]).stop_reason == "end_turn"
    assert upstream.requests[1].body["messages"][1]["content"] == TEXT


def test_a_search_that_failed_says_so(gateway, stream, monkeypatch):
    monkeypatch.setitem(searching.CHAT_CALLS[0], "status", "failed")
    monkeypatch.setitem(searching.CHAT_CALLS[0], "sources", None)
    blocks = ask(gateway, stream, tools=[SEARCH]).content
    [results] = [block for block in blocks if block.type == "web_search_tool_result"]
    assert results.content.error_code == "unavailable"


def test_an_answer_that_fails_after_its_search_raises(gateway, upstream, stream):
    upstream.answer = Search(fails=True)
    with pytest.raises(anthropic.APIStatusError, match=FAILURE):
        ask(gateway, stream, tools=[SEARCH])


def test_options_and_forcing(gateway):
    search = {**SEARCH, "allowed_domains": [], "user_location": {"country": "IS"}}
    reply = post(gateway, tools=[search], tool_choice={"type": "tool", "name": "web_search"})
    expected = {"ignored-max_uses", "ignored-user_location", "forced-search", "web-search"}
    assert set(changes_of(reply)) == expected | {"claude-model"}


@pytest.mark.parametrize(
    ("settings", "fields", "said"),
    [
        ({"allow_server_tools": False}, {}, "allow_server_tools"),
        ({"profile": "generic"}, {}, "on a generic"),
        ({}, {"tools": [{**SEARCH, "blocked_domains": ["example.com"]}]}, "blocked_domains"),
    ],
)
def test_a_lone_search_that_cannot_run_is_refused(serve, upstream, settings, fields, said):
    reply = post(serve(**{"allow_server_tools": True} | settings), **{"tools": [SEARCH]} | fields)
    assert (reply.status_code, len(upstream.requests)) == (400, 0)
    assert said in reply.json()["error"]["message"]


@pytest.mark.parametrize("model", [PRO, MODEL])
def test_flash_searches_for_pro_if_the_caller_may_use_it(serve, upstream, model):
    settings = {"allow_server_tools": True, "aliases": {"*": PRO}}
    reply = post(serve(**settings), tools=[SEARCH], model=model)
    assert (reply.json()["model"], upstream.requests[0].body["model"]) == (model, "deepseek-flash")
    assert "search-on-flash" in changes_of(reply)
    limited = serve(**settings, callers={"*": {"models": [PRO]}})
    assert post(limited, tools=[SEARCH], model=model).status_code == 403


def test_beside_other_tools_it_is_left_out_and_reported(gateway, upstream):
    upstream.script("Unsearched.")
    reply = post(gateway, tools=[SEARCH, asking.tool()])
    assert "hosted-tools" in changes_of(reply)
    assert reply.json()["content"] == [text("Unsearched.")]
