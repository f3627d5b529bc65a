"""`truncation: "auto"`, against an upstream whose context holds 8,000 tokens."""

from itertools import pairwise

import pytest

from deepseek_asgi.testing import Reply
from tests.long_histories.conftest import TRIGGER, prompt
from tests.support.judge import judge, rendered_prompt
from tests.support.responses import checked
from tests.support.samples import assistant, call_item, flat_tool, output_item, user
from tests.support.servers import changes_of, eventually

LIMIT = 8000
SYSTEM = {"role": "system", "content": "Count parts."}
WITH_FIGURES = (
    "This model's maximum context length is {limit} tokens. However, you requested {total} tokens "
    "({prompt} in the messages, {cap} in the completion). Please reduce the length."
)
LLAMA_CPP = (
    "exceed_context_size_error: request ({prompt} tokens) exceeds the available context size "
    "({limit} tokens), try increasing it"
)
WITHOUT_FIGURES = "The input is longer than the model's context length."


def limit_context(upstream, message=WITH_FIGURES, characters_per_token=4):
    def refuse(request):
        tokens = int(len(rendered_prompt(request.path, request.body)) / characters_per_token)
        cap = request.body.get("max_output_tokens") or request.body.get("max_tokens") or 0
        if tokens + cap <= LIMIT:
            return None
        text = message.format(limit=LIMIT, total=tokens + cap, prompt=tokens, cap=cap)
        return Reply(text, status=400)

    upstream.judge = lambda request: judge(request) or refuse(request)


def chat_of(turns):
    """A history whose turns take about 250 tokens each, and its next question."""
    history = [SYSTEM]
    for number in range(turns):
        history += [user(f"Question {number}?"), call_item(f"c{number}")]
        history += [output_item(f"c{number}", "bolt " * 140), assistant(f"Answer {number}.")]
    return [*history, user(f"Question {turns}?")]


@pytest.mark.parametrize("via_chat", [False, True])
def test_the_oldest_whole_turns_go_and_the_reply_says_so(via_chat, stream, serve, upstream):
    limit_context(upstream)
    gateway = serve(responses_via_chat=via_chat, before=lambda turn: turn.instruct("Be kind."))
    reply = gateway.respond(chat_of(60), truncation="auto", stream=stream, tools=[flat_tool()])
    response = checked(reply)
    assert "truncated" in changes_of(reply)
    assert not any(name.startswith("ignored") for name in changes_of(reply))
    sent = prompt(upstream)
    assert all(text in sent for text in ("Be kind.", "Count parts.", "Question 60?"))
    kept = [number for number in range(60) if f"Question {number}?" in sent]
    assert kept == [number for number in range(60) if f"Answer {number}." in sent]
    assert kept == list(range(kept[0], 60))
    assert LIMIT * 0.6 < len(sent) / 4 <= LIMIT
    # The stored history is whole.
    first = gateway.openai.responses.input_items.list(response["id"], order="asc").data[1]
    assert first.content[0].text == "Question 0?"


@pytest.mark.parametrize(
    ("message", "characters_per_token"),
    [(WITH_FIGURES, 4), (WITH_FIGURES, 3), (LLAMA_CPP, 5.5), (WITHOUT_FIGURES, 4)],
    ids=["exact", "estimate-low", "estimate-high", "no-figures"],
)
def test_most_turns_keep_the_last_ones_prefix(message, characters_per_token, gateway, upstream):
    limit_context(upstream, message, characters_per_token)
    prompts = []
    for turns in range(50, 70):
        reply = gateway.respond(chat_of(turns), truncation="auto", tools=[flat_tool()])
        assert "truncated" in changes_of(reply)
        prompts.append(prompt(upstream).removesuffix("<think>"))
    misses = sum(not after.startswith(before) for before, after in pairwise(prompts))
    assert 1 <= misses <= 5


def test_a_summary_and_a_late_system_message_stay(gateway, upstream):
    upstream.script("Seven of them.")
    output = checked(gateway.respond([user(), TRIGGER]))["output"]
    limit_context(upstream)
    history = [*output, user(), {"role": "system", "content": "Use metres."}, *chat_of(60)[1:]]
    reply = gateway.respond(history, truncation="auto", model="deepseek-v4-pro")
    assert {"truncated", "late-system"} <= {*changes_of(reply)}
    assert all(text in prompt(upstream) for text in ("Seven of them.", "Use metres."))


def test_a_large_cap_is_lowered_before_any_turn_goes(gateway, upstream):
    limit_context(upstream)
    reply = gateway.respond(chat_of(10), truncation="auto", max_output_tokens=7000)
    assert ("cap-to-fit" in changes_of(reply), "truncated" in changes_of(reply)) == (True, False)


@pytest.mark.parametrize(
    "body",
    [
        {"input": chat_of(60)},
        {"input": chat_of(60), "truncation": "disabled"},
        {"input": [*chat_of(60), TRIGGER]},
        {"input": [SYSTEM, user("bolt " * 9000)], "truncation": "auto"},
    ],
)
def test_otherwise_nothing_is_shortened(body, gateway, upstream):
    limit_context(upstream)
    reply = gateway.respond(**body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "context_length_exceeded")
    assert len(upstream.requests) == 1


def test_a_misspelt_value_is_reported(gateway):
    assert changes_of(gateway.respond(truncation="auto")) == []
    assert changes_of(gateway.respond(truncation="Auto")) == ["ignored-truncation"]


def test_a_long_document_takes_no_other_turn_with_it(serve, upstream):
    overflow = WITH_FIGURES.format(limit=LIMIT, total=9000, prompt=9000, cap=0)
    upstream.judge = lambda request: (
        Reply(overflow, status=400) if "file-1" in str(request.body) else None
    )
    document = [user([{"type": "input_file", "file_id": "file-1"}]), assistant()]
    reply = serve(allow_file_ids=True).respond([*document, *chat_of(3)], truncation="auto")
    assert ("truncated" in changes_of(reply), "Question 0?" in prompt(upstream)) == (True, True)


def tool_loop():
    history = [SYSTEM, user("Count everything.")]
    for number in range(60):
        history += [call_item(f"c{number}"), output_item(f"c{number}", f"<{number}>" + "a" * 900)]
    return history


@pytest.mark.parametrize("keywords", [{}, {"before": lambda turn: turn.add_context("Found.")}])
def test_an_agents_oldest_rounds_go_and_its_task_stays(keywords, serve, upstream):
    limit_context(upstream)
    checked(serve(**keywords).respond(tool_loop(), truncation="auto", tools=[flat_tool()]))
    assert [text in prompt(upstream) for text in ("everything", "<0>", "<59>")] == [1, 0, 1]
    assert ("Found." in prompt(upstream)) == bool(keywords)


def test_a_summary_of_a_history_that_overflows_has_the_task_and_the_newest_rounds(
    form, gateway, upstream
):
    limit_context(upstream)
    reply = form.ask(gateway, tool_loop(), truncation="auto", tools=[flat_tool()])
    asked = prompt(upstream, -1 - form.answers_too)
    assert [text in asked for text in ("everything", "<0>", "<59>", "Stop here")] == [1, 0, 1, 1]
    assert "truncated" in changes_of(reply)
    assert "truncated" in eventually(lambda: gateway.records)[0].changes
