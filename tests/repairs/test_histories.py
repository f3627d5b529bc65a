import pytest

from deepseek_asgi.formats.base import RememberedReasoning
from deepseek_asgi.repairs.pairing import NO_RESULT
from tests.repairs.repairing import accepted
from tests.support.samples import (
    IMAGE,
    OBJECT,
    PIXEL,
    assistant,
    call_item,
    calling,
    flat_tool,
    output_item,
    result,
    thought_item,
    user,
)

LABEL = "[Result of an earlier tool call]"


def text(words, kind="text"):
    return {"type": kind, "text": words}


@pytest.mark.parametrize(
    ("sent", "repaired", "changes"),
    [
        (
            [user(), calling("a", "b", "c"), result("b"), user("Stop.")],
            [
                user(),
                calling("a", "b", "c"),
                result("b"),
                result("a", NO_RESULT),
                result("c", NO_RESULT),
                user("Stop."),
            ],
            "missing-result",
        ),
        ([user(), calling("a")], [user(), calling("a"), result("a", NO_RESULT)], "missing-result"),
        ([result("a", "7"), user()], [user(f"{LABEL}\n7"), user()], "stray-result"),
        ([result("a", [IMAGE])], [user([text(LABEL), IMAGE])], "stray-result"),
        (
            [user(), calling("a"), result("a"), result("a")],
            [user(), calling("a"), result("a")],
            "stray-result",
        ),
        (
            [user(), calling("a"), result("a", "7"), result("a", "8")],
            [user(), calling("a"), result("a", "7"), user(f"{LABEL}\n8")],
            "stray-result",
        ),
        (
            [user(), calling("a"), user("Hurry."), calling("b"), result("b"), result("a")],
            [user(), calling("a"), result("a"), user("Hurry."), calling("b"), result("b")],
            "late-result",
        ),
        (
            [user(), calling("a", "a"), result("a", "1"), result("a", "2")],
            [user(), calling("a", "a_2"), result("a", "1"), result("a_2", "2")],
            "repeated-call-id",
        ),
        ([user(), *[calling("a"), result("a")] * 2], None, ""),
        ([user(), calling("a", "b"), result("b"), result("a")], None, ""),
        ([user(), assistant(None), user(None)], [user(), assistant(""), user("")], "empty-message"),
        ([user(), assistant("a", tool_calls=[])], [user(), assistant("a")], "empty-message"),
        ([user(), assistant(None, refusal="No.")], [user(), assistant("No.")], "refusal-text"),
        (
            [user(), assistant([{"type": "refusal", "refusal": "No."}])],
            [user(), assistant([text("No.")])],
            "refusal-text",
        ),
        ([user("\ud83d 😀 \\ud83d \ude00")], [user("\ufffd 😀 \\ud83d \ufffd")], "lone-surrogate"),
        (
            [user([{"type": "file", "file": {"file_data": IMAGE["image_url"]["url"]}}])],
            [user([{"type": "file", "file_data": IMAGE["image_url"]["url"]}])],
            "part-shape",
        ),
        (
            [user(), calling("a", reasoning=None), result("a")],
            [user(), calling("a", reasoning=""), result("a")],
            "reasoning-missing",
        ),
        ([user(), calling("call_00_ET_a", reasoning=None), result("call_00_ET_a")], None, ""),
        ([user(), assistant(), user()], None, ""),
        ([assistant("a", prefix=True), user()], [assistant("a"), user()], "old-prefix"),
        ([assistant("a", refusal="No.")], [assistant([text("a"), text("No.")])], "refusal-text"),
    ],
)
def test_chat(sent, repaired, changes):
    draft = accepted(messages=sent)
    assert draft.body["messages"] == (repaired or sent)
    assert list(draft.changes) == changes.split()
    assert "thinking" not in draft.body


SUMMARY = {
    "type": "reasoning",
    "summary": [text("In short.", "summary_text")],
    "encrypted_content": "x",
}
A, B = call_item("a"), call_item("b")
DEVELOPER = {"role": "developer", "content": "A hook ran."}


