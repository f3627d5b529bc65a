"""A stream holds tool calls back, but not for long."""

import json

import pytest

from deepseek_asgi.pipeline import holding
from deepseek_asgi.testing import Reply, ToolCall
from tests.answers.cases import LEAK, READ, RUN, TOOLS, Case, chat_request, responses_request
from tests.support.servers import eventually, read_until

PLAIN = Case(Reply())
SLOW = '{"path": "' + "a " * 30


@pytest.fixture
def stream():
    return True


@pytest.fixture
def short_hold(monkeypatch):
    monkeypatch.setattr(holding, "HOLD_SECONDS", 0.05)


def stalled(arguments):
    """An answer that stops for good within a call."""
    return Reply(reasoning="", tool_calls=[ToolCall("read", arguments)], fault="stall", after=6)


def test_a_call_is_let_go_while_the_upstream_is_silent(route, upstream):
    upstream.script(stalled(SLOW))
    path, request = ("responses", responses_request(PLAIN))
    if route.is_chat:
        path, request = ("chat/completions", chat_request(PLAIN))
    body = {"model": "deepseek-flash", "stream": True, **request}
    with route.gateway.http.stream("POST", f"/v1/{path}", json=body) as reply:
        assert any('{\\"path\\": \\"a' in line for line in reply.iter_lines())
        assert not upstream.requests[0].finished
    eventually(lambda: upstream.requests[0].disconnected)


def test_slow_calls_come_whole_and_in_order(route, upstream, short_hold):
    calls = [ToolCall("read", SLOW + '"}'), ToolCall("now", "{}"), ToolCall("read", SLOW + 'b"}')]
    upstream.script(Reply(f"Look.\n\n{LEAK}", tool_calls=calls, pace=0.01))
    got = route.ask(PLAIN)
    assert got.calls == (*((call.name, json.loads(call.arguments)) for call in calls), READ)


def test_a_bad_call_that_was_let_go_ends_in_an_error_and_is_never_done(route, upstream, short_hold):
    upstream.script(Reply(tool_calls=[ToolCall("read", SLOW)], pace=0.01))
    error, before = route.error(PLAIN)
    assert (error["code"], len(upstream.requests)) == ("unusable_answer", 1)
    assert "a call has been streamed" in error["message"]
    assert "path" in before
    assert "function_call_arguments.done" not in before
    assert '"finish_reason":"' not in before


@pytest.mark.usefixtures("steady_clock")
def test_a_call_that_is_known_to_be_bad_is_never_let_go(route, upstream, monkeypatch):
    monkeypatch.setattr(holding, "HOLD_SECONDS", 0.5)
    calls = [ToolCall("read", "{path}"), ToolCall("read", SLOW * 3 + '"}')]
    upstream.script(Reply(tool_calls=calls, pace=0.01), Reply(tool_calls=[ToolCall(*RUN)]))
    assert route.ask(PLAIN).calls == (RUN,)


@pytest.mark.usefixtures("steady_clock")
def test_a_failure_while_a_call_is_held_is_the_streams_ending(route, upstream):
    upstream.script(Reply(tool_calls=[ToolCall("read", SLOW)], pace=0.005, fault="reset", after=20))
    error, before = route.error(PLAIN)
    assert error["code"] == "upstream_cut_short"
    assert "path" not in before.rpartition('"tools"')[2].partition("\n")[2]


@pytest.mark.parametrize(
    "said",
    [
        Reply(reasoning="", tool_calls=[ToolCall("read", SLOW * 20)], fault="stall", after=500),
        Reply(LEAK.replace("a.txt", SLOW * 20), reasoning="", fault="stall", after=500),
    ],
    ids=["call", "markup"],
)
def test_a_client_that_leaves_ends_the_call_and_pays_for_what_was_held(
    gateway, upstream, monkeypatch, said
):
    monkeypatch.setattr(holding, "HOLD_SECONDS", 600)
    upstream.script(said)
    with gateway.open_socket(stream=True, tools=TOOLS) as connection:
        read_until(connection, b"assistant")
        [run] = gateway.pipeline.runs.values()
        eventually(lambda: run.attempts[0].output_size() > 800)
    eventually(lambda: upstream.requests[0].disconnected)
    [record] = eventually(lambda: gateway.records)
    assert (record.outcome, record.estimated) == ("cancelled", True)
    assert record.completion_tokens >= 200
