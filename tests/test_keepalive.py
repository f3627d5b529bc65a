"""Keep-alives: blank lines ahead of a slow whole reply, and what they share with pings."""

import json

import anyio
import httpx2
import openai
import pytest
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.gzip import GZipMiddleware

from deepseek_asgi import allow_anyone, create_app
from deepseek_asgi.testing import Reply
from tests.support.servers import ASK, eventually, read_until

# Longer than it takes the first blank line to go out.
SLOW = 1.2


def slow_failure(status):
    return Reply("No luck.", status=status, delay=SLOW)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/chat/completions", {"messages": ASK}),
        ("/responses", {"input": "Hello"}),
        ("/completions", {"prompt": "1,"}),
    ],
)
@pytest.mark.usefixtures("steady_clock")
def test_blank_lines_come_ahead_of_a_slow_answer(path, fields, serve, upstream):
    upstream.script(Reply("At last.", queue=SLOW))
    gateway = serve(keepalive_after=0.1)
    reply = gateway.post(path, **fields)
    assert reply.text.startswith("\n")
    assert "At last." in str(reply.json())
    assert reply.headers["content-type"] == "application/json"
    [record] = eventually(lambda: gateway.records)
    assert (record.outcome, record.request_id) == ("completed", reply.headers["x-request-id"])


@pytest.mark.parametrize("middleware", [lambda app: app, GZipMiddleware], ids=["bare", "gzip"])
def test_they_go_on_for_as_long_as_it_takes(middleware, host, upstream):
    upstream.script(Reply(fault="stall"))
    gateway = host(middleware(create_app(auth=allow_anyone, keepalive_after=0.1)))
    request = {"model": "deepseek-flash", "messages": ASK}
    with gateway.http.stream("POST", "/v1/chat/completions", json=request) as reply:
        assert all(piece for _, piece in zip(range(3), reply.iter_raw(), strict=False))
    eventually(lambda: upstream.requests[0].disconnected)


@pytest.mark.parametrize("setting", [{}, {"keepalive_after": 0}])
def test_until_then_an_error_has_its_status(setting, serve, upstream):
    upstream.script(slow_failure(400))
    assert serve(**setting).chat().status_code == 400


def test_a_call_can_still_be_retried_after_them(serve, upstream):
    upstream.script(slow_failure(503), "Second time.")
    reply = serve(keepalive_after=0.1, max_retries=1).sdk_chat()
    assert reply.choices[0].message.content == "Second time."


@pytest.mark.usefixtures("steady_clock")
def test_a_late_failure_that_may_pass_is_a_broken_connection(serve, upstream):
    upstream.script(slow_failure(503))
    gateway = serve(keepalive_after=0.1)
    with pytest.raises(openai.APIConnectionError):
        gateway.sdk_chat()
    [record] = eventually(lambda: gateway.records)
    assert (record.outcome, record.error) == ("failed", "upstream_overloaded")


@pytest.mark.usefixtures("steady_clock")
def test_a_late_failure_that_is_final_raises_and_is_not_repeated(serve, upstream):
    upstream.script(slow_failure(400))
    client = serve(keepalive_after=0.1).openai.with_options(max_retries=2)
    with pytest.raises(json.JSONDecodeError) as raised:
        client.chat.completions.create(model="deepseek-flash", messages=ASK)
    assert json.loads(raised.value.doc.splitlines()[-1])["error"]["message"] == "No luck."
    assert len(upstream.requests) == 1


@pytest.mark.usefixtures("steady_clock")
def test_middleware_that_mends_a_cut_body_does_not_make_it_an_answer(host, upstream):
    async def forward(request, call_next):
        return await call_next(request)

    upstream.script(slow_failure(503))
    app = create_app(auth=allow_anyone, keepalive_after=0.1, max_retries=0)
    with pytest.raises((json.JSONDecodeError, httpx2.RemoteProtocolError)):
        host(BaseHTTPMiddleware(app, forward)).chat().json()


def test_a_client_that_leaves_between_them_is_recorded_so(serve, upstream):
    upstream.script(Reply(fault="stall"))
    gateway = serve(keepalive_after=0.1)
    with gateway.open_socket() as connection:
        read_until(connection, b"\r\n1\r\n\n\r\n")
    assert eventually(lambda: gateway.records)[0].outcome == "cancelled"


@pytest.mark.usefixtures("steady_clock")
def test_no_two_sends_overlap_and_none_follows_the_end(host, upstream, stream):
    inner = create_app(auth=allow_anyone, ping_interval=0.01, keepalive_after=0.01)
    steps = []

    async def slow_to_send(scope, receive, send):
        async def delayed(message):
            steps.append("begin")
            await anyio.sleep(0.02)
            await send(message)
            is_last = message["type"] == "http.response.body" and not message["more_body"]
            steps.append("last" if is_last else "end")

        await inner(scope, receive, delayed)
        await anyio.sleep(0.05)
        steps.append("returned")

    upstream.script(Reply("One two three four.", delay=0.1, pace=0.015))
    assert "four." in host(slow_to_send, lifespan="off").chat(stream=stream).text
    eventually(lambda: "returned" in steps)
    sends = len(steps) // 2
    assert sends > 2
    assert steps == ["begin", "end"] * (sends - 1) + ["begin", "last", "returned"]


def test_a_keepalive_that_can_not_be_sent_ends_the_upstream_call(host, upstream, stream):
    records = []
    inner = create_app(
        auth=allow_anyone, ping_interval=0.05, keepalive_after=0.05, on_usage=records.append
    )

    async def closed_for_writing(scope, receive, send):
        async def fail(message):
            await anyio.to_thread.run_sync(eventually, lambda: upstream.requests)
            raise OSError

        await inner(scope, receive, fail)
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    upstream.script(Reply(fault="stall"))
    host(closed_for_writing, lifespan="off").chat(stream=stream)
    assert eventually(lambda: records)[0].outcome == "cancelled"
    assert eventually(lambda: upstream.requests[0].disconnected)
