"""Streams end truthfully and close promptly, with a real uvicorn and the real SDK."""

import json
import logging
import signal
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat

import anyio
import openai
import pytest
from starlette.responses import StreamingResponse

from deepseek_asgi.testing import Reply
from tests.support.samples import chunk
from tests.support.servers import (
    ASK,
    Client,
    events_of,
    eventually,
    free_port,
    is_listening,
    read_until,
)

TEXT = "One two three four five six"
TOKEN = (
    b'data: {"choices":[{"index":0,"delta":{"content":"word "},"finish_reason":null}],'
    b'"pad":"%b"}\n\n' % (b"x" * 200)
)
END = b'data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}\n\n'
DONE = b"data: [DONE]\n\n"


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(TEXT, reasoning="", fault="cut", after=3), "upstream_cut_short"),
        (Reply(TEXT, reasoning="", fault="reset", after=3, pace=0.05), "upstream_cut_short"),
        (Reply(TEXT, reasoning="", fault="stall", after=3), "upstream_timeout"),
        (Reply(TEXT, reasoning="", fault="error", after=3), "upstream_error"),
        (Reply(TEXT, reasoning="", fault="garbage", after=3), "upstream_malformed"),
        (
            Reply("One two", finish_reason="insufficient_system_resource"),
            "insufficient_system_resource",
        ),
        (Reply("One two", finish_reason="aborted"), "aborted"),
        (Reply("One two", finish_reason="abort"), "aborted"),
        (Reply("One two", finish_reason="error"), "upstream_error"),
    ],
)
@pytest.mark.usefixtures("steady_clock")
def test_a_broken_answer_raises_in_the_sdk_after_its_text(reply, code, serve, upstream):
    upstream.script(reply)
    texts = []
    with pytest.raises(openai.APIError) as raised:
        for each in serve(between_tokens_timeout=1).sdk_chat(stream=True):
            assert each.choices[0].finish_reason is None
            texts.append(each.choices[0].delta.content or "")
    assert raised.value.code == code
    assert "".join(texts) == "One two"


@pytest.mark.parametrize(
    ("body", "last"),
    [
        (TOKEN + DONE, "upstream_cut_short"),
        (TOKEN + END[:-2], "upstream_cut_short"),
        (TOKEN + b'data: {"choices":[7]}\n\n', "upstream_malformed"),
        (TOKEN + END, "[DONE]"),
    ],
)
def test_only_a_finish_reason_makes_an_answer_whole(body, last, gateway, upstream):
    upstream.script(Reply(body=body))
    reply = gateway.chat(stream=True)
    event = events_of(reply)[-1] if reply.status_code == 200 else reply.json()
    assert (event if event == "[DONE]" else event["error"]["code"]) == last


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (Reply("We were unable to start processing your request", fault="error", queue=0.2), 503),
        (Reply("Content Exists Risk", fault="error"), 400),
        (Reply(fault="cut"), 502),
        (Reply(fault="reset"), 502),
        (
            Reply(
                body=b'\n\n{"error":{"message":"No."}}',
                headers={"content-type": "application/json"},
            ),
            502,
        ),
        (Reply(body=b"<html>Log in</html>", headers={"content-type": "text/html"}), 502),
    ],
)
def test_a_failure_under_200_gets_a_real_status(reply, status, gateway, upstream, stream):
    upstream.script(reply)
    answer = gateway.chat(stream=stream)
    assert (answer.status_code, set(answer.json())) == (status, {"error"})


def test_an_interrupted_whole_answer_is_no_200(gateway, upstream):
    upstream.script(Reply(TEXT, finish_reason="insufficient_system_resource"))
    assert gateway.chat().status_code == 503


@pytest.mark.usefixtures("steady_clock")
def test_after_the_wait_pings_keep_the_stream_open(serve, upstream):
    upstream.script(Reply(TEXT, queue=0.5), Reply(TEXT, queue=0.5))
    gateway = serve(ping_interval=0.1)
    assert gateway.chat(stream=True).text.startswith(": ping\n\n")
    assert gateway.streamed_text() == TEXT


@pytest.mark.usefixtures("steady_clock")
def test_once_the_status_is_sent_a_failure_is_an_event_and_is_not_retried(serve, upstream):
    upstream.script(Reply(status=503, delay=0.5))
    reply = serve(ping_interval=0.1, max_retries=2).chat(stream=True)
    assert reply.status_code == 200
    assert [event["error"]["code"] for event in events_of(reply)] == ["upstream_overloaded"]
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("path", ["/chat/completions", "/completions"])
@pytest.mark.usefixtures("steady_clock")
def test_with_several_choices_an_error_after_a_ping_is_sent_once(path, serve, upstream):
    upstream.answer = lambda request: Reply(status=503, delay=0.5)
    reply = serve(ping_interval=0.1).post(path, messages=ASK, prompt="a", n=3, stream=True)
    assert [set(event) for event in events_of(reply)] == [{"error"}]


