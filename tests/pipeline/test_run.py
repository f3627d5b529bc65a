"""A run on its own, with no ASGI in sight."""

import asyncio
import copy
import json
import logging
from contextlib import aclosing

import pytest

from deepseek_asgi import Caller, DeepSeekClient, Failover, GatewayError, MemoryStore
from deepseek_asgi.backends.base import Backend, UpstreamResponse
from deepseek_asgi.core import Core
from deepseek_asgi.errors import UpstreamUnavailable
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.chat.reply import ChatChoice
from deepseek_asgi.formats.completions import COMPLETIONS
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.repairs.profiles import DEEPSEEK
from deepseek_asgi.settings import Settings
from deepseek_asgi.testing import Reply, ToolCall
from deepseek_asgi.testing.writing import ChatWriter, ResponsesWriter, TextWriter
from deepseek_asgi.usage.observer import Observer
from tests.support.effort import sampled
from tests.support.junk import JUNK, places_in
from tests.support.samples import OBJECT, flat_tool, schema_format, tool
from tests.support.servers import ASK, changes_of, events_of, eventually


class Notes(Observer):
    def __init__(self):
        self.started, self.attempts, self.ended = [], [], []

    def run_started(self, run_id):
        self.started.append(run_id)

    def attempt_ended(self, run_id, attempt):
        self.attempts.append(attempt)

    def run_ended(self, usage):
        self.ended.append(usage)


@pytest.fixture
def notes():
    return Notes()


@pytest.fixture
async def pipeline(upstream, notes):
    async with aclosing(Core(Settings(), DeepSeekClient())) as gateway:
        gateway.pipeline.observers.append(notes)
        yield gateway.pipeline


async def prepared(pipeline, format=CHAT, **request):
    run = pipeline.start(format.name)
    await run.admit(Caller("ann"), generates=True)
    await run.prepare(format, json.dumps({"model": "deepseek-flash", **request}).encode())
    return run


async def test_a_run_begun_by_one_task_is_finished_by_another(pipeline, upstream, notes):
    upstream.script(Reply("One two", reasoning="", pace=0.02))

    async def begin():
        run = await prepared(pipeline, RESPONSES, input="a", stream=True)
        async with aclosing(run.events()) as batches:
            return run, await anext(batches)

    async def finish(run):
        async with run:
            return [event async for batch in run.events() for event in batch]

    run, first = await asyncio.create_task(begin())
    events = first + await asyncio.create_task(finish(run))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[-1]["response"]["store"] is True
    assert [usage.outcome for usage in notes.ended] == ["completed"]


@pytest.mark.parametrize("n", [1, 3])
async def test_another_task_can_cancel_a_run(n, pipeline, upstream, notes, stream):
    upstream.answer = lambda request: Reply(fault="stall", after=2)
    run = await prepared(pipeline, messages=ASK, stream=stream, n=n)

    async def consume():
        async with run:
            async for _ in run.events():
                pass

    consumer = asyncio.create_task(consume())
    await asyncio.to_thread(eventually, lambda: len(upstream.requests) == n)
    pipeline.runs[run.id].cancel(GatewayError(499, "Stopped.", code="stopped"))
    with pytest.raises(GatewayError, match="Stopped"):
        await consumer
    assert [(each.error, each.is_billed) for each in notes.attempts] == [("cancelled", True)] * n
    assert [(usage.outcome, usage.attempts) for usage in notes.ended] == [("cancelled", n)]
    await asyncio.to_thread(eventually, lambda: all(r.disconnected for r in upstream.requests))


async def test_an_opening_event_is_not_the_first_token(pipeline, upstream):
    upstream.script(Reply("One two", reasoning="", pace=0.05))
    seen = []
    async with await prepared(pipeline, messages=ASK, stream=True) as run:
        async for batch in run.events():
            has_text = any(chunk["choices"][0]["delta"].get("content") for chunk in batch)
            seen.append((has_text, run.usage().time_to_first_token))
    first_text = [has_text for has_text, _ in seen].index(True)
    assert {seconds for _, seconds in seen[:first_text]} <= {None}
    [seconds] = {seconds for _, seconds in seen[first_text:]}
    assert seconds > 0


