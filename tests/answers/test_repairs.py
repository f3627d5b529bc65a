"""Answer repairs, through a real server, in every format, whole and streamed."""

import json
import logging
import subprocess
import sys

import pytest

from deepseek_asgi import Caller, DeepSeekClient
from deepseek_asgi.repairs.answers.table import ANSWER_RULES
from deepseek_asgi.testing import Recorder, Replay, Reply, ToolCall
from tests.answers.cases import (
    AFTER_A_RESULT,
    BROKEN,
    JSON_MODE,
    LEAK,
    READ,
    TOOLS,
    UNUSABLE,
    USABLE,
    Case,
    chat_request,
    markup,
    native,
)
from tests.support.effort import sampled
from tests.support.responses import checked, summary
from tests.support.samples import OBJECT, assistant, result, schema_format, user
from tests.support.servers import changes_of, eventually
from tests.support.shared import shared

PLAIN = Case(Reply())
RULE_NAMES = [rule.name for rule in ANSWER_RULES]


def test_usable_answers_are_repaired_or_left_alone_in_one_attempt(route, upstream):
    for name, case in USABLE.items():
        upstream.script(case.said)
        route.gateway.records.clear()
        got = route.ask(case)
        assert (got.text, got.calls, got.reasoning) == (case.text, case.calls, case.reasoning), name
        assert (route.changes(), route.record().attempts) == (case.changes, 1), name


def test_an_unusable_answer_is_asked_for_again_and_nothing_of_it_is_sent(route, upstream):
    for name, case in UNUSABLE.items():
        upstream.script(case.said, Reply('"Seven."'))
        route.gateway.records.clear()
        got = route.ask(case)
        assert (got.text, got.calls) == ('"Seven."', ()), name
        assert (route.changes(), route.record().attempts) == (case.changes, 2), name
        # The very same prompt, so all of it is a cache hit.
        assert upstream.requests[-1].body == upstream.requests[-2].body


@pytest.mark.parametrize(
    ("name", "attempts", "words"),
    [
        ("a required argument is missing", 3, "wrote tool-call markup as text"),
        ("an earlier leak is imitated", 3, "copied tool-call markup from an earlier answer"),
        ("arguments that aren't JSON", 3, "arguments that are not a JSON object"),
        ("blank JSON", 3, "blank answer where JSON was asked for"),
        ("only reasoning", 2, "nothing, or only reasoning"),
    ],
)
def test_the_error_says_what_the_model_did(route, upstream, name, attempts, words):
    case = UNUSABLE[name]
    upstream.answer = lambda request: case.said
    error, before = route.error(case)
    assert error["code"] == "unusable_answer"
    assert words in error["message"]
    assert f"asked {attempts} times" in error["message"]
    assert "DSML" not in before
    assert "call_1" not in before
    record = route.record()
    assert (record.outcome, record.status, record.attempts) == ("failed", 502, attempts)


def test_sdks_are_told_not_to_pay_for_it_again(gateway, upstream):
    upstream.answer = lambda request: Reply()
    assert gateway.chat().headers["x-should-retry"] == "false"


def test_faults_of_all_kinds_share_two_repeats(gateway, upstream):
    upstream.script(Reply(BROKEN), Reply("No JSON."), native("read", "{"), Reply("{}"))
    reply = gateway.chat(tools=TOOLS, response_format=schema_format(OBJECT))
    assert (reply.json()["error"]["code"], len(upstream.requests)) == ("unusable_answer", 3)


def test_after_a_result_a_second_empty_ending_passes(route, upstream):
    upstream.answer = lambda request: Reply(reasoning="All done. ")
    got = route.ask(Case(Reply(), request={"messages": AFTER_A_RESULT}))
    assert (got.text, got.calls) == ("", ())
    assert (route.changes(), route.record().attempts) == ("empty-answer empty-ending", 2)


@pytest.mark.parametrize(
    "fields", [{"stop": ["\n"]}, {"messages": [user(), assistant("Seven.", prefix=True)]}]
)
def test_an_empty_answer_that_the_request_explains_passes(gateway, upstream, fields):
    upstream.script(Reply())
    assert gateway.chat(**fields).json()["choices"][0]["message"]["content"] == ""
    assert len(upstream.requests) == 1


@pytest.mark.parametrize(
    ("again", "streamed"),
    [
        ("I look.", "I look.\n\n"),
        ("I look.\n\n", "I look.\n\n"),
        ("I look. Wait.", "I look.\n\nWait."),
        ("I looked.", "I look.\n\nI looked."),
        ("", "I look.\n\n"),
    ],
)
def test_a_stream_does_not_repeat_what_it_has_said(route, upstream, again, streamed):
    upstream.script(Reply(f"I look.\n\n{BROKEN}"), native(*READ, text=again))
    got = route.ask(PLAIN)
    assert (got.text, got.calls) == (streamed if route.stream else again, (READ,))