@pytest.mark.parametrize("reply", [Reply(fault="stall"), Reply(delay=600)])
@pytest.mark.usefixtures("steady_clock")
def test_keep_alives_do_not_put_off_the_deadline(reply, serve, upstream, stream):
    upstream.script(reply)
    gateway = serve(**{"first_token_timeout" if stream else "total_timeout": 0.3})
    assert gateway.chat(stream=stream).status_code == 504
    eventually(lambda: upstream.requests[0].disconnected)


@pytest.mark.usefixtures("steady_clock")
def test_an_opening_or_empty_chunk_is_not_a_token(serve, upstream):
    upstream.script(Reply("a", reasoning="", pace=0.4), Reply(fault="stall", after=1))
    late = serve(first_token_timeout=0.2, between_tokens_timeout=30)
    for _ in range(2):
        assert events_of(late.chat(stream=True))[-1]["error"]["code"] == "upstream_timeout"


def paced(events):
    """An upstream that sends these a tenth of a second apart."""

    async def frames():
        for event in events:
            yield f"data: {json.dumps(event)}\n\n"
            await anyio.sleep(0.1)

    return StreamingResponse(frames(), media_type="text/event-stream")


NO_ARGUMENTS = {"index": 0, "id": "a", "type": "function", "function": {"name": "stock"}}


@pytest.mark.parametrize(
    "empty",
    [
        chunk(tool_calls=[{"index": 0, "function": {"arguments": ""}}]),
        chunk(tool_calls=[NO_ARGUMENTS]),
        chunk(reasoning_details=[{"type": "reasoning.text", "text": "", "index": 1}]),
        chunk("stop"),
    ],
)
@pytest.mark.usefixtures("steady_clock")
def test_empty_pieces_do_not_put_off_the_deadline_between_tokens(empty, serve, host):
    events = chain([chunk(content="Hi", tool_calls=[NO_ARGUMENTS])], repeat(empty))
    gateway = serve(base_url=host(paced(events), lifespan="off").origin, between_tokens_timeout=0.3)
    assert events_of(gateway.chat(stream=True))[-1]["error"]["code"] == "upstream_timeout"


@pytest.mark.usefixtures("steady_clock")
def test_nor_do_empty_deltas_of_a_response(serve, host):
    events = (
        {"type": "response.output_text.delta", "delta": text} for text in chain("a", repeat(""))
    )
    gateway = serve(base_url=host(paced(events), lifespan="off").origin, between_tokens_timeout=0.3)
    assert events_of(gateway.respond(stream=True))[-2]["code"] == "upstream_timeout"


@pytest.mark.usefixtures("steady_clock")
def test_a_server_tools_work_is_progress(serve, host):
    searching = chunk()
    searching["choices"][0]["server_tool_event"] = {"type": "call_started"}
    events = [chunk(content="Hi"), *[searching] * 15, chunk("stop")]
    gateway = serve(base_url=host(paced(events), lifespan="off").origin, between_tokens_timeout=1)
    assert events_of(gateway.chat(stream=True))[-1] == "[DONE]"


def test_a_stream_has_no_total_deadline_and_a_whole_reply_no_other(serve, upstream):
    upstream.script(Reply(TEXT, pace=0.05), Reply(TEXT, queue=0.3))
    assert serve(total_timeout=0.1).streamed_text() == TEXT
    reply = serve(first_token_timeout=0.1, between_tokens_timeout=0.1).sdk_chat()
    assert reply.choices[0].message.content == TEXT
    assert "stream" not in upstream.requests[1].body


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize(
    "reply",
    [Reply(delay=600), Reply(fault="stall"), Reply(TEXT, fault="stall", after=3)],
    ids=["before-headers", "queued", "midway"],
)
def test_a_client_that_leaves_closes_the_upstream_call(reply, n, gateway, upstream, stream):
    upstream.answer = lambda request: reply
    with gateway.open_socket(stream=stream, n=n) as connection:
        eventually(lambda: len(upstream.requests) == n)
        if stream and reply.after:
            read_until(connection, b"reasoning_content")
    eventually(lambda: all(request.disconnected for request in upstream.requests))
    assert [record.outcome for record in eventually(lambda: gateway.records)] == ["cancelled"]


def wait_until_still(measure):
    while True:
        before = measure()
        time.sleep(0.5)
        if before and measure() == before:
            return before


