"""What `after` sees, when, and what its objection does."""

import asyncio
import json
import select
import threading

import pytest

from deepseek_asgi import Gateway, GatewayError
from deepseek_asgi.testing import Reply, ToolCall
from tests.support.responses import checked, summary
from tests.support.samples import OBJECT, flat_tool, schema_format, tool
from tests.support.servers import TIMEOUT, events_of, eventually, read_until


@pytest.fixture
def answers():
    class Answers(list):
        async def take(self, turn, answer):
            self.append(answer)

    return Answers()


def objecting(turn, answer):
    raise GatewayError(451, "Not this one.", code="policy")


def holding(turn):
    turn.hold_stream()


def test_it_sees_a_complete_answer(route, upstream, answers):
    gateway = route.start(after=answers.take)
    upstream.script(Reply("Seven bolts.", reasoning="Count them."))
    route.ask()
    [answer] = answers
    assert (answer.text, answer.tool_calls, answer.error) == ("Seven bolts.", [], None)
    assert answer.reasoning == ("" if route.name == "completions" else "Count them.")
    assert (answer.outcome, answer.finish_reason) == ("completed", "stop")
    assert answer.usage.cost == eventually(lambda: gateway.records)[0].cost > 0


def test_tool_calls_are_the_same_in_each_format(dialect, upstream, answers):
    dialect.start(after=answers.take)
    upstream.script(Reply(tool_calls=[ToolCall("stock", '{"part": "bolt"}', id="call_1")]))
    dialect.ask(tools=[flat_tool() if dialect.is_responses else tool()])
    assert answers[0].tool_calls == [("call_1", "stock", '{"part": "bolt"}')]
    assert (answers[0].text, answers[0].finish_reason) == ("", "tool_calls")


def test_it_sees_each_of_several_choices(serve, upstream, answers, stream):
    upstream.script("One", "Two", "Three")
    serve(after=answers.take).chat(n=3, stream=stream)
    assert sorted(answer.text for answer in answers) == ["One", "Three", "Two"]


def test_it_sees_what_a_cut_stream_has_sent(route, upstream, answers):
    route.start(after=answers.take)
    upstream.script(Reply("word " * 30, reasoning="Think.", fault="cut", after=15))
    reply = route.ask()
    [answer] = answers
    assert (answer.outcome, answer.error.code) == ("failed", route.error_of(reply)["code"])
    assert answer.text.count("word") == reply.text.count("word")
    assert bool(answer.text) == route.stream
    assert answer.reasoning == ("Think." if route.stream and route.name != "completions" else "")


@pytest.mark.parametrize(
    ("body", "code"),
    [({}, "invalid_request_error"), ({"conversation_id": "gone"}, "conversation_not_found")],
)
def test_it_is_called_once_even_if_no_answer_came(body, code, serve, upstream, answers, stream):
    upstream.script(Reply("No.", status=400))
    gateway = serve(after=answers.take)
    gateway.chat(stream=stream, **body)
    eventually(lambda: gateway.records)
    assert [(each.text, each.outcome, each.error.code) for each in answers] == [
        ("", "failed", code)
    ]


def test_it_sees_an_answer_that_does_not_fit_its_schema(serve, upstream, answers):
    upstream.answer = lambda request: Reply("[]")
    serve(after=answers.take).chat(response_format=schema_format(OBJECT))
    assert [(each.text, each.error.code) for each in answers] == [("[]", "schema_mismatch")]


def test_it_sees_what_a_client_that_left_was_sent(serve, upstream, answers):
    upstream.script(Reply("One two three four", reasoning="", fault="stall", after=3))
    with serve(after=answers.take).open_socket(stream=True) as connection:
        read_until(connection, b" two")
    assert [(each.text, each.outcome) for each in eventually(lambda: answers)] == [
        ("One two", "cancelled")
    ]


def test_a_client_cannot_stop_it_by_leaving(serve, store, stream):
    entered, left, finished = threading.Event(), threading.Event(), []

    async def after(turn, answer):
        entered.set()
        await asyncio.to_thread(left.wait, TIMEOUT)
        finished.append(answer.outcome)

    gateway = serve(after=after, store=store)
    with gateway.open_socket(stream=stream):
        assert entered.wait(TIMEOUT)
    [run] = gateway.pipeline.runs.values()
    eventually(lambda: run.error)
    left.set()
    eventually(lambda: gateway.records)
    assert (finished, store.text) == (["completed"], "")


@pytest.mark.parametrize("fault", [None, "cut"])
def test_it_comes_before_the_store_and_the_last_event(fault, serve, upstream, store):
    entered, released = threading.Event(), threading.Event()

    def after(turn, answer):
        entered.set()
        released.wait(TIMEOUT)

    upstream.script(Reply("One two", reasoning="", fault=fault, after=3))
    with serve(after=after, store=store).open_socket(stream=True) as connection:
        assert entered.wait(TIMEOUT)
        received = read_until(connection, b" two")
        while select.select([connection], [], [], 0)[0]:
            received += connection.recv(1 << 16)
        assert (b'"stop"' in received, b'"error"' in received, store.text) == (False, False, "")
        released.set()
        read_until(connection, b'"error"' if fault else b"[DONE]")