@pytest.mark.parametrize("after", ["\nDone.", " Done."])
def test_a_call_that_the_answer_goes_on_after_is_made_only_if_it_comes_again(
    route, upstream, after
):
    doubtful = Reply(f"I look.\n{LEAK}{after}")
    upstream.script(doubtful, Reply("I look. That was an example."))
    assert route.ask(PLAIN).calls == ()
    assert route.changes() == "markup-unusable"
    route.gateway.records.clear()
    upstream.script(doubtful, doubtful)
    got = route.ask(PLAIN)
    assert (got.text, got.calls) == (f"I look.\n{after}", (READ,))
    assert route.changes() == "markup-unusable markup-call"


def test_a_call_that_a_later_block_repeats_is_made_once(route, upstream):
    upstream.answer = lambda request: Reply(f"{LEAK}\nAgain.\n{LEAK}")
    assert route.ask(PLAIN).calls == (READ,)


def test_a_bad_call_that_the_client_would_never_see_is_no_fault(route, upstream):
    upstream.script(Reply(tool_calls=[ToolCall(*READ), ToolCall("read", "{")]))
    assert route.ask(PLAIN, parallel_tool_calls=False).calls == (READ,)
    assert len(upstream.requests) == 1


def test_a_stream_never_passes_off_the_texts_of_two_attempts_as_json(route, upstream):
    case = Case(Reply(), request=JSON_MODE)
    upstream.script(Reply(f"I look.\n{BROKEN}"), native(*READ, text="Once more."))
    assert route.ask(case).calls == (READ,)
    upstream.script(Reply(f"I look.\n{BROKEN}"), Reply("{}"))
    if route.stream:
        assert "streamed already" in route.error(case)[0]["message"]
    else:
        assert route.ask(case).text == "{}"


def test_a_repeat_that_meets_a_busy_upstream_is_retried(route, upstream):
    route.gateway = route.start(max_retries=1)
    upstream.script(Reply(f"I look.\n{BROKEN}"), Reply("Busy.", status=503), Reply("Seven."))
    got = route.ask(PLAIN)
    assert got.text == ("I look.\nSeven." if route.stream else "Seven.")
    assert route.record().attempts == 3
    resume_field = "conversation_id" if route.is_chat else "previous_response_id"
    route.ask(PLAIN, **{resume_field: got.stored_id})
    assert ("I look." in json.dumps(upstream.requests[-1].body)) == route.stream


def test_every_attempt_is_counted_and_charged(route, upstream):
    route.gateway = route.start(auth=lambda request: Caller("ann", token_budget=10**6))
    upstream.script(Reply("Seven."))
    route.ask(PLAIN)
    once = route.record()
    route.gateway.records.clear()
    upstream.script(Reply(BROKEN), Reply(), Reply("Seven."))
    route.ask(PLAIN)
    thrice = route.record()
    assert (thrice.attempts, thrice.prompt_tokens) == (3, 3 * once.prompt_tokens)
    spent = sum(each.prompt_tokens + each.completion_tokens for each in (once, thrice))
    upstream.script(Reply("No.", status=400))
    assert route.send(PLAIN).headers["x-ratelimit-remaining-tokens"] == str(10**6 - spent)


def test_the_repaired_answer_is_what_is_stored(route, upstream):
    upstream.script(Reply(BROKEN, reasoning=""), Reply(f"I look.\n\n{LEAK}", reasoning="Read it."))
    stored_id = route.ask(PLAIN).stored_id
    resume_field = "conversation_id" if route.is_chat else "previous_response_id"
    route.ask(PLAIN, **{resume_field: stored_id})
    history = json.dumps(upstream.requests[-1].body, ensure_ascii=False)
    assert "DSML" not in history
    assert history.count("I look.") == history.count("Read it.") == history.count("a.txt") == 1


def test_the_reasoning_of_a_recovered_call_is_remembered(gateway, upstream, stream):
    upstream.script(Reply(LEAK, reasoning="Read it."))
    message, _ = gateway.turn(stream, tools=TOOLS)
    [call] = message.tool_calls
    function = {"name": call.function.name, "arguments": call.function.arguments}
    turn = assistant(None, tool_calls=[{"id": call.id, "type": "function", "function": function}])
    gateway.chat([user(), turn, result(call.id)], tools=TOOLS)
    assert upstream.requests[-1].body["messages"][1]["reasoning_content"] == "Read it."


def test_the_log_the_record_and_the_metrics_name_a_streams_repairs(serve, upstream, caplog):
    caplog.set_level(logging.INFO)
    gateway = serve(metrics=True)
    upstream.script(Reply(BROKEN), Reply(LEAK))
    gateway.chat(tools=TOOLS, stream=True)
    assert eventually(lambda: gateway.records)[0].changes == ("markup-unusable", "markup-call")
    assert "changes=markup-unusable,markup-call" in caplog.text
    assert 'changes_total{change="markup-call"} 1.0' in gateway.http.get("/metrics").text


