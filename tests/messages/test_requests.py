"""What the model is given for a Messages request."""

import base64
import copy
import json

import pytest

from deepseek_asgi.formats.content import UNREADABLE
from deepseek_asgi.testing import Reply, ToolCall
from tests.documents.conftest import PDF, SECRET
from tests.messages.asking import (
    MODEL,
    PRO,
    THINKING,
    ask,
    assistant,
    post,
    result,
    system,
    text,
    tool,
    use,
    user,
)
from tests.support.judge import rendered_prompt
from tests.support.junk import JUNK, places_in
from tests.support.servers import changes_of

PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": PIXEL}}
IMAGE_PART = {"type": "image_url", "image_url": {"url": f"data:image/gif;base64,{PIXEL}"}}
NOTES = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "七"}}
FOUND = {"type": "search_result", "source": "kb://1", "title": "Tides", "content": [text("High.")]}
A_PDF = {
    "type": "document",
    "source": {
        "type": "base64",
        "media_type": "application/pdf",
        "data": base64.b64encode(PDF).decode(),
    },
}
STRANGE = {"type": "hologram", "text": 7, "content": {"source": []}}
DEFERRED = [tool("find"), tool("tide", defer_loading=True), tool("moon", defer_loading=True)]
LOADING = [
    user("Tide?"),
    assistant(use(name="find")),
    user(result(content=[{"type": "tool_reference", "tool_name": "tide"}])),
]


@pytest.fixture
def send(gateway, upstream):
    """Return the body that the upstream got, and the changes other than the model's name."""

    def send(*messages, through=gateway, **body):
        reply = post(through, *messages, **body)
        assert reply.status_code == 200, reply.text
        changes = [name for name in changes_of(reply) if name != "claude-model"]
        return upstream.requests[-1].body, changes

    return send


def refusal(reply):
    assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error")
    return reply.json()["error"]["message"]


def declared(body):
    return [each["function"]["name"] for each in body["tools"]]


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


def test_thinking_that_a_client_drops_is_put_back(gateway, send, upstream):
    upstream.script(Reply(reasoning="Look.", tool_calls=[ToolCall("clock", id="a")]))
    ask(gateway, False, tools=[tool()], thinking=THINKING)
    blank = {"type": "thinking", "thinking": "", "signature": "s"}
    history = [user("Hello"), assistant(blank, use()), user(result())]
    body, _ = send(*history, tools=[tool()], thinking=THINKING)
    assert body["messages"][1]["reasoning_content"] == "Look."


def test_results_follow_their_calls_and_a_failure_is_shown(send):
    body, changes = send(
        user("Time?"),
        assistant("I'll look.", use("a", zone="东")),
        assistant(use("b")),
        user("Hurry.", result("b", "No clock.", is_error=True), result("a", [IMAGE])),
        tools=[tool()],
    )
    _, turn, failed, pictured, question = body["messages"]
    arguments = [(call["id"], call["function"]["arguments"]) for call in turn["tool_calls"]]
    assert (turn["content"], arguments) == ("I'll look.", [("a", '{"zone":"东"}'), ("b", "{}")])
    assert failed["content"] == "The tool call failed.\n\nNo clock."
    assert (pictured["tool_call_id"], pictured["content"]) == ("a", [IMAGE_PART])
    assert (question, changes) == ({"role": "user", "content": "Hurry."}, [])


def test_documents_and_search_results_are_set_apart_from_the_question(send):
    titled = {**NOTES, "title": 'A "list"', "context": "Old", "citations": {"enabled": True}}
    pictured = {"type": "document", "source": {"type": "content", "content": [text("Fig."), IMAGE]}}
    body, changes = send(user(titled, FOUND, pictured, "Sum up."))
    assert body["messages"][0]["content"] == [
        text('<document title="A \\"list\\"" context="Old">\n七\n</document>'),
        text('<search_result source="kb://1" title="Tides">\nHigh.\n</search_result>'),
        *(text("<document>"), text("Fig."), IMAGE_PART, text("</document>")),
        text("Sum up."),
    ]
    assert changes == ["ignored-citations"]


@pytest.mark.parametrize(
    "history",
    [[user(A_PDF, "The word?")], [user("The word?"), assistant(use()), user(result("a", [A_PDF]))]],
    ids=["from the user", "from a tool"],
)
def test_with_allow_files_the_model_reads_a_pdf(serve, standin, history):
    gateway = serve(base_url=standin, allow_files=True)
    assert "document-uploaded" in changes_of(post(gateway, *history))
    assert SECRET in gateway.http.get(f"{standin}/_seen").json()[-1]["prompt"]


