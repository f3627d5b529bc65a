"""While inspecting, each request is compared with the turn that it continues."""

import json
import logging
import re

import httpx2
import pytest

from deepseek_asgi import api_keys
from deepseek_asgi.pipeline.cache_diagnosis import RecentPrompts, recent
from deepseek_asgi.testing import Reply, ToolCall
from deepseek_asgi.usage.observer import Observer
from tests.cache_diagnosis.changes import FLASH, PRO, SYSTEM, chat_turn, next_turn, prose
from tests.support.samples import OBJECT, assistant, calling, result, schema_format, tool, user
from tests.support.servers import eventually

OPENING = [{"role": "system", "content": SYSTEM}, user("Where things are.")]


class Comparisons(Observer):
    def __init__(self, pipeline):
        self.pipeline, self.by_id = pipeline, {}

    def run_ended(self, usage):
        self.by_id[usage.request_id] = self.pipeline.runs[usage.request_id].cache_comparison


@pytest.fixture
def inspected(serve):
    """Serve a gateway whose `send` gives a request's id and its comparison."""

    def start(**keywords):
        gateway = serve(**keywords)
        comparisons = Comparisons(gateway.pipeline)
        gateway.pipeline.observers.append(comparisons)
        RecentPrompts.attach(gateway.pipeline)

        def send(messages=None, path="/chat/completions", **body):
            gateway.reply = gateway.post(path, **body, **{"messages": messages} if messages else {})
            request_id = gateway.reply.headers["x-request-id"]
            eventually(lambda: request_id in comparisons.by_id)
            return request_id, comparisons.by_id[request_id]

        gateway.send = send
        return gateway

    return start


def test_turns_of_interleaved_conversations_find_their_own(inspected, upstream, stream):
    gateway = inspected()
    histories = {name: [*OPENING, user(f"Count the {name}.")] for name in ("bolts", "nuts")}
    latest = dict.fromkeys(histories)
    for step in range(3):
        for name, history in histories.items():
            upstream.script(Reply(tool_calls=[ToolCall("stock", id=f"{name}{step}")]))
            request_id, comparison = gateway.send(history, tools=[tool()], stream=stream)
            assert comparison == (latest[name] and (latest[name], None, "", ""))
            latest[name] = request_id
            history += [calling(f"{name}{step}"), result(f"{name}{step}")]


def test_a_fork_goes_on_from_where_it_branches(inspected, upstream):
    gateway = inspected()
    history, ids = [], []
    for step in range(3):
        upstream.script(f"Answer {step}.")
        history.append(user(f"Question {step}."))
        ids.append(gateway.send(history)[0])
        history.append(assistant(f"Answer {step}."))
    assert gateway.send([*history[:2], user("Another.")])[1][:2] == (ids[0], None)
    assert gateway.send(history[:3])[1][:2] == (ids[1], None)


def test_a_turn_is_found_by_its_question_if_the_client_rewrites_the_answer(inspected):
    gateway = inspected()
    first, _ = gateway.send(OPENING)
    assert gateway.send([*OPENING, assistant("Mine."), user("More?")])[1][:2] == (first, None)


@pytest.mark.parametrize("resumes", [False, True])
def test_conversations_that_differ_only_in_their_system_prompt_stay_apart(inspected, resumes):
    gateway = inspected()
    histories = {name: [{"role": "system", "content": f"You are {name}."}] for name in "AB"}
    latest, stored = {}, {}
    for step in range(3):
        for name, history in histories.items():
            history.append(user("Go on."))
            if resumes and step:
                sent = gateway.send(history[-1:], conversation_id=stored[name])
            else:
                sent = gateway.send(history)
            assert not step or sent[1][:2] == (latest[name], None)
            latest[name], reply = sent[0], gateway.reply.json()
            stored[name] = reply["conversation_id"]
            history.append(assistant(reply["choices"][0]["message"]["content"]))


@pytest.mark.parametrize("field", ["previous_response_id", "conversation"])
def test_a_request_that_names_its_previous_turn_gets_that_one(inspected, field):
    gateway = inspected()
    firsts = []
    for _ in range(2):
        conversation = gateway.http.post("/v1/conversations", json={}).json()["id"]
        fields = {field: conversation} if field == "conversation" else {}
        request_id, _ = gateway.send(path="/responses", input="Hello", **fields)
        firsts.append((request_id, fields or {field: gateway.reply.json()["id"]}))
    for request_id, fields in firsts:
        assert gateway.send(path="/responses", input="More", **fields)[1][:2] == (request_id, None)