async def test_a_run_that_is_cancelled_early_sends_nothing(pipeline, upstream):
    with pytest.raises(GatewayError, match="Stopped"):
        async with await prepared(pipeline, messages=ASK) as run:
            run.cancel(GatewayError(499, "Stopped."))
            await run.result()
    assert not upstream.requests


async def test_closing_returns_once_the_runs_have_been_reported(pipeline, upstream, notes):
    upstream.script(Reply(delay=30))

    async def consume():
        async with await prepared(pipeline, messages=ASK) as run:
            await run.result()

    consumer = asyncio.create_task(consume())
    await asyncio.to_thread(eventually, lambda: upstream.requests)
    await pipeline.aclose()
    assert [usage.error for usage in notes.ended] == ["shutting_down"]
    with pytest.raises(GatewayError):
        await consumer


async def test_a_backend_that_fails_before_any_attempt_is_passed_over(upstream):
    class Down(Canned):
        def send(self, request):
            raise UpstreamUnavailable(503, "Down.")

    gateway = Core(Settings(), Failover([Down(), DeepSeekClient()]))
    async with aclosing(gateway), await prepared(gateway.pipeline, messages=ASK) as run:
        await run.result()
        assert run.changes() == ("failover",)


async def test_a_run_ends_once_and_then_holds_nothing(pipeline, notes):
    async with await prepared(pipeline, messages=ASK) as run:
        run.reserve(100)
        await run.result()
        await run.end()
        await run.end(GatewayError(500, "Too late."))
    assert (notes.started, [usage.outcome for usage in notes.ended]) == ([run.id], ["completed"])
    assert (pipeline.runs, pipeline.buffers.total, run.draft, run.attempts) == ({}, 0, None, [])
    assert run.preparation.request == {}


async def test_each_attempt_gives_a_record(upstream, notes, caplog):
    caplog.set_level(logging.DEBUG, "deepseek_asgi.attempts")
    upstream.script(Reply(status=503), "{}", '{"part": "a"}')
    spare = DeepSeekClient(models={"*": "deepseek-v4-pro"})
    async with aclosing(Core(Settings(), Failover([DeepSeekClient(), spare]))) as gateway:
        gateway.pipeline.observers.append(notes)
        request = {"messages": ASK, "response_format": schema_format(OBJECT)}
        async with await prepared(gateway.pipeline, **request) as run:
            await run.result()
    assert [(a.upstream, a.model, a.error, a.tokens.completion) for a in notes.attempts] == [
        (0, "deepseek-flash", "upstream_overloaded", 0),
        (1, "deepseek-v4-pro", None, 3),
        (1, "deepseek-v4-pro", None, 4),
    ]
    assert (notes.ended[0].completion_tokens, notes.ended[0].attempts) == (7, 3)
    lines = [each.message for each in caplog.records if each.name == "deepseek_asgi.attempts"]
    assert [line.split()[0] for line in lines] == ["upstream_overloaded", "ok", "ok"]


async def test_an_observer_that_raises_harms_nothing(pipeline, caplog):
    class Broken(Observer):
        run_started = attempt_ended = run_ended = None

    notes = Notes()
    pipeline.observers.append(Broken())
    pipeline.observers.append(notes)
    async with await prepared(pipeline, messages=ASK) as run:
        assert (await run.result())["choices"]
    assert (len(notes.ended), caplog.text.count("Broken failed")) == (1, 3)


@pytest.fixture
def typo(monkeypatch):
    def take(self, choice):
        return choice["detla"]

    monkeypatch.setattr(ChatChoice, "take_whole", take)
    monkeypatch.setattr(ChatChoice, "take_delta", take)


@pytest.mark.parametrize("n", [1, 2])
def test_our_own_bug_is_a_500_with_a_traceback_and_no_cooldown(
    n, typo, serve, upstream, stream, caplog, monkeypatch
):
    # Until both choices have connected. One that is cancelled in the midst of that leaves its
    # socket to the garbage collector, which warns.
    upstream.script(*[Reply("Hi.", delay=0.2)] * n)
    gateway = serve(backend=Failover([DeepSeekClient(), DeepSeekClient()]))
    reply = gateway.chat(stream=stream, n=n)
    assert (reply.status_code, reply.json()["error"]["code"]) == (500, "internal_error")
    assert "Traceback" in caplog.text
    assert "KeyError: 'detla'" in caplog.text
    monkeypatch.undo()
    assert changes_of(gateway.chat()) == []