@pytest.fixture
def flood(host):
    """An upstream that writes for as long as it is read."""

    class Flood:
        sent, is_closed = 0, False

        async def __call__(self, scope, receive, send):
            async def tokens():
                try:
                    while self.sent < 100 << 20:
                        self.sent += 100 * len(TOKEN)
                        yield TOKEN * 100
                        await anyio.sleep(0)
                finally:
                    self.is_closed = True

            await StreamingResponse(tokens())(scope, receive, send)

    app = Flood()
    app.url = host(app, lifespan="off", interface="asgi3").origin
    return app


def test_a_client_that_stops_reading_stops_the_upstream_and_costs_little(flood, serve):
    gateway = serve(base_url=flood.url)
    tracemalloc.start()
    try:
        with gateway.open_socket(stream=True):
            sent = wait_until_still(lambda: flood.sent)
            held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # What was sent is in the kernel's buffers. What is held includes the upstream's own buffer.
    assert sent < 50 << 20
    assert held < 1 << 20


def test_a_client_that_stops_reading_is_dropped(flood, serve):
    gateway = serve(base_url=flood.url, send_timeout=0.5, ping_interval=0.1)
    with gateway.open_socket(stream=True):
        assert eventually(lambda: gateway.records)[0].error == "client_stalled"
        eventually(lambda: flood.is_closed)


@pytest.mark.usefixtures("steady_clock")
def test_waiting_for_a_slow_client_is_not_the_upstreams_delay(serve, upstream):
    upstream.script(Reply(body=TOKEN * 60_000 + END + DONE))
    with serve(between_tokens_timeout=1).open_socket(stream=True) as connection:
        time.sleep(2.5)
        received = bytearray()
        while not received.endswith(b"\r\n0\r\n\r\n"):
            piece = connection.recv(1 << 20)
            assert piece, received[-300:]
            received += piece
    assert received.count(b"word ") == 60_000
    assert b"[DONE]" in received[-100:]


def test_an_event_of_many_megabytes_passes(gateway, upstream):
    upstream.script("七" * 2_000_000)
    assert gateway.streamed_text() == "七" * 2_000_000


def test_prompts_and_answers_stay_out_of_every_log(gateway, upstream, stream, caplog):
    for name in ("deepseek_asgi", "sse_starlette", "aiohttp", "uvicorn"):
        caplog.set_level(logging.DEBUG, name)
    upstream.script("PRIVATE answer", Reply("Bad input: PRIVATE", status=400))
    for _ in range(2):
        reply = gateway.chat([{"role": "user", "content": "PRIVATE prompt"}], stream=stream)
    trace_id = eventually(lambda: gateway.records[1:])[0].trace_id
    assert "PRIVATE" not in caplog.text
    assert f"id={reply.headers['x-request-id']} trace={trace_id}" in caplog.text


@pytest.fixture(params=["command", "mounted"])
def stoppable(request, command, spawn, stack, tmp_path):
    def start(grace):
        if request.param == "command":
            return command("--store", "memory", DEEPSEEK_ASGI_SHUTDOWN_GRACE=grace)
        source = "from deepseek_asgi import *\napp = create_app(auth=local_only)\n"
        (tmp_path / "mounted.py").write_text(source)
        port = free_port()
        arguments = ("-m", "uvicorn", "mounted:app", "--port", port)
        process = spawn(sys.executable, *arguments, DEEPSEEK_ASGI_SHUTDOWN_GRACE=grace)
        process.wait_for(lambda: is_listening(port))
        client = Client(f"http://127.0.0.1:{port}")
        stack.callback(client.close)
        client.process = process
        return client

    return start


def test_sigterm_lets_answers_finish(stoppable, upstream):
    gateway = stoppable("25")
    upstream.answer = lambda request: Reply(TEXT, queue=1, pace=0.15)
    with ThreadPoolExecutor() as pool:
        streamed, whole = pool.submit(gateway.streamed_text), pool.submit(gateway.sdk_chat)
        eventually(lambda: len(upstream.requests) == 2)
        gateway.process.popen.send_signal(signal.SIGTERM)
        assert streamed.result() == whole.result().choices[0].message.content == TEXT
    gateway.process.popen.wait(30)
    assert "Traceback" not in gateway.process.output


def test_after_the_grace_period_answers_end_in_an_error(stoppable, upstream):
    gateway = stoppable("0.2")
    upstream.answer = lambda request: Reply(TEXT, fault="stall", after=4)
    with ThreadPoolExecutor() as pool:
        answers = [pool.submit(gateway.streamed_text), pool.submit(gateway.sdk_chat)]
        eventually(lambda: len(upstream.requests) == 2)
        gateway.process.popen.send_signal(signal.SIGTERM)
        assert [answer.exception().code for answer in answers] == ["shutting_down"] * 2
    gateway.process.popen.wait(30)
    assert "Traceback" not in gateway.process.output