EXAMPLES = [user("Great!"), assistant("positive"), user("Awful."), assistant("negative")]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([*EXAMPLES, user("Fine.")], [*EXAMPLES, user("Lovely.")]),
        tuple([{"role": "system", "content": each * 99}, user("Sum it up.")] for each in "ab"),
        ([user("hi")], [user("Bolts?"), assistant("Seven."), user("hi")]),
        ([user("hi")], [user("Bolts?"), assistant("7."), user("hi"), assistant("Hi."), user()]),
    ],
    ids=["few-shot", "documents", "a common word last", "a common word within"],
)
def test_independent_requests_continue_nothing(inspected, upstream, first, second):
    gateway = inspected()
    upstream.answer = lambda request: Reply("positive")
    gateway.send(first)
    assert gateway.send(second)[1] is None


def test_a_sliding_window_and_an_edited_first_message_are_followed(inspected, upstream):
    gateway = inspected()
    upstream.answer = lambda request: Reply("Done.")
    done, (one, two, three) = assistant("Done."), map(user, "123")
    first, _ = gateway.send([one])
    assert gateway.send([user("Edited"), done, user("4")])[1].previous_id == first
    second, _ = gateway.send([one, done, two])
    _, comparison = gateway.send([two, done, three])
    assert (comparison.previous_id, comparison.miss.index) == (second, 0)


def test_no_more_is_lost_than_was_billed_as_a_miss(inspected, standin):
    gateway = inspected(base_url=standin)
    httpx2.post(f"{standin}/_script", json=[{"text": "Done."}] * 3)
    history = list(OPENING)
    for tools in (None, [tool(description=prose("stock"))], None):
        _, comparison = gateway.send(history, tools=tools)
        history += [assistant("Done."), user(prose("more", 10 * len(history)))]
    usage = gateway.reply.json()["usage"]
    assert comparison.miss.changed == "tools"
    assert 0 < comparison.miss.tokens <= usage["prompt_cache_miss_tokens"]


def test_a_request_that_the_upstream_refuses_has_lost_nothing(inspected, upstream):
    gateway = inspected()
    first, _ = gateway.send(OPENING)
    assert gateway.send(OPENING, model=PRO, temperature=9)[1][:2] == (first, None)


@pytest.mark.parametrize(
    "fields",
    [{"instructions": [{}]}, {"instructions": "Unread."}],
    ids=str,
)
def test_odd_fields_are_compared_like_any_other(inspected, upstream, caplog, fields):
    upstream.judge = lambda request: None
    gateway = inspected(profile="generic")
    first, _ = gateway.send(OPENING, tools=[tool(tools=1)], **fields)
    assert gateway.send(OPENING, tools=[tool(tools=1)])[1][:2] == (first, None)
    assert "could not be compared" not in caplog.text


def test_a_comparison_that_fails_costs_no_request_its_record(inspected, monkeypatch, caplog):
    monkeypatch.setattr(recent, "outline_of", None)
    gateway = inspected()
    assert gateway.send(OPENING)[1] is None
    eventually(lambda: gateway.records and not gateway.pipeline.runs)
    assert caplog.text.count("could not be compared") == 1


def test_no_one_continues_another_callers_turn_or_a_failed_one(inspected, upstream):
    gateway = inspected(auth=api_keys({"ann": "a" * 16, "bob": "b" * 16}))
    gateway.send(OPENING, key="a" * 16)
    upstream.script(Reply(status=500))
    assert gateway.send(OPENING, key="b" * 16)[1] is None
    assert gateway.send(OPENING, key="b" * 16, model=PRO)[1] is None


def test_a_changed_message_is_named_with_its_text_tokens_and_cost(inspected, upstream):
    gateway = inspected(
        prices={
            "as_of": "2026-01-01",
            "models": {FLASH: {"cache_hit": 1, "cache_miss": 11, "output": 0}},
        }
    )
    upstream.script("Seven.")
    first, _ = gateway.send(**chat_turn(FLASH))
    following = next_turn(chat_turn(FLASH), "Seven.")
    following["messages"][3]["content"] = prose("shelf one").replace("Line 40", "Row 40")
    _, (previous_id, miss, before, after) = gateway.send(**following)
    assert (previous_id, miss.changed, miss.index) == (first, "message", 3)
    assert "index 3" in miss.description
    assert miss.tokens > 1000 and miss.cost == pytest.approx(miss.tokens * 10 / 1e6)
    assert before.startswith("…") and before[:201] == after[:201]
    assert (before[201:208], after[201:207]) == ("Line 40", "Row 40")


@pytest.mark.parametrize("model", [FLASH, PRO])
@pytest.mark.parametrize("opening", [OPENING, OPENING[1:]], ids=["system", "no system"])
def test_a_schema_that_the_gateway_puts_in_a_message_is_the_format(
    inspected, upstream, model, opening
):
    gateway = inspected()
    upstream.answer = lambda request: Reply('{"part":"M6"}')
    history = list(opening)
    gateway.send(history, model=model)
    for fields in (
        {"response_format": schema_format(OBJECT)},
        {"response_format": schema_format({**OBJECT, "description": "Another."})},
        {},
    ):
        history += [assistant('{"part":"M6"}'), user(f"Question {len(history)}.")]
        assert gateway.send(history, model=model, **fields)[1].miss.changed == "format"