async def test_a_shutdown_does_not_wait_for_it_to_report_a_failed_run(upstream, monkeypatch):
    monkeypatch.setattr("deepseek_asgi.hooks.runner.SHUTDOWN_SECONDS", 0)
    monkeypatch.setattr("deepseek_asgi.asgi.in_process.CLOSE_SECONDS", 0)
    entered, released, records = asyncio.Event(), asyncio.Event(), []

    async def after(turn, answer):
        entered.set()
        await released.wait()

    upstream.script(Reply("No.", status=400))
    gateway = Gateway(after=after, on_usage=records.append)
    responses = gateway.openai("ann").responses
    call = asyncio.create_task(responses.create(model="deepseek-flash", input="Hi"))
    await entered.wait()
    await gateway.aclose()
    assert [record.status for record in records] == [400]
    released.set()
    with pytest.raises(Exception, match="400"):
        await call


def test_it_sees_streamed_text_that_the_last_event_withdraws(serve, upstream, answers):
    item = {"type": "message", "id": "m", "role": "assistant", "content": []}
    refused = {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
    events = [
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_text.delta", "output_index": 0, "delta": "Shown already"},
        {"type": "response.incomplete", "response": {**refused, "output": []}},
    ]
    upstream.script(
        Reply(body="".join(f"data: {json.dumps(each)}\n\n" for each in events).encode())
    )
    serve(after=answers.take).respond(stream=True)
    assert [(each.text, each.outcome) for each in answers] == [("Shown already", "filtered")]


@pytest.mark.parametrize("path", ["/chat/completions", "/responses"])
def test_a_refusal_is_text(path, serve, upstream, answers):
    choice = {"message": {"refusal": "I won't."}, "finish_reason": "stop"}
    upstream.script(Reply(body=json.dumps({"choices": [choice]}).encode()))
    gateway = serve(after=answers.take, responses_via_chat=True)
    gateway.respond() if path == "/responses" else gateway.chat()
    assert answers[0].text == "I won't."


def test_an_objection_withholds_the_answer_and_stores_nothing(route, upstream, store):
    gateway = route.start(after=objecting, store=store)
    upstream.script(Reply("Secret", tool_calls=[ToolCall("stock", {"part": "a"})]))
    tools = {"completions": None, "chat": [tool()]}.get(route.name, [flat_tool()])
    reply = route.ask(tools=tools)
    assert route.error_of(reply)["code"] == "policy"
    assert reply.status_code == (200 if route.stream else 451)
    assert ("Secret" in reply.text) == route.stream
    assert "[DONE]" not in reply.text and "response.completed" not in reply.text
    [record] = eventually(lambda: gateway.records)
    assert (record.outcome, record.error, store.text) == ("failed", "policy", "")
    assert record.completion_tokens > 0


def test_an_sdk_does_not_pay_again_for_a_withheld_answer(serve, upstream):
    reply = serve(after=lambda turn, answer: 1 / 0).chat()
    assert (reply.status_code, reply.headers["x-should-retry"]) == (500, "false")


def test_an_objection_to_a_failed_answer_hides_no_cause(serve, upstream):
    upstream.script(Reply("Overloaded.", status=503))
    assert serve(after=objecting).chat().json()["error"]["code"] == "upstream_overloaded"


def test_the_hooks_share_the_state_of_their_own_turn(serve):
    seen = []

    def before(turn):
        turn.state.setdefault("texts", []).append(turn.user_text)

    gateway = serve(before=before, after=lambda turn, answer: seen.append(turn.state))
    gateway.respond("One")
    gateway.respond("Two")
    assert seen == [{"texts": ["One"]}, {"texts": ["Two"]}]


@pytest.mark.parametrize("ending", ["objection", "cut"])
def test_a_held_stream_that_does_not_pass_shows_nothing(ending, route, upstream):
    route.start(before=holding, after=objecting)
    fault = "cut" if ending == "cut" else None
    upstream.script(Reply("Secret " * 30, reasoning="Secret", fault=fault, after=15))
    reply = route.ask()
    assert reply.status_code == (502 if fault else 451)
    assert "Secret" not in reply.text


@pytest.mark.usefixtures("steady_clock")
def test_a_held_stream_is_kept_open_by_pings(serve, upstream):
    upstream.script(Reply("Secret " * 10, pace=0.03))
    reply = serve(before=holding, after=objecting, ping_interval=0.05).chat(stream=True)
    assert ": ping" in reply.text
    assert [event["error"]["code"] for event in events_of(reply)] == ["policy"]


def test_a_held_stream_that_passes_is_whole(dialect, upstream, answers):
    gateway = dialect.start(before=holding, after=answers.take)
    # The first answer is empty, so that the model is asked again within the held stream.
    upstream.script(Reply(reasoning="Hm."), Reply("Seven bolts.", reasoning=""))
    if dialect.is_responses:
        assert summary(checked(dialect.ask()))[-1] == ("message", "Seven bolts.")
    else:
        assert gateway.turn(dialect.stream)[0].content == "Seven bolts."
    assert [answer.text for answer in answers] == ["Seven bolts."]
    eventually(lambda: gateway.pipeline.buffers.total == 0)


def test_a_held_stream_counts_against_the_callers_memory(serve, upstream):
    gateway = serve(before=holding, max_body_bytes=10_000, max_buffered_bytes=20_000)
    upstream.script("word " * 1000)
    assert gateway.chat(stream=True).json()["error"]["code"] == "gateway_overloaded"
    eventually(lambda: gateway.pipeline.buffers.total == 0)