@pytest.mark.parametrize(
    ("sent", "repaired", "changes"),
    [
        ([A, output_item("a")], [thought_item(" "), A, output_item("a")], "reasoning-missing"),
        (
            [thought_item(""), A, output_item("a")],
            [thought_item(" "), A, output_item("a")],
            "reasoning-missing",
        ),
        (
            [SUMMARY, A, output_item("a")],
            [SUMMARY | {"content": [text("In short.", "reasoning_text")]}, A, output_item("a")],
            "reasoning-summary",
        ),
        ([thought_item(), A], [thought_item(), A, output_item("a", NO_RESULT)], "missing-result"),
        ([output_item("a")], [user(f"{LABEL}\n7")], "stray-result"),
        (
            [thought_item(), A, DEVELOPER, output_item("a")],
            [thought_item(), A, output_item("a"), DEVELOPER],
            "late-result",
        ),
        (
            [thought_item(), A, assistant(), B, output_item("a"), output_item("b")],
            [thought_item(), assistant(), A, B, output_item("a"), output_item("b")],
            "interleaved-calls",
        ),
        (
            [thought_item(), A, output_item("a"), thought_item(), A, output_item("a", "8")],
            [
                thought_item(),
                A,
                output_item("a"),
                thought_item(),
                call_item("a_2"),
                output_item("a_2", "8"),
            ],
            "repeated-call-id",
        ),
    ],
)
def test_responses(sent, repaired, changes):
    draft = accepted(input=[user(), *sent], tools=[flat_tool()])
    assert draft.body["input"] == [user(), *repaired]
    assert list(draft.changes) == changes.split()


NESTED_IMAGE = {"type": "image_url", "image_url": {"url": PIXEL, "detail": "low"}}
FLAT_IMAGE = {"type": "input_image", "image_url": PIXEL, "detail": "low"}


@pytest.mark.parametrize("kind", ["image_url", "input_image"])
@pytest.mark.parametrize("image", [NESTED_IMAGE, FLAT_IMAGE])
def test_an_image_in_either_form_reaches_either_route_with_its_detail(kind, image):
    part = image | {"type": kind}
    chat = accepted(messages=[user([part])])
    assert chat.body["messages"] == [user([NESTED_IMAGE])]
    assert bool(chat.changes) == (part != NESTED_IMAGE)
    responses = accepted(input=[user([part]), thought_item(), A, output_item("a", [part])])
    first, *_, last = responses.body["input"]
    assert first["content"] == last["output"] == [FLAT_IMAGE]
    assert bool(responses.changes) == (part != FLAT_IMAGE)


def test_a_rewritten_image_has_only_its_url_and_detail():
    inner = {"url": PIXEL, "type": "input_file", "file_id": "a"}
    sent = [user([{"type": "input_image", "image_url": inner, "detail": "low"}])]
    assert accepted(input=sent).body["input"] == [user([FLAT_IMAGE])]
    assert accepted(messages=sent).body["messages"] == [user([NESTED_IMAGE])]


def test_calls_that_were_made_together_are_rejoined_and_others_are_not():
    together = {
        "a": RememberedReasoning("Both.", "a"),
        "b": RememberedReasoning("Both.", "a"),
        "c": RememberedReasoning("Then.", "c"),
    }
    sent = [user(), A, output_item("a"), B, output_item("b"), call_item("c"), output_item("c")]
    assert accepted(together, input=sent).body["input"] == [
        *(user(), thought_item("Both."), A, B, output_item("a"), output_item("b")),
        *(thought_item("Then."), call_item("c"), output_item("c")),
    ]


@pytest.mark.parametrize(
    ("model", "role"), [("deepseek-flash", "developer"), ("deepseek-v4-pro", "system")]
)
def test_developer_means_system_on_both_models(model, role):
    assert accepted(model=model, input=[DEVELOPER]).body["input"][0]["role"] == role


SEARCH = {
    "type": "tool_search",
    "execution": "client",
    "description": "Find.",
    "parameters": OBJECT,
}
SEARCHING = {"type": "tool_search_call", "execution": "client", "call_id": "s", "arguments": {}}


def found(*tools):
    return {
        "type": "tool_search_output",
        "execution": "client",
        "call_id": "s",
        "tools": list(tools),
    }


@pytest.mark.parametrize(
    ("sent", "changes", "declared"),
    [
        ([SEARCHING, found(flat_tool())], "reasoning-missing", []),
        ([thought_item(), SEARCHING], "missing-result", []),
        ([found(flat_tool())], "stray-result", []),
        (
            [thought_item(), SEARCHING, found({"type": "custom", "name": "sql"})],
            "loaded-tools custom-tools",
            ["sql"],
        ),
        (
            [{"type": "additional_tools", "role": "developer", "tools": [flat_tool()]}],
            "loaded-tools",
            ["stock"],
        ),
    ],
)
def test_tools_that_items_search_for_or_add(sent, changes, declared):
    draft = accepted(input=[user(), *sent], tools=[SEARCH])
    assert list(draft.changes) == changes.split()
    assert [tool["name"] for tool in draft.body["tools"][1:]] == declared


def test_an_unreadable_image_in_an_earlier_turn_or_result_is_noted():
    blob = {"type": "image_url", "image_url": {"url": "blob:a"}}
    assert accepted(messages=[user([blob]), assistant(), user()]).changes == ("unreadable-part",)
    history = [user(), calling("a"), result("a", [IMAGE]), user()]
    assert accepted(model="deepseek-v4-pro", messages=history).changes == ("unreadable-part",)