def test_a_whole_reply_names_them_in_its_header(gateway, upstream):
    upstream.script(Reply(LEAK))
    assert changes_of(gateway.chat(tools=TOOLS)) == ["markup-call"]


def test_switched_off_every_answer_passes_as_it_is(serve, upstream, stream):
    gateway = serve(disabled_repairs=RULE_NAMES)
    for name, case in {**USABLE, **UNUSABLE}.items():
        if case.said.finish_reason:
            continue
        upstream.script(case.said)
        message, _ = gateway.turn(stream, tools=TOOLS)
        calls = [call.function.arguments for call in message.tool_calls or ()]
        assert calls == [call.arguments_text for call in case.said.tool_calls], name
        assert (message.content or "") == case.said.text, name
    assert {change for record in gateway.records for change in record.changes} == set()


@pytest.mark.parametrize("rule", RULE_NAMES)
def test_a_repair_that_is_switched_off_alone_never_acts(serve, upstream, rule):
    gateway = serve(disabled_repairs=[rule])
    cases = [*USABLE.values(), *UNUSABLE.values()]
    its_own = [case for case in cases if rule in case.changes.split()]
    others = [case for case in cases if case not in its_own]
    for case in [*its_own, *sampled(others, RULE_NAMES.index(rule), one_in=6)]:
        upstream.answer = lambda request, case=case: case.said
        gateway.chat(**chat_request(case))
    acted = {change for record in gateway.records for change in record.changes}
    assert acted
    assert rule not in acted


@pytest.mark.parametrize("route", ["responses", "via-chat"], indirect=True)
def test_a_recovered_call_has_the_form_that_the_client_declared(route, upstream):
    tools = [
        {"type": "custom", "name": "apply_patch"},
        {"type": "custom", "name": "shell"},
        {"type": "namespace", "name": "files", "description": "", "tools": [flat_read()]},
    ]
    route.send(PLAIN, tools=tools)
    declared = [tool.get("function", tool)["name"] for tool in upstream.requests[-1].body["tools"]]
    arguments = [{"input": "*** Begin"}, {"input": "ls"}, READ[1]]
    upstream.script(Reply(markup(*zip(declared, arguments, strict=True))))
    response = checked(route.send(PLAIN, tools=tools))
    assert summary(response)[1:] == [
        ("custom_tool_call", "*** Begin"),
        ("custom_tool_call", "ls"),
        ("function_call", '{"path":"a.txt","limit":3}'),
    ]
    assert (response["output"][-1]["namespace"], response["output"][-1]["name"]) == (
        "files",
        "read",
    )


def flat_read():
    return {"type": "function", "strict": None, **TOOLS[0]["function"]}


def test_another_server_gets_the_repairs_and_only_the_chosen_tool_is_called(route, upstream):
    route.gateway = route.start(profile="generic", base_url=upstream.url)
    upstream.judge = lambda request: None
    named = {"function": {"name": "read"}} if route.is_chat else {"name": "read"}
    upstream.script(Reply(markup(("now", {}))), Reply(LEAK))
    assert route.ask(PLAIN, tool_choice={"type": "function", **named}).calls == (READ,)


def test_each_of_several_choices_is_repaired_by_itself(gateway, upstream):
    upstream.script(Reply(LEAK), Reply(), Reply("Seven."))
    messages = [choice.message for choice in gateway.sdk_chat(n=2, tools=TOOLS).choices]
    assert sorted((each.content, bool(each.tool_calls)) for each in messages) == [
        ("", True),
        ("Seven.", False),
    ]


def test_a_recorded_leak_replays_with_the_same_call_id(serve, upstream, tmp_path, stream):
    upstream.script(Reply(BROKEN), Reply(LEAK))
    recorded, _ = serve(backend=Recorder(DeepSeekClient(), tmp_path)).turn(stream, tools=TOOLS)
    replayed, _ = serve(backend=Replay(tmp_path)).turn(stream, tools=TOOLS)
    assert replayed.tool_calls[0].id == recorded.tool_calls[0].id


def test_a_call_that_the_cap_cut_passes_as_it_is(gateway, upstream, stream):
    upstream.script(Reply(tool_calls=[ToolCall("read", '{"pa')], finish_reason="length"))
    assert '{\\"pa' in gateway.chat(tools=TOOLS, stream=stream).text
    assert len(upstream.requests) == 1


def test_the_shared_faulty_answers_all_come_out_right():
    command = [
        sys.executable,
        "-B",
        shared("tools/check_replies.py"),
        shared("cases/replies.jsonl"),
    ]
    check = subprocess.run(command, capture_output=True, text=True)
    assert check.returncode == 0, check.stdout + check.stderr
