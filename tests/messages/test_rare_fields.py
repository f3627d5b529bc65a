"""Fields of Messages requests, and orders of chat's deltas, that clients and models seldom use."""

import pytest

from tests.messages.asking import ask, assistant, blocks_of, system, tool, user
from tests.support.samples import call, chunk, exactly

SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def test_a_file_of_deepseeks_goes_by_its_id(send, serve, upstream):
    upstream.judge = lambda request: None
    image = {"type": "image", "source": {"type": "file", "file_id": "file-1"}}
    body, _ = send(user(image, "Whose?"), through=serve(allow_file_ids=True))
    assert body["messages"][0]["content"][0] == {"type": "file", "file_id": "file-1"}


def test_the_effort_of_a_system_message_is_reported_as_ignored(send):
    effort = {**system("Be brief."), "output_config": {"effort": "low"}}
    _, changes = send(user("Hello"), assistant("Hi."), effort, user("More"))
    assert "ignored-messages.output_config" in changes


def test_a_hosted_tool_that_the_history_adds_is_left_out(send):
    addition = {"type": "tool_addition", "tool": {"definition": SEARCH}}
    body, changes = send(user("Hello"), system(addition))
    assert ("tools" in body, changes) == (False, ["hosted-tools"])


def test_a_search_that_may_not_be_used_is_not_declared(send):
    body, _ = send(tools=[SEARCH], tool_choice={"type": "none"})
    assert not body.keys() & {"tools", "tool_choice", "web_search_options"}


def test_a_tool_for_code_execution_is_declared_as_a_plain_one(send):
    body, changes = send(tools=[tool(allowed_callers=["code_execution_20250825"])])
    assert [each["function"]["name"] for each in body["tools"]] == ["clock"]
    assert changes == ["ignored-allowed_callers"]


def test_a_streamed_refusal_is_text(gateway, upstream):
    upstream.script(exactly(chunk(refusal="I can't."), chunk("stop"), stream=True))
    assert blocks_of(ask(gateway, True)) == [{"type": "text", "text": "I can't."}]


@pytest.mark.parametrize("arguments", ["", "{}"])
def test_thinking_in_the_middle_of_a_call_follows_its_block(arguments, serve, upstream):
    piece = {"index": 0, **call("a", "clock", arguments)}
    chunks = [chunk(tool_calls=[piece]), chunk(reasoning_content="Hm."), chunk("tool_calls")]
    upstream.script(exactly(*chunks, stream=True))
    # With no tools declared, calls are not held back.
    used, thought = ask(serve(), True).content
    assert (used.name, used.input, thought.thinking) == ("clock", {}, "Hm.")


def test_a_search_with_no_limit_on_its_uses_loses_nothing(send, serve, upstream):
    upstream.judge = lambda request: None
    body, changes = send(tools=[SEARCH], through=serve(allow_server_tools=True))
    assert body["tools"] == [{"type": "deepseek_web_search"}]
    assert "ignored-max_uses" not in changes
