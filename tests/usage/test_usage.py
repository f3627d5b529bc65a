import json
import logging
import threading
from datetime import UTC, date, datetime

import anyio
import msgspec
import pytest
from prometheus_client import CollectorRegistry
from starlette.testclient import TestClient

from deepseek_asgi import allow_anyone, api_keys, create_app
from deepseek_asgi.formats.tokens import Tokens
from deepseek_asgi.testing import Reply
from deepseek_asgi.usage.prices import DEEPSEEK_PRICES
from tests.support.servers import ASK, eventually

USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 200,
    "total_tokens": 1200,
    "prompt_cache_hit_tokens": 600,
    "completion_tokens_details": {"reasoning_tokens": 50},
}
CHUNK = {"choices": [{"delta": {"content": "a"}, "finish_reason": None}]}
LAST = {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": USAGE}
COUNTED = Reply(
    body=b"".join(b"data: %b\n\n" % json.dumps(each).encode() for each in (CHUNK, LAST))
)
PRICES = {
    "as_of": "2027-01-01",
    "currency": "CNY",
    "models": {"deepseek-flash": {"cache_hit": 1, "cache_miss": 10, "output": 100}},
}


def test_the_record_of_an_answer(serve, upstream):
    gateway = serve(prices=PRICES)
    upstream.script(COUNTED)
    reply = gateway.chat(model="deepseek-chat", stream=True)
    [record] = eventually(lambda: gateway.records)
    assert (record.request_id, record.caller, record.route) == (
        reply.headers["x-request-id"],
        "anyone",
        "chat",
    )
    assert (record.model, record.outcome, record.attempts, record.changes) == (
        "deepseek-flash",
        "completed",
        1,
        ("retired-model",),
    )
    assert (
        record.prompt_tokens,
        record.cache_hit_tokens,
        record.completion_tokens,
        record.reasoning_tokens,
    ) == (1000, 600, 200, 50)
    assert (record.cost, record.currency, record.estimated) == (pytest.approx(0.0246), "CNY", False)
    assert 0 < record.time_to_first_token <= record.duration


def test_exactly_one_record_for_each_admitted_request(serve, upstream, stream):
    gateway = serve("a", auth=api_keys({"a": "a"}), callers={"a": {"models": ["deepseek-flash"]}})
    upstream.script(
        "Fine.", "Fine.", Reply(status=503), Reply("a b", fault="cut", after=2), Reply(delay=600)
    )
    gateway.chat(key="wrong")
    gateway.chat(model="deepseek-v4-pro")
    gateway.chat(stream=stream)
    gateway.respond(stream=stream)
    gateway.chat([], stream=stream)
    gateway.chat(stream=stream)
    gateway.chat(stream=stream)
    with gateway.open_socket("a", stream=stream):
        eventually(lambda: len(upstream.requests) == 5)
    eventually(lambda: len(gateway.records) >= 6)
    assert sorted(
        (each.outcome, each.status, bool(each.prompt_tokens), each.estimated)
        for each in gateway.records
    ) == [
        ("cancelled", 499, True, True),
        ("completed", 200, True, False),
        ("completed", 200, True, False),
        ("failed", 400, False, False),
        ("failed", 502, True, True),
        ("failed", 503, False, False),
    ]


@pytest.mark.parametrize("kind", ["raises", "hangs", "awaits"])
def test_a_bad_hook_harms_no_request(kind, upstream, caplog):
    calls, released = [], threading.Event()

    def hook(record):
        calls.append(record)
        if kind == "raises":
            raise RuntimeError
        return anyio.sleep_forever() if kind == "awaits" else released.wait(60)

    body = {"model": "deepseek-flash", "messages": ASK}
    with TestClient(create_app(auth=allow_anyone, on_usage=hook)) as client:
        assert [client.post("/v1/chat/completions", json=body).status_code for _ in range(3)] == [
            200
        ] * 3
        eventually(lambda: len(calls) == 3)
        released.set()
    assert ("on_usage failed" in caplog.text) == (kind == "raises")


@pytest.mark.parametrize(
    ("when", "cost"),
    [
        ("2026-12-21T01:00", 0.966),
        ("2026-12-21T09:59", 0.966),
        ("2026-12-21T04:00", 0.483),
        ("2026-12-20T02:00", 0.483),
        ("2027-01-01T02:00", 0.483),
    ],
)
def test_peak_hours_cost_double(when, cost):
    prices = msgspec.structs.replace(DEEPSEEK_PRICES, holidays=(date(2027, 1, 1),))
    tokens = Tokens(prompt=3_000_000, cache_hit=1_000_000, completion=300_000)
    assert prices.cost(
        "deepseek-flash", tokens, datetime.fromisoformat(when).replace(tzinfo=UTC)
    ) == pytest.approx(cost)


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_one_log_line_that_a_caller_cannot_forge(log_format, serve, caplog):
    caplog.set_level(logging.INFO, "deepseek_asgi")
    gateway = serve(log_format=log_format)
    gateway.chat(model="a\n200 completed \x1b[0m")
    [line] = eventually(lambda: caplog.messages)
    assert line.isprintable()
    assert (
        json.loads(line)["status"] == 404
        if log_format == "json"
        else line.startswith("404 failed chat")
    )


def test_metrics_go_to_the_hosts_registry_with_bounded_labels(serve, upstream):
    registry = CollectorRegistry()
    gateway = serve(registry=registry)
    upstream.script(COUNTED)
    gateway.chat(stream=True)
    for number in range(5):
        gateway.chat(model=f"made-up-{number}")
    eventually(lambda: len(gateway.records) == 6)
    labels = {"model": "deepseek-flash", "kind": "cache_hit"}
    assert registry.get_sample_value("deepseek_asgi_tokens_total", labels) == 600
    labels = {"route": "chat", "model": "other", "outcome": "failed", "status": "404"}
    assert registry.get_sample_value("deepseek_asgi_requests_total", labels) == 5
    assert gateway.http.get("/metrics").status_code == 404


def test_health_is_open_and_metrics_are_guarded(serve):
    gateway = serve("wrong", auth=api_keys({"a": "a"}), healthz=True, metrics=True)
    assert [gateway.http.get(path).status_code for path in ("/healthz", "/metrics")] == [200, 401]
    assert (
        "deepseek_asgi_tokens_total"
        in gateway.http.get("/metrics", headers={"authorization": "Bearer a"}).text
    )
