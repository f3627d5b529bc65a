"""`gateway.openai`."""

import asyncio

import openai
import pytest

from deepseek_asgi import Caller, Gateway
from deepseek_asgi.testing import Reply
from tests.support.servers import ASK, eventually

FLASH = "deepseek-flash"
STALLING = Reply("One two three four", reasoning="", fault="stall", after=3)


@pytest.fixture
async def start(upstream):
    gateways = []

    def start(**keywords):
        records = []

        async def on_usage(record):
            records.append(record)

        gateway = Gateway(on_usage=on_usage, max_retries=0, **keywords)
        gateway.records = records
        gateways.append(gateway)
        return gateway

    yield start
    for gateway in gateways:
        await gateway.aclose()


def chat(client, **fields):
    return client.chat.completions.create(model=FLASH, messages=ASK, **fields)


async def soon(condition):
    return await asyncio.to_thread(eventually, condition)


async def test_it_is_the_sdk_with_every_route(start, upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9")
    gateway = start(routes=["chat"], prefix="/elsewhere")
    client = gateway.openai(Caller("ann"))
    assert type(client) is openai.AsyncOpenAI
    upstream.script("Chat.", "Response.", "Text.")
    assert (await chat(client)).choices[0].message.content == "Chat."
    async with client.responses.stream(model=FLASH, input="Hi") as events:
        response = await events.get_final_response()
    assert (await client.responses.retrieve(response.id)).output_text == "Response."
    assert len((await client.responses.input_items.list(response.id, limit=1)).data) == 1
    assert (await client.with_options(max_retries=1).models.retrieve(FLASH)).id == FLASH
    with pytest.raises(openai.NotFoundError):
        await gateway.openai("bob").responses.retrieve(response.id)
    with pytest.raises(openai.NotFoundError, match="no route POST /v1/embeddings"):
        await client.embeddings.create(model=FLASH, input="Hi")
    assert [(each.caller, each.outcome) for each in gateway.records[:2]] == [
        ("ann", "completed")
    ] * 2


@pytest.mark.parametrize("closed", ["stream", "client", "gateway"])
async def test_events_come_at_once_and_closing_cancels_the_call(closed, start, upstream):
    gateway = start()
    client = gateway.openai("ann")
    upstream.script(STALLING)
    stream = await chat(client, stream=True)
    assert [(await anext(stream)).choices[0].delta.content for _ in range(2)][-1] == "One"
    await {"stream": stream.close, "client": client.close, "gateway": gateway.aclose}[closed]()
    await soon(lambda: upstream.requests[0].disconnected and gateway.records)
    assert gateway.records[0].error == ("shutting_down" if closed == "gateway" else "client_left")
    if closed != "stream":
        with pytest.raises(openai.APIError):
            async for _ in stream:
                pass


@pytest.mark.parametrize("stream", [False, True])
async def test_a_cancelled_task_cancels_the_call(stream, start, upstream):
    gateway = start()
    upstream.script(Reply(fault="stall"))
    task = asyncio.create_task(chat(gateway.openai("ann"), stream=stream))
    await soon(lambda: upstream.requests)
    task.cancel()
    await soon(lambda: upstream.requests[0].disconnected and gateway.records)
    assert gateway.records[0].outcome == "cancelled"


@pytest.mark.usefixtures("steady_clock")
async def test_the_sdks_timeout_holds(start, upstream):
    upstream.script(Reply(fault="stall"))
    with pytest.raises(openai.APITimeoutError):
        await chat(start().openai("ann"), timeout=0.3)
    await soon(lambda: upstream.requests[0].disconnected)


async def test_a_cut_stream_raises(start, upstream):
    upstream.script(Reply("One two three", fault="cut", after=4))
    with pytest.raises(openai.APIError, match="cut off"):
        async for _ in await chat(start().openai("ann"), stream=True):
            pass


async def test_a_slow_failure_keeps_its_status(start, upstream):
    upstream.script(Reply("No.", status=400, delay=1.2))
    with pytest.raises(openai.BadRequestError):
        await chat(start(keepalive_after=0.1).openai("ann"))


async def test_a_stream_that_is_not_read_stops_the_upstream_and_is_dropped(start, upstream):
    gateway = start(send_timeout=0.5)
    upstream.script(Reply("word " * 300_000, reasoning=""))
    stream = await chat(gateway.openai("ann"), stream=True)
    await soon(lambda: upstream.requests[0].disconnected and gateway.records)
    assert gateway.records[0].error == "client_stalled"
    assert gateway.records[0].completion_tokens < 5000
    with pytest.raises(openai.APIConnectionError):
        async for _ in stream:
            pass


def test_a_gateway_serves_one_event_loop_after_another(upstream):
    gateway = Gateway()
    for _ in range(2):
        assert asyncio.run(chat(gateway.openai("ann"))).choices[0].finish_reason == "stop"
