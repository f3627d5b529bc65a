import asyncio
import socket
from contextlib import aclosing
from email.utils import formatdate

import anyio
import openai
import pytest
from httpx2 import ASGITransport, AsyncClient
from starlette.responses import Response
from starlette.testclient import TestClient

from deepseek_asgi import ConfigurationError, DeepSeekClient, GatewayError, allow_anyone, create_app
from deepseek_asgi.backends.endpoint import Endpoint
from deepseek_asgi.backends.transport import Transport
from deepseek_asgi.repairs.profiles import DEEPSEEK, GENERIC
from deepseek_asgi.testing import Reply
from tests.support.servers import ASK, events_of, eventually, free_port
from tests.support.shared import assert_valid, recorded


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between attempts, noted and not waited for."""
    noted = []

    async def pause(transport, seconds):
        noted.append(seconds)

    monkeypatch.setattr(Transport, "pause", pause)
    return noted


@pytest.mark.parametrize("reply", [Reply(delay=30), Reply(queue=30), Reply(fault="stall", after=1)])
async def test_closing_ends_a_call_in_flight_and_does_not_send_it_again(reply, upstream, stream):
    upstream.script(reply, "Again.")
    client = DeepSeekClient(between_tokens_timeout=5, first_token_timeout=5, total_timeout=5)
    request = {"model": "deepseek-flash", "messages": ASK}

    async def read_stream():
        return [chunk async for chunk in client.stream(**request)]

    call = asyncio.create_task(read_stream() if stream else client.chat(**request))
    await asyncio.to_thread(eventually, lambda: upstream.requests)
    await asyncio.sleep(0.1)
    await client.aclose()
    with pytest.raises(GatewayError) as raised:
        await call
    assert (raised.value.code, len(upstream.requests)) == ("shutting_down", 1)
    async with client:
        assert (await client.chat(**request))["choices"][0]["message"]["content"] == "Again."


@pytest.mark.parametrize("n", [1, 2])
async def test_closing_ends_a_call_that_is_pausing_before_a_retry(n, upstream, stream):
    upstream.answer = lambda request: Reply(status=429, headers={"retry-after": "7"})
    client = DeepSeekClient()
    request = {"model": "deepseek-flash", "messages": ASK, "n": n}
    call = asyncio.ensure_future(
        anext(client.stream(**request)) if stream else client.chat(**request)
    )
    await asyncio.to_thread(eventually, lambda: sum(r.finished for r in upstream.requests) == n)
    await asyncio.sleep(0.1)
    await client.aclose()
    with pytest.raises(GatewayError) as raised:
        await call
    assert (raised.value.code, len(upstream.requests)) == ("shutting_down", n)


@pytest.mark.parametrize("what", ["app", "backend"])
async def test_closing_ends_a_gateways_pausing_call_too(what, upstream):
    upstream.script(Reply(status=429, headers={"retry-after": "7"}))
    backend = DeepSeekClient()
    app = create_app(auth=allow_anyone, backend=backend)
    async with AsyncClient(transport=ASGITransport(app), base_url="http://gateway") as http:
        body = {"model": "deepseek-flash", "messages": ASK}
        call = asyncio.create_task(http.post("/v1/chat/completions", json=body))
        await asyncio.to_thread(eventually, lambda: any(r.finished for r in upstream.requests))
        await asyncio.sleep(0.1)
        await {"app": app, "backend": backend}[what].aclose()
        assert (await call).json()["error"]["code"] == "shutting_down"
    assert len(upstream.requests) == 1


async def test_closing_a_gateway_ends_a_call_that_waits_for_a_slot(upstream):
    upstream.script(Reply(delay=30))
    app = create_app(auth=allow_anyone, max_in_flight=1, queue_timeout=30)
    async with AsyncClient(transport=ASGITransport(app), base_url="http://gateway") as http:
        body = {"model": "deepseek-flash", "messages": ASK}
        calls = asyncio.gather(*(http.post("/v1/chat/completions", json=body) for _ in range(2)))
        await asyncio.to_thread(eventually, lambda: upstream.requests)
        await app.aclose()
        assert [reply.json()["error"]["code"] for reply in await calls] == ["shutting_down"] * 2
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("n", [1, 2])
def test_a_stream_that_is_open_when_its_loop_ends_logs_nothing(n, upstream, caplog):
    upstream.answer = lambda request: Reply(fault="stall", after=3)
    streams = []

    async def leave_open():
        streams.append(DeepSeekClient().stream(model="deepseek-flash", messages=ASK, n=n))
        await anext(streams[-1])

    # The loop closes its generators in no fixed order.
    for _ in range(10):
        asyncio.run(leave_open())
    assert caplog.messages == []
    eventually(lambda: all(request.disconnected for request in upstream.requests))


def test_a_wrong_keyword_names_the_client(upstream):
    with pytest.raises(TypeError, match=r"DeepSeekClient.*'timeout'"):
        DeepSeekClient(timeout=5)


async def test_is_usable_on_its_own_with_repairs(upstream):
    upstream.script("Whole.", "In a stream.", Reply("Cut off", fault="cut", after=2))
    async with DeepSeekClient() as client:
        reply = await client.chat(model="deepseek-chat", messages=ASK, max_completion_tokens=9)
        assert reply["choices"][0]["message"]["content"] == "Whole."
        assert upstream.requests[0].body["max_tokens"] == 9

        chunks = [chunk async for chunk in client.stream(model="deepseek-chat", messages=ASK)]
        assert (
            "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == "In a stream."
        )
        with pytest.raises(GatewayError, match="cut off"):
            async for _ in client.stream(model="deepseek-chat", messages=ASK):
                pass
        assert [model["id"] for model in await client.models()] == [
            "deepseek-flash",
            "deepseek-v4-pro",
        ]


async def test_closing_a_stream_closes_the_call(upstream):
    upstream.script(Reply(fault="stall", after=1))
    async with DeepSeekClient() as client:
        async with aclosing(client.stream(model="deepseek-flash", messages=ASK)) as chunks:
            await anext(chunks)
        await anyio.to_thread.run_sync(eventually, lambda: upstream.requests[0].disconnected)


@pytest.mark.parametrize(
    ("base_url", "profile", "plain", "beta"),
    [
        *(
            (
                f"https://api.deepseek.com{end}",
                DEEPSEEK,
                "https://api.deepseek.com",
                "https://api.deepseek.com/beta",
            )
            for end in ("", "/", "/v1", "/v1/", "/beta")
        ),
        ("http://relay/ds/v1/", DEEPSEEK, "http://relay/ds/v1", "http://relay/ds/beta"),
        *(
            (f"http://own{end}", GENERIC, "http://own/v1", "http://own/v1")
            for end in ("", "/", "/v1", "/v1/")
        ),
        ("http://own/api/v4", GENERIC, "http://own/api/v4", "http://own/api/v4"),
    ],
)
def test_base_url_forms(base_url, profile, plain, beta):
    endpoint = Endpoint("key", base_url, profile)
    assert (endpoint.url("/x", False), endpoint.url("/x", True)) == (f"{plain}/x", f"{beta}/x")


async def test_deepseeks_key_is_not_taken_from_the_environment_for_another_server(upstream):
    async with DeepSeekClient(base_url=upstream.url, profile="generic") as client:
        await client.chat(model="deepseek-flash", messages=ASK)
    assert "authorization" not in upstream.requests[0].headers


def test_a_missing_key_is_named():
    with pytest.raises(ConfigurationError, match="DEEPSEEK_API_KEY"):
        DeepSeekClient()


def test_proxy_variables_are_honoured(serve, upstream, monkeypatch):
    nowhere = f"127.0.0.1:{free_port()}"
    monkeypatch.delenv("no_proxy")
    monkeypatch.setenv("HTTP_PROXY", upstream.url)
    proxied = create_app(auth=allow_anyone, base_url=f"http://{nowhere}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    direct = create_app(auth=allow_anyone, base_url=f"http://{nowhere}", max_retries=0)
    body = {"model": "deepseek-flash", "messages": ASK}
    assert TestClient(proxied).post("/v1/chat/completions", json=body).status_code == 200
    assert upstream.requests[0].headers["host"] == nowhere
    assert TestClient(direct).post("/v1/chat/completions", json=body).status_code == 502


@pytest.mark.parametrize(
    "failure",
    [
        Reply(status=429),
        Reply(status=500),
        Reply(status=503),
        Reply(fault="reset"),
        Reply(fault="error"),
    ],
)
def test_a_passing_failure_is_retried_with_growing_pauses(failure, serve, upstream, stream, pauses):
    upstream.script(failure, failure, "Third time.")
    message, _ = serve(max_retries=2).turn(stream)
    assert message.content == "Third time."
    assert 0.25 <= pauses[0] <= 0.5 <= pauses[1] <= 1


def test_the_sdk_does_not_multiply_our_attempts(serve, upstream, stream, pauses):
    upstream.answer = lambda request: Reply(status=503)
    sdk = serve(max_retries=2).openai.with_options(max_retries=2)
    with pytest.raises(openai.InternalServerError):
        sdk.chat.completions.create(model="deepseek-flash", messages=ASK, stream=stream)
    assert len(upstream.requests) == 3


def test_a_refused_connection_is_retried(serve, pauses):
    reply = serve(base_url=f"http://127.0.0.1:{free_port()}", max_retries=2).chat()
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "upstream_unreachable")
    assert (len(pauses), reply.headers["x-should-retry"]) == (2, "false")


def test_connecting_has_a_deadline(serve):
    # It accepts, and never answers the TLS handshake.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        gateway = serve(
            base_url=f"https://127.0.0.1:{silent.getsockname()[1]}", connect_timeout=0.2
        )
        assert "ConnectionTimeoutError" in gateway.chat().json()["error"]["message"]


def test_retry_after_is_kept_to_or_passed_on(serve, upstream, pauses):
    gateway = serve(max_retries=2)
    upstream.script(Reply(status=429, headers={"retry-after": "3"}))
    assert gateway.chat().status_code == 200
    assert 3 <= pauses.pop() <= 3.1
    for later in ("60", formatdate(2**32, usegmt=True)):
        upstream.script(Reply(status=429, headers={"retry-after": later}))
        reply = gateway.chat()
        assert (reply.status_code, reply.headers["retry-after"], pauses) == (429, later, [])
        assert "x-should-retry" not in reply.headers


@pytest.mark.parametrize(
    "failure", [Reply(status=400), Reply(status=401), Reply("a b c", fault="error", after=2)]
)
def test_a_refusal_or_a_begun_answer_is_not_retried(failure, serve, upstream):
    upstream.script(failure)
    assert '"error"' in serve(max_retries=2).chat(stream=True).text
    assert len(upstream.requests) == 1


@pytest.mark.parametrize(
    ("status", "body", "ours", "code", "said"),
    [
        (
            401,
            b"Authentication Fails (governor)",
            502,
            "upstream_key_rejected",
            "gateway's API key",
        ),
        (401, "error-401-bad-key.json", 502, "upstream_key_rejected", "gateway's API key"),
        (
            402,
            b'{"error":{"message":"Insufficient Balance"}}',
            429,
            "insufficient_quota",
            "gateway's account is out of credit",
        ),
        (400, "error-400-context-length.json", 400, "context_length_exceeded", "1048565 tokens"),
        (400, "error-400-unknown-model.json", 404, "model_not_found", "deepseek-v9-nonexistent"),
        (422, "error-400-deserialize.json", 400, "invalid_request_error", "unknown variant"),
        (400, b"Failed to parse the request body", 400, None, "Failed to parse"),
        (404, b"", 502, "upstream_wrong_url", "base_url"),
        (302, b"", 502, "upstream_wrong_url", "HTTP 302"),
        (413, b"<html>Too large</html>", 413, None, "HTTP 413"),
        (429, b"Too many requests.", 429, "rate_limit_exceeded", "Too many"),
        (502, b"<html><h1>Bad gateway</h1></html>", 502, "upstream_error", "HTTP 502"),
        (522, b"\xff\xfe", 502, "upstream_error", ""),
        (503, b"", 503, "upstream_overloaded", "HTTP 503"),
    ],
)
def test_upstream_errors_are_translated(status, body, ours, code, said, gateway, upstream):
    body = recorded(body) if isinstance(body, str) else body
    headers = {"content-type": "application/octet-stream", "location": upstream.url}
    upstream.script(Reply(status=status, body=body, headers=headers))
    reply = gateway.chat(stream=True)
    assert_valid("ErrorResponse", reply.json())
    assert (reply.status_code, reply.json()["error"]["code"]) == (ours, code)
    assert said in reply.json()["error"]["message"]
    assert "<" not in reply.text
    if status in (401, 402):
        assert reply.headers["x-should-retry"] == "false"


def test_more_than_a_hundred_streams_are_open_at_once(gateway, upstream, stack):
    upstream.answer = lambda request: Reply(delay=600)
    for _ in range(120):
        stack.enter_context(gateway.open_socket(stream=True))
    eventually(lambda: len(upstream.requests) == 120)


@pytest.mark.usefixtures("steady_clock")
def test_a_connection_is_used_again_after_a_stream_and_keeps_no_cookie(serve, host):
    seen = []

    async def app(scope, receive, send):
        seen.append((scope["client"], dict(scope["headers"]).get(b"cookie")))
        body = b'data: {"choices":[{"delta":{},"finish_reason":"length"}]}\n\ndata: [DONE]\n\n'
        await Response(body, headers={"set-cookie": "a=b"})(scope, receive, send)

    gateway = serve(base_url=host(app, lifespan="off").origin.replace("127.0.0.1", "localhost"))
    for _ in range(3):
        assert events_of(gateway.chat(stream=True))[-1] == "[DONE]"
    assert seen == [(seen[0][0], None)] * 3