def test_what_the_upstream_hit_after_all_is_not_counted_as_lost(inspected, serve, standin):
    serve(base_url=standin).chat(OPENING, reasoning_effort="max")
    gateway = inspected(base_url=standin)
    gateway.send(OPENING)
    miss = gateway.send(OPENING, reasoning_effort="max")[1].miss
    assert (miss.changed, miss.tokens) == ("effort", 0)


def test_causes_that_the_client_cant_see_are_found(inspected, upstream):
    times = iter(["noon", "noon", "dusk"])
    gateway = inspected(before=lambda turn: turn.instruct(f"It is {next(times)}."))
    gateway.send(OPENING, user="ann")
    assert gateway.send(OPENING, user="bob")[1].miss.changed == "user"
    _, comparison = gateway.send(OPENING, user="bob")
    assert comparison.miss.changed == "instructions"
    assert (comparison.before, comparison.after) == ("It is noon.", "It is dusk.")


def test_a_failover_is_a_change_of_the_model(inspected, upstream, monkeypatch):
    monkeypatch.setenv("KEY", "sk-1")
    monkeypatch.delenv("DEEPSEEK_BASE_URL")
    gateway = inspected(upstreams=[{"base_url": upstream.url, "api_key_variable": "KEY"}] * 2)
    gateway.send(OPENING)
    upstream.script(Reply(status=503))
    _, comparison = gateway.send(OPENING)
    assert (comparison.miss.changed, comparison.after) == ("model", f"{FLASH} at upstream 2")


def test_a_repeat_for_a_schema_is_not_the_prompt_that_the_next_turn_continues(inspected, upstream):
    gateway = inspected()
    upstream.script("{}", '{"part":"M6"}', '{"part":"M8"}')
    wanted = schema_format(OBJECT)
    first, _ = gateway.send(OPENING, response_format=wanted)
    following = [*OPENING, assistant('{"part":"M6"}'), user("More?")]
    assert gateway.send(following, response_format=wanted)[1][:2] == (first, None)


def test_resumed_responses_messages_and_completions(inspected, upstream):
    gateway = inspected()
    upstream.script("One.", "Two.", "Three.")
    first, _ = gateway.send(path="/responses", input="Hello")
    resumed = {"previous_response_id": gateway.reply.json()["id"], "instructions": "Be brief."}
    _, comparison = gateway.send(path="/responses", input="More", **resumed)
    assert (comparison.previous_id, comparison.miss.changed) == (first, "instructions")

    first, _ = gateway.send([user("Hi")], "/messages", max_tokens=99)
    following = [user("Hi"), assistant("Three."), user("More")]
    _, comparison = gateway.send(following, "/messages", max_tokens=99, model=PRO)
    assert (comparison.previous_id, comparison.miss.changed) == (first, "model")

    assert [gateway.send(path="/completions", prompt="a")[1] for _ in "12"] == [None, None]


@pytest.mark.parametrize(("bound", "value"), [("MAX_PROMPTS", 2), ("MAX_CHARACTERS", 2500)])
def test_the_oldest_prompts_are_forgotten(inspected, monkeypatch, bound, value):
    monkeypatch.setattr(recent, bound, value)
    gateway = inspected()
    ids = [gateway.send([user(letter * 1000)])[0] for letter in "abc"]
    assert gateway.send([user("b" * 1000)])[1].previous_id == ids[1]
    assert gateway.send([user("a" * 1000)])[1] is None


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_the_log_line_names_the_change_and_holds_no_text(inspected, caplog, log_format):
    caplog.set_level(logging.INFO, "deepseek_asgi.requests")
    gateway = inspected(log_format=log_format)
    history = [user(prose("bolts")), assistant("Seven."), user("More?")]
    gateway.send(history)
    gateway.send([user(prose("nuts")), *history[1:]])
    first, second = caplog.messages
    assert "bolts" not in second and "nuts" not in second
    if log_format == "json":
        assert json.loads(first)["cache_miss"] is None
        assert json.loads(second)["cache_miss"]["changed"] == "message"
    else:
        assert "cache_miss" not in first
        assert re.search(r"cache_miss=message\[0\] lost_tokens=~\d+ lost_cost=~0\.\d+USD", second)


def test_nothing_is_compared_unless_inspecting(gateway):
    for model in (FLASH, PRO):
        gateway.chat(OPENING, model=model)
    eventually(lambda: len(gateway.records) == 2)
    assert gateway.records[1].cache_miss is None
