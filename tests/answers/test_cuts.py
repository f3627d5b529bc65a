"""The repaired answer is the same whole and streamed, wherever the stream is cut."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.pipeline.attempt import Intake
from deepseek_asgi.repairs.answers import repair_filter
from deepseek_asgi.repairs.answers.filter import MAX_HELD_CHARACTERS
from deepseek_asgi.repairs.answers.opening import MAX_HELD_LENGTH
from deepseek_asgi.repairs.answers.scanner import MAX_BLOCK_LENGTH
from deepseek_asgi.repairs.answers.tags import MAX_TAG_LENGTH, MAX_TAGS
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.testing import Reply, ToolCall, writing
from tests.answers import cases
from tests.answers.cases import CLOSERS, LEAK, UNUSABLE, USABLE, Case
from tests.support.effort import more_examples
from tests.support.samples import chunk

ROUTES = {
    CHAT: (cases.chat_request, writing.ChatWriter),
    RESPONSES: (cases.responses_request, writing.ResponsesWriter),
}


def intake_for(format, case, is_stream):
    request = {"model": "deepseek-flash", "stream": is_stream, **ROUTES[format][0](case)}
    repairs = repair_filter(Draft(format, request), (), "")
    reply = format.reply_builder(request)
    return Intake(format, is_stream, [repairs], repairs, reply.reader(0)), reply


def outcome(format, case, cut=None, batch_size=1):
    """What comes of an answer. `cut` splits each of its texts into the pieces of a stream."""
    intake, reply = intake_for(format, case, is_stream=bool(cut))
    writer = ROUTES[format][1](reply.request, case.said)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "_words", cut or list)
        upstream = json.loads(json.dumps(list(writer.events()) if cut else [writer.whole()]))
    sent = []
    for start in range(0, len(upstream), batch_size):
        sent += intake.take(upstream[start : start + batch_size])
    sent += intake.finish()
    changes = sorted(intake.repairs.changes)
    if intake.repairs.repair.fault:
        assert not intake.repairs.has_passed_a_bad_answer()
        return changes
    [items] = reply.outputs()
    text = "".join(text_of(each.get("content"), "") for each in items if "role" in each)
    if cut:
        assert streamed_text(sent + reply.closing_events()) == text
    calls = [(call["name"], call["arguments"]) for call in format.flat_calls(items)]
    reasoning = "".join(turn.reasoning or "" for turn in format.turns(items))
    # Blanks that are all that markup leaves of a message are kept in chat, which has no items.
    return changes, text if text.strip() else "", calls, reasoning


def streamed_text(events):
    deltas = [each["delta"] for each in events if each.get("type") == "response.output_text.delta"]
    choices = [choice for each in events for choice in each.get("choices", ())]
    return "".join(deltas + [choice["delta"].get("content") or "" for choice in choices])


def cut_at(positions):
    def cut(text):
        bounds = [0, *sorted(each for each in set(positions) if 0 < each < len(text)), len(text)]
        return [text[start:end] for start, end in pairwise(bounds) if text]

    return cut


@pytest.mark.parametrize("format", ROUTES, ids=lambda format: format.name)
@pytest.mark.parametrize("case", [*USABLE.values(), *UNUSABLE.values()], ids=[*USABLE, *UNUSABLE])
def test_each_case_a_character_at_a_time(case, format):
    whole = outcome(CHAT, case)
    assert outcome(format, case) == whole
    for batch_size in (1, 7):
        assert outcome(format, case, list, batch_size) == whole


FRAGMENTS = [
    *LEAK.split("\n"),
    *CLOSERS.split("\n"),
    *(LEAK, cases.BROKEN, cases.markup(cases.RUN, marker=""), "<｜end▁of▁sentence｜>"),
    *("\n", "\n\n", " ", "    ", "`", "```", "~~~", "<", "</", "<｜", "<｜DSML", "<invoke", ">"),
    *("Look.", "so", ":", "For example", '"', "</parameter>", "</invoke>", "世界", "x" * 350),
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join)
ARGUMENTS = st.sampled_from(['{"path": "a"}', '{"input": {"path": "a"}}', "{", "", "{}" + CLOSERS])


@more_examples(6)
@given(
    text=TEXTS,
    reasoning=TEXTS,
    arguments=st.lists(ARGUMENTS, max_size=2),
    finish_reason=st.sampled_from([None, None, "length"]),
    positions=st.lists(st.integers(0, 500), max_size=60),
    batch_size=st.integers(1, 9),
)
def test_any_answer_cut_anywhere(text, reasoning, arguments, finish_reason, positions, batch_size):
    calls = [ToolCall("read", each) for each in arguments]
    case = Case(Reply(text, reasoning=reasoning, tool_calls=calls, finish_reason=finish_reason))
    whole = outcome(CHAT, case)
    assert outcome(RESPONSES, case) == whole
    for format in ROUTES:
        assert outcome(format, case, cut_at(positions), batch_size) == whole
    if isinstance(whole, tuple) and not whole[0]:
        assert whole[1:] == (
            text if text.strip() else "",
            [("read", x) for x in arguments],
            reasoning,
        )


def passed_for(*pieces):
    intake, _ = intake_for(CHAT, Case(Reply()), is_stream=True)
    return [streamed_text(intake.take([chunk(content=piece)])) for piece in pieces]


def test_only_leading_blanks_and_a_possible_start_of_markup_are_held():
    assert passed_for("\n", "If", " a <", " b", "\n\n", "<div", "> and <inv", "oice") == [
        *("", "\nIf", " a ", "< b", "\n\n", "<div", "> and ", "<invoice"),
    ]


def test_other_xml_is_let_go_at_its_name():
    assert passed_for("<invoke", ' name="build">', "\n<a>") == [
        "",
        '<invoke name="build">',
        "\n<a>",
    ]


def test_what_is_held_of_text_is_bounded():
    assert passed_for(" " * MAX_HELD_LENGTH, " ") == ["", " " * (MAX_HELD_LENGTH + 1)]
    endless_tag = "See <｜DSML｜ " + "x " * MAX_TAG_LENGTH
    assert passed_for(endless_tag) == [endless_tag]
    unmarked = '<invoke name="read"><parameter name="path">'
    long_value = "x" * MAX_BLOCK_LENGTH
    closed = Case(Reply(f"{unmarked}{long_value}</parameter></invoke>"))
    assert outcome(CHAT, closed) == ["markup-unusable"]


def test_the_work_on_a_loop_of_tags_is_bounded():
    closer = "</｜DSML｜invoke>"
    looping = Case(Reply("Seven.\n" + closer * (MAX_TAGS + 2)))
    for cut in (None, cut_at(range(0, 200_000, 1001))):
        assert outcome(CHAT, looping, cut)[1] == "Seven.\n" + closer * 2


def test_what_is_held_of_a_call_is_bounded():
    intake, _ = intake_for(CHAT, Case(Reply()), is_stream=True)
    opening = {"index": 0, "id": "a", "function": {"name": "read", "arguments": '{"path": "'}}
    assert intake.take([chunk(tool_calls=[opening])]) == []
    piece = {"index": 0, "function": {"arguments": "x" * MAX_HELD_CHARACTERS}}
    [released] = intake.take([chunk(tool_calls=[piece])])
    [call] = released["choices"][0]["delta"]["tool_calls"]
    assert call["function"]["arguments"] == '{"path": "' + "x" * MAX_HELD_CHARACTERS
    assert not intake.holds_calls()
