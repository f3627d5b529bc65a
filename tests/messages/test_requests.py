"""A Messages request's own fields: the model, thinking, the output format, and wrong ones."""

import copy

import pytest

from tests.messages.asking import (
    DEFERRED,
    FOUND,
    IMAGE,
    LOADING,
    MODEL,
    NOTES,
    PRO,
    THINKING,
    ask,
    assistant,
    post,
    refusal,
    result,
    system,
    text,
    tool,
    use,
    user,
)
from tests.support.junk import JUNK, places_in


def test_a_plain_request(send):
    body, changes = send(
        system=[text("x-anthropic-billing-header: cc_version=1.a7;"), text("Be"), text("brief.")],
        temperature=0.5,
        stop_sequences=["###"],
        metadata={"user_id": "ann"},
        cache_control={"type": "ephemeral"},
        top_k=None,
    )
    assert body == {
        "model": "deepseek-flash",
        "messages": [
            {"role": "system", "content": "Be\n\nbrief."},
            {"role": "user", "content": "Hello"},
        ],
        "thinking": {"type": "disabled"},
        "max_tokens": 100,
        "temperature": 0.5,
        "stop": ["###"],
        "user_id": "ann",
        "store": False,
    }
    assert changes == ["stop-as-end-turn", "user-id"]


@pytest.mark.parametrize(
    ("asked", "aliases", "model"),
    [
        (MODEL, {}, "deepseek-flash"),
        (MODEL, {"claude-opus*": PRO}, PRO),
        ("claude-haiku-5", {"claude-opus*": PRO}, "deepseek-flash"),
        (PRO, {}, PRO),
    ],
)
def test_claude_is_flash_unless_an_alias_says_otherwise(
    serve, upstream, stream, asked, aliases, model
):
    assert ask(serve(aliases=aliases), stream, model=asked).model == asked
    assert upstream.requests[0].body["model"] == model


def test_on_chat_claude_is_still_no_model(gateway):
    assert gateway.chat(model=MODEL).status_code == 404


@pytest.mark.parametrize(
    ("thinking", "sent", "changes"),
    [
        (None, ("disabled", None), ["ignored-output_config.effort"]),
        ({"type": "disabled"}, ("disabled", None), ["ignored-output_config.effort"]),
        (THINKING, ("enabled", "max"), []),
        (
            {"type": "enabled", "budget_tokens": 2048, "display": "omitted"},
            ("enabled", "max"),
            ["ignored-thinking.budget_tokens", "ignored-thinking.display"],
        ),
    ],
)
def test_only_the_thinking_field_turns_thinking_on(send, thinking, sent, changes):
    body, reported = send(thinking=thinking, output_config={"effort": "max"})
    assert ((body["thinking"]["type"], body.get("reasoning_effort")), reported) == (sent, changes)


@pytest.mark.parametrize("is_old", [False, True])
def test_an_answer_is_held_to_the_output_format(gateway, upstream, is_old):
    schema = {"type": "object", "properties": {"hour": {"type": "integer"}}, "required": ["hour"]}
    wanted = {"type": "json_schema", "schema": schema}
    fields = {"output_format": wanted} if is_old else {"output_config": {"format": wanted}}
    upstream.script('{"hour": "noon"}', '{"hour": 12}')
    assert ask(gateway, False, **fields).content[0].text == '{"hour": 12}'


@pytest.mark.parametrize(
    ("fields", "change"),
    [
        ({"top_k": 5}, "ignored-top_k"),
        ({"context_management": {"edits": []}}, "ignored-context_management"),
        ({"mcp_servers": [{"name": "a"}]}, "ignored-mcp_servers"),
        ({"output_config": {"colour": "red"}}, "fields-left-out"),
        ({"messages": [{**user("Hello"), "tool_calls": []}]}, "fields-left-out"),
        ({"max_tokens": 0}, "cache-warming"),
        ({"n": 2, "conversation_id": "a", "new\r\nline": 1}, "fields-left-out"),
    ],
)
def test_what_has_no_effect_is_reported_and_not_sent(send, fields, change):
    body, changes = send(**fields)
    assert changes == [change]
    assert set(body) == {"model", "messages", "thinking", "max_tokens", "store"}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"thread": {"type": "continue"}}, "thread: Extra inputs are not permitted"),
        ({"compaction": {"type": "summarize"}}, "compaction: Extra inputs are not permitted"),
        ({"messages": [assistant("")]}, "nothing for the model to answer"),
        ({"messages": [user({"type": "text"})]}, "'messages[0].content[0].text'"),
        ({"messages": [{"role": "tool", "content": ""}]}, "'messages[0].role'"),
        (
            {"messages": [user(result("a", [{"type": "image", "source": {"type": "url"}}]))]},
            "'messages[0].content[0].content[0].source.url'",
        ),
    ],
)
def test_a_refusal_names_its_cause(gateway, upstream, fields, said):
    assert said in refusal(post(gateway, **fields))
    assert not upstream.requests


def test_no_wrong_value_is_taken_for_our_own_fault(gateway):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("b")}}
    request = {
        "system": [text("Be brief.")],
        "messages": [
            user(IMAGE, {**NOTES, "title": "T", "citations": {"enabled": True}}, FOUND),
            system(added),
            assistant(thought, use(name="find")),
            LOADING[2],
        ],
        "tools": [*DEFERRED[:2], {"type": "web_search_20250305", "name": "web_search"}],
        "tool_choice": {"type": "tool", "name": "find"},
        "thinking": THINKING,
        "output_config": {"effort": "low"},
        "metadata": {"user_id": "ann"},
        "stop_sequences": ["###"],
        "thread": {"type": "create"},
    }
    request = copy.deepcopy(request)
    assert post(gateway, **request).status_code == 200
    for holder, key in list(places_in(request)):
        right = holder[key]
        for holder[key] in JUNK:
            assert post(gateway, **request).status_code in (200, 400), (key, holder[key])
        holder[key] = right
