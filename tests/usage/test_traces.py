"""OpenTelemetry spans, with the real SDK and FastAPI's own instrumentation."""

import subprocess
import sys

import pytest
from fastapi import FastAPI
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from deepseek_asgi import DeepSeekMiddleware, Gateway, allow_anyone
from deepseek_asgi.testing import Reply
from tests.support.samples import user
from tests.support.servers import ASK, eventually, read_until
from tests.support.shared import recorded


@pytest.fixture
def provider():
    provider = TracerProvider(shutdown_on_exit=False)
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.spans = lambda kind: [
        each for each in exporter.get_finished_spans() if each.kind is kind
    ]
    return provider


@pytest.fixture(params=["middleware", "router"])
def traced(request, host, provider):
    gateway = Gateway(tracer_provider=provider, max_retries=1)
    app = FastAPI(telemetry={"tracer_provider": provider})
    if request.param == "router":
        app.include_router(gateway.router(caller=lambda: "ann"), prefix="/v1")
    else:
        app.add_middleware(DeepSeekMiddleware, auth=allow_anyone, gateway=gateway)
    return host(app)


def spans_of(provider):
    """The one request's span, and those of its upstream calls."""
    [request] = eventually(lambda: provider.spans(SpanKind.SERVER))
    return request, eventually(lambda: provider.spans(SpanKind.CLIENT))


def test_a_call_is_a_client_span_with_no_text(traced, provider, upstream, stream):
    upstream.script(Reply("Private answer", reasoning="Private thought"))
    reply = traced.chat([user("Private question")], model="deepseek-reasoner", stream=stream)
    request, [span] = spans_of(provider)
    assert (span.name, span.parent.span_id) == ("chat deepseek-flash", request.context.span_id)
    assert request.start_time <= span.start_time < span.end_time
    assert span.status.status_code is request.status.status_code is StatusCode.UNSET
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "deepseek",
        "gen_ai.request.model": "deepseek-flash",
        "gen_ai.request.stream": stream,
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.output_tokens": 4,
        "gen_ai.usage.reasoning.output_tokens": 2,
        "server.address": "127.0.0.1",
        "deepseek_asgi.changes": ("retired-model",),
        "deepseek_asgi.request_id": reply.headers["x-request-id"],
    }
    assert {name: span.attributes[name] for name in expected} == expected
    assert ("gen_ai.response.time_to_first_chunk" in span.attributes) == stream
    assert "Private" not in span.to_json()


def test_cache_hits_are_part_of_the_input(traced, provider, upstream):
    body = recorded("chat-stream-plain.sse").replace(b'"cached_tokens":0', b'"cached_tokens":3')
    upstream.script(Reply(body=body))
    traced.chat(stream=True)
    _, [span] = spans_of(provider)
    assert span.attributes["gen_ai.usage.cache_read.input_tokens"] == 3
    assert span.attributes["gen_ai.usage.input_tokens"] > 3


def test_each_retry_and_choice_has_a_span(traced, provider, upstream):
    upstream.script(Reply("Private reason", status=503))
    traced.chat(n=2)
    request, spans = spans_of(provider)
    assert sorted(span.attributes.get("error.type", "") for span in spans) == [
        "",
        "",
        "upstream_overloaded",
    ]
    assert {span.parent.span_id for span in spans} == {request.context.span_id}
    assert not any("Private" in span.to_json() for span in spans)


@pytest.mark.parametrize("path", ["/chat/completions", "/responses"])
def test_a_cut_stream_is_an_error_in_both_spans(path, traced, provider, upstream):
    upstream.script(Reply("One two three", fault="cut", after=5))
    assert traced.post(path, messages=ASK, input="Hi", stream=True).status_code == 200
    request, [span] = spans_of(provider)
    for each in (request, span):
        assert each.status.status_code is StatusCode.ERROR
        assert each.attributes["error.type"] == "upstream_cut_short"


def test_a_call_that_the_client_left_is_not_ok(traced, provider, upstream):
    upstream.script(Reply("One two", reasoning="", fault="stall", after=2))
    with traced.open_socket(stream=True) as connection:
        read_until(connection, b"One")
    request, [span] = spans_of(provider)
    assert (span.attributes["error.type"], span.parent.span_id) == (
        "cancelled",
        request.context.span_id,
    )


async def test_the_apps_own_call_is_under_its_span_and_leaves_that_alone(provider, upstream):
    upstream.script(Reply("One two", fault="cut", after=2))
    async with Gateway(tracer_provider=provider) as gateway:
        with provider.get_tracer("host").start_as_current_span("job") as job:
            client = gateway.openai("ann")
            await client.models.list()
            with pytest.raises(Exception, match="cut off"):
                async for _ in await client.chat.completions.create(
                    model="deepseek-flash", messages=ASK, stream=True
                ):
                    pass
    [span] = provider.spans(SpanKind.CLIENT)
    assert (span.parent.span_id, job.status.status_code) == (job.context.span_id, StatusCode.UNSET)


PROGRAM = """
import sys
from starlette.testclient import TestClient
from deepseek_asgi import allow_anyone, create_app

client = TestClient(create_app(auth=allow_anyone))
client.post("/v1/completions", json={"model": "deepseek-flash", "prompt": "1,"})
assert not [name for name in sys.modules if name.startswith("opentelemetry")]

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export

trace.set_tracer_provider(TracerProvider())
trace.get_tracer_provider().add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
client.post("/v1/completions", json={"model": "deepseek-flash", "prompt": "1,"})
"""


def test_nothing_is_imported_until_the_host_sets_opentelemetry_up(upstream):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    assert output.count('"name": "text_completion deepseek-flash"') == 1


@pytest.mark.parametrize("status", [401, 402, 403])
def test_the_gateways_own_account_failures_are_logged_as_errors(status, gateway, upstream, caplog):
    upstream.script(Reply("No.", status=status))
    gateway.chat()
    [logged] = [each for each in caplog.records if each.levelname == "ERROR"]
    assert "the gateway's" in logged.message