async def test_the_client_raises_our_own_bug_with_its_cause(typo, upstream):
    async with DeepSeekClient() as client:
        with pytest.raises(GatewayError) as raised:
            await client.chat(model="deepseek-flash", messages=ASK)
    assert (raised.value.status, type(raised.value.__cause__)) == (500, KeyError)


def test_a_malformed_answer_says_where(gateway, upstream):
    upstream.script(Reply(body=b'data: {"choices":[{"delta":{"content":7}}]}\n\n'))
    reply = gateway.chat(stream=True)
    assert "choices[0].delta.content" in reply.json()["error"]["message"]
    assert not events_of(reply)


class Canned(Backend):
    """Gives one answer, and keeps the lists that it gave."""

    profile = DEEPSEEK

    def __init__(self, responses_via_chat=False):
        self.responses_via_chat = responses_via_chat
        self.batches = []

    def send(self, request):
        async def batches():
            for batch in self.batches:
                yield batch

        response = UpstreamResponse()
        response.batches = batches()
        return response


CALLING = Reply("a", reasoning="b", tool_calls=[ToolCall("stock"), ToolCall("sql", {"input": "c"})])
CHAT_TOOLS = [tool(), {"type": "custom", "custom": {"name": "sql"}}]
RESPONSES_TOOLS = [flat_tool(), {"type": "custom", "name": "sql"}]
JSON_TEXT = {"format": {"type": "json_schema", "strict": True, "schema": {"type": "array"}}}
CASES = {
    "chat": (CHAT, ChatWriter, CALLING, {"messages": ASK, "tools": CHAT_TOOLS}),
    "chat-json": (
        CHAT,
        ChatWriter,
        Reply("```{}```"),
        {"messages": ASK, "response_format": schema_format({})},
    ),
    "completions": (COMPLETIONS, TextWriter, Reply("a"), {"prompt": "a"}),
    "responses": (RESPONSES, ResponsesWriter, CALLING, {"input": "a", "tools": RESPONSES_TOOLS}),
    "responses-json": (
        RESPONSES,
        ResponsesWriter,
        Reply("```[]```"),
        {"input": "a", "text": JSON_TEXT},
    ),
    "via-chat": (RESPONSES, ChatWriter, CALLING, {"input": "a", "tools": RESPONSES_TOOLS}),
}


@pytest.mark.parametrize("case", CASES)
async def test_no_wrong_value_in_an_answer_passes_for_our_own_bug(case, stream):
    format, writer_type, reply, request = CASES[case]
    writer = writer_type({"model": "a"}, reply)
    answer = json.loads(json.dumps(list(writer.events()) if stream else [writer.whole()]))
    backend = Canned(responses_via_chat=case == "via-chat")
    pipeline = Core(Settings(), backend, store=MemoryStore()).pipeline
    codes = set()

    async def serve():
        backend.batches = [[event] for event in copy.deepcopy(answer)]
        try:
            async with await prepared(pipeline, format, stream=stream, **request) as run:
                async for events in run.events():
                    format.frame(events)
                run.reply.outputs() if stream else run.reply.reply()
        except GatewayError as error:
            assert error.status == 502, (error.__cause__, answer)
            codes.add(error.code)

    places = [place for event in answer for place in places_in(event)]
    for number, (holder, key) in enumerate(places):
        right = holder[key]
        for junk in sampled(JUNK, number, one_in=12):
            holder[key] = junk
            await serve()
        if isinstance(holder, dict):
            del holder[key]
            await serve()
        holder[key] = right
    assert "upstream_malformed" in codes


async def test_no_list_of_the_backends_or_the_runs_is_emptied():
    backend = Canned()
    backend.batches = [[event] for event in ChatWriter({"model": "a"}, Reply("a b")).events()]
    pipeline = Core(Settings(), backend).pipeline
    async with await prepared(pipeline, messages=ASK, stream=True) as run:
        yielded = [batch async for batch in run.events()]
    assert all(backend.batches) and all(yielded)
