"""What the model is given for a request's messages and their blocks."""

import base64
import json

import pytest

from deepseek_asgi.formats.content import UNREADABLE
from deepseek_asgi.testing import Reply, ToolCall
from tests.documents.conftest import PDF, SECRET
from tests.messages.asking import (
    FOUND,
    IMAGE,
    MODEL,
    NOTES,
    PIXEL,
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
from tests.support.judge import rendered_prompt
from tests.support.servers import changes_of

IMAGE_PART = {"type": "image_url", "image_url": {"url": f"data:image/gif;base64,{PIXEL}"}}
A_PDF = {
    "type": "document",
    "source": {
        "type": "base64",
        "media_type": "application/pdf",
        "data": base64.b64encode(PDF).decode(),
    },
}
STRANGE = {"type": "hologram", "text": 7, "content": {"source": []}}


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