@pytest.mark.parametrize(
    ("block", "model", "said"),
    [
        (STRANGE, MODEL, "'hologram', as at 'messages[0].content[1]'"),
        ({"type": "image", "source": {"type": "dream"}}, MODEL, "a source of type 'dream'"),
        ({**FOUND, "content": [FOUND]}, MODEL, "'messages[0].content[1].content[0]'"),
        (
            {"type": "document", "source": {"type": "file", "file_id": "file_01"}},
            MODEL,
            "Anthropic",
        ),
        (A_PDF, MODEL, "allow_files"),
        ({"type": "document", "source": {"type": "url", "url": "https://a.test"}}, MODEL, "by URL"),
        (IMAGE, PRO, "can't see images"),
    ],
)
def test_what_the_model_cannot_read_is_refused_only_while_it_is_new(
    gateway, send, block, model, said
):
    for last in (system("Late."), assistant("{")):
        assert said in refusal(post(gateway, user("See", block), last, model=model))
    for history in (
        [user("See", block), assistant("No."), user("Then go on.")],
        [user("See"), assistant(use()), user(result("a", [block]))],
    ):
        body, changes = send(*history, model=model)
        assert UNREADABLE in json.dumps(body["messages"])
        assert changes in (["blocks-left-out"], ["unreadable-part"])


@pytest.mark.parametrize("prefix", [[], [assistant("{")]])
@pytest.mark.parametrize(
    ("block", "model", "words"),
    [
        (A_PDF, MODEL, "Could not process PDF. "),
        (IMAGE, PRO, "Could not process image. "),
        (
            {**IMAGE, "source": {**IMAGE["source"], "data": "AAAA"}},
            MODEL,
            "Could not process image. ",
        ),
    ],
)
def test_a_refused_attachment_has_the_words_on_which_claude_code_drops_it(
    serve, standin, block, model, words, prefix
):
    reply = post(serve(base_url=standin), user(block), *prefix, model=model)
    assert refusal(reply).startswith(words)


def test_a_compaction_block_stands_for_what_came_before(send):
    summary = {"type": "compaction", "content": "So far."}
    body, _ = send(user("A"), assistant(summary, "Yes."), user("B"), system="Early")
    assert [each["content"] for each in body["messages"]] == ["Early", "So far.\n\nYes.", "B"]


def test_the_assistants_blocks_that_chat_lacks_are_left_out(send):
    blocks = [{"type": "redacted_thinking", "data": "x"}, STRANGE, "Yes."]
    body, changes = send(user("A"), assistant(*blocks), user("B"))
    assert (body["messages"][1]["content"], changes) == ("Yes.", ["blocks-left-out"])


@pytest.mark.parametrize("model", [MODEL, PRO])
def test_a_late_system_message_stays_in_its_place(send, model):
    history = [user("One"), system("Late"), assistant("Two"), user("Three"), system("Later")]
    body, _ = send(*history, model=model, system="Early")
    prompt = rendered_prompt("/chat/completions", body)
    places = [prompt.index(word) for word in ("Early", "One", "Late", "Two", "Three", "Later")]
    assert places == sorted(places)


def test_a_system_message_can_last_for_one_turn(send):
    passing = {**system("Passing"), "clear_at": "next_user_message"}
    body, _ = send(user("One"), passing, assistant("Two"), user("Three"), passing)
    assert [each["content"] for each in body["messages"]] == ["One", "Two", "Three", "Passing"]


def test_a_closing_assistant_message_is_continued(send, upstream):
    body, _ = send(user("Count."), assistant("1, 2,"))
    assert body["messages"][-1] == {"role": "assistant", "content": "1, 2,", "prefix": True}
    assert upstream.requests[-1].path.startswith("/beta")
    body, _ = send(user("Count."), assistant(""))
    assert body["messages"] == [{"role": "user", "content": "Count."}]


def test_another_server_is_asked_to_continue_it_in_its_own_words(serve, send, upstream):
    upstream.judge = lambda request: None
    body, _ = send(user("Count."), assistant("1,"), through=serve(profile="generic"))
    assert (body["continue_final_message"], body["add_generation_prompt"]) == (True, False)


def test_a_prefix_beside_tools_is_refused(gateway):
    assert "prefix" in refusal(post(gateway, user("Count."), assistant("1,"), tools=[tool()]))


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
