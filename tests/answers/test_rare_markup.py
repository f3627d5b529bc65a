"""Markup and arguments at the edges of the answer repairs."""

import pytest

from deepseek_asgi.repairs.answers import echoes, leaks
from deepseek_asgi.testing import Reply
from tests.answers.cases import LEAK, READ, TOOLS, markup, native
from tests.support.samples import user
from tests.support.servers import changes_of

PATH = '<｜DSML｜ parameter name="path" string="true">a.txt</｜DSML｜ parameter>'


@pytest.mark.parametrize(
    "said",
    [
        pytest.param(LEAK.replace(PATH, PATH * 2), id="a parameter twice"),
        pytest.param(markup(*[READ] * (leaks.MAX_CALLS + 1)), id="a loop of calls"),
    ],
)
def test_markup_that_makes_no_call_is_asked_for_again(said, gateway, upstream):
    upstream.script(said, "Seven.")
    reply = gateway.chat(tools=TOOLS)
    assert reply.json()["choices"][0]["message"]["content"] == "Seven."
    assert "markup-unusable" in changes_of(reply)


@pytest.mark.parametrize("said", ["<calls>", f"Write ``a ` {LEAK}"])
def test_a_bare_wrapper_and_markup_in_open_code_are_text(said, gateway, upstream):
    upstream.script(said)
    assert gateway.chat(tools=TOOLS).json()["choices"][0]["message"]["content"] == said


def test_markup_is_not_run_once_the_search_for_echoes_is_over_its_limit(
    gateway, upstream, monkeypatch
):
    monkeypatch.setattr(echoes, "MAX_BYTES_SEARCHED", 0)
    upstream.script(LEAK)
    message = gateway.chat([user("What is DSML?")], tools=TOOLS).json()["choices"][0]["message"]
    assert (message["content"], message.get("tool_calls")) == (LEAK, None)


def test_arguments_that_are_a_list_with_markup_are_asked_for_again(gateway, upstream):
    upstream.script(native("read", '["DSML"]'), Reply("Seven."))
    assert "arguments-invalid" in changes_of(gateway.chat(tools=TOOLS))


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param('{"arguments": {"path": "a"}, "limit": 1}', id="beside another argument"),
        pytest.param('{"arguments":' * 30 + '{"path": "a"}' + "}" * 30, id="too deep"),
    ],
)
def test_a_wrapper_stays(arguments, gateway, upstream):
    upstream.script(native("read", arguments))
    [call] = gateway.chat(tools=TOOLS).json()["choices"][0]["message"]["tool_calls"]
    assert call["function"]["arguments"] == arguments


@pytest.mark.parametrize(
    "messages",
    [[{"role": "system", "content": "Hm."}], [user(), {"role": "system", "content": "."}]],
)
def test_a_second_empty_answer_fails_where_no_result_came_last(messages, gateway, upstream):
    upstream.script("", "")
    assert gateway.chat(messages).json()["error"]["code"] == "unusable_answer"
