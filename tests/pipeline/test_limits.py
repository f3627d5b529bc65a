"""The limits on what a request holds, and how large requests share the gateway."""

import asyncio
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepseek_asgi import GatewayError
from deepseek_asgi.asgi.sse import Frame
from deepseek_asgi.formats import limits, sizes
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import encode, replace_lone_surrogates
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.pipeline import pacing
from deepseek_asgi.testing import Reply
from tests.repairs.repairing import read
from tests.support.samples import assistant, call_item, calling, flat_tool, tool, user
from tests.support.servers import events_of, eventually

TEXT_PART = {"type": "text", "text": "a"}


def namespace(count, **fields):
    tools = [flat_tool(f"t{n}") for n in range(count)]
    return {"type": "namespace", "name": "group", "tools": tools, **fields}


def allowing(count):
    return {"type": "allowed_tools", "tools": [{"type": "function", "name": "a"}] * count}


@pytest.mark.parametrize(
    ("limit", "said", "request_with"),
    [
        (limits.MAX_ITEMS, "messages", lambda n: {"messages": [user("a")] * n}),
        (limits.MAX_ITEMS, "items", lambda n: {"input": [user("a")] * n}),
        (limits.MAX_PARTS, "parts", lambda n: {"messages": [user([TEXT_PART] * n)]}),
        (limits.MAX_CALLS, "calls", lambda n: {"messages": [calling(*map(str, range(n)))]}),
        (limits.MAX_CALLS, "calls", lambda n: {"input": [call_item("a")] * n}),
        (
            limits.MAX_CALLS,
            "calls",
            lambda n: {"messages": [assistant(function_call={"name": "a"})] * n},
        ),
        (limits.MAX_TOOLS, "tools", lambda n: {"messages": [user()], "tools": [tool()] * n}),
        (
            limits.MAX_TOOLS,
            "tools",
            lambda n: {"messages": [user()], "functions": [{"name": "a"}] * n},
        ),
        (limits.MAX_TOOLS, "tools", lambda n: {"input": "a", "tools": [namespace(n - 1)]}),
        (
            limits.MAX_TOOLS,
            "tools",
            lambda n: {"input": [{"type": "additional_tools", "tools": [flat_tool()] * n}]},
        ),
        (limits.MAX_TOOLS, "allowed tools", lambda n: {"input": "a", "tool_choice": allowing(n)}),
        (
            limits.MAX_NAMESPACE_CHARACTERS // 1000,
            "namespaces",
            lambda n: {"input": "a", "tools": [namespace(1000, description="x" * (n - 5))]},
        ),
        (limits.MAX_VALUES, "JSON values", lambda n: {"input": "a", "extra": [0] * (n - 4)}),
    ],
)
def test_a_request_at_a_limit_is_served_and_one_over_it_is_told_so(
    limit, said, request_with, serve, upstream
):
    gateway = serve(profile="generic")
    upstream.judge = lambda request: Reply(status=418)
    path = "/responses" if "input" in request_with(1) else "/chat/completions"
    assert gateway.post(path, **request_with(limit)).status_code == 418
    reply = gateway.post(path, **request_with(limit + 1))
    error = reply.json()["error"]
    assert (reply.status_code, error["code"], len(upstream.requests)) == (
        413,
        "request_too_large",
        1,
    )
    assert said in error["message"]


@pytest.mark.parametrize("value", [b"{}", b"9" * 4000], ids=["objects", "long numbers"])
def test_too_many_values_are_refused_before_they_are_decoded(value):
    body = b'{"extra": [%b]}' % b",".join([value] * (8_000_000 // len(value)))
    tracemalloc.start()
    try:
        with pytest.raises(GatewayError, match="JSON values"):
            read(CHAT, body)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(body) / 2


def test_marks_inside_text_are_not_values(gateway, upstream):
    table = '[{"a\\": 1},\\' * limits.MAX_VALUES
    assert gateway.chat([user(table)]).status_code == 200
    assert upstream.requests[0].body["messages"] == [user(table)]


JSON_VALUES = st.recursive(
    st.text('\\",[{a\n', max_size=6) | st.integers(0, 99),
    lambda inner: (
        st.lists(inner, min_size=1) | st.dictionaries(st.text('\\",a'), inner, min_size=1)
    ),
)


@given(JSON_VALUES, st.integers(1, 9))
def test_values_are_counted_alike_wherever_a_window_ends(value, window_bytes):
    inner_values = sizes.measure(value).values - 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizes, "WINDOW_BYTES", window_bytes)
        assert not finish(sizes.has_more_values(encode(value), inner_values))
        assert finish(sizes.has_more_values(encode(value), inner_values - 1))


@pytest.mark.parametrize(("number", "values"), [(7, 1), (0.5, 5), (1e308, 5), (10**45, 101)])
def test_slow_numbers_count_as_more_values(number, values):
    assert sizes.measure(number).values == values
    assert finish(sizes.has_more_values(encode([number]), values - 1))
    assert not finish(sizes.has_more_values(encode([number]), values))


def test_floats_reach_the_upstream_exactly_and_infinity_is_refused(gateway, upstream):
    floats = [1e308, 5e-324, -0.1, 8.98846567431158e307]
    assert gateway.chat(extra=floats).status_code == 200
    assert upstream.requests[0].body["extra"] == floats
    reply = gateway.http.post("/v1/chat/completions", content=b'{"extra": 1e999}')
    assert (reply.status_code, "out of range" in reply.text) == (400, True)


def test_a_resumed_history_counts_toward_the_limits(gateway, upstream):
    upstream.judge = lambda request: None
    half = [user("a")] * (limits.MAX_ITEMS // 2)
    stored_id = gateway.chat(half).json()["conversation_id"]
    assert gateway.chat(half, conversation_id=stored_id).status_code == 413


def test_an_item_that_is_named_many_times_counts_each_time(gateway):
    stored = gateway.respond([user() | {"extra": [0] * 1000}]).json()
    [item] = gateway.http.get(f"/v1/responses/{stored['id']}/input_items").json()["data"]
    reply = gateway.respond([{"type": "item_reference", "id": item["id"]}] * 1000)
    assert (reply.status_code, "JSON values" in reply.text) == (413, True)


@pytest.mark.parametrize("text", ["\n" * 250_001, "a" * 8_000_001], ids=["lines", "characters"])
def test_a_single_prompt_has_limits_of_its_own(text, serve):
    reply = serve(backend="prompt").chat([user(text)])
    assert (reply.status_code, "for a single prompt" in reply.text) == (413, True)


@pytest.mark.parametrize(
    ("fields", "fits"),
    [
        ({"messages": [user("x" * 100_000)]}, True),
        ({"messages": [user("x" * 100_000 + "🐋")]}, False),
        ({"messages": [user("x" * 100_000)], "n": 8}, False),
        ({"extra": [{}] * 20_000}, False),
        ({"extra": {"x" * 100_000 + "🐋": 1}}, False),
    ],
)
def test_a_body_is_counted_by_the_memory_that_it_takes(fields, fits, serve, upstream):
    gateway = serve(max_body_bytes=150_000, max_buffered_bytes=500_000)
    upstream.script(Reply(fault="stall"))
    with gateway.open_socket(**fields):
        # Alone, it is always served.
        eventually(lambda: upstream.requests)
        assert gateway.chat(**fields).status_code == (200 if fits else 503)
    eventually(lambda: gateway.pipeline.buffers.total == 0)


async def test_other_work_goes_between_the_steps_of_long_work(monkeypatch):
    monkeypatch.setattr(pacing, "TURN_SECONDS", 0)
    pacer, order = pacing.Pacer(), []

    def steps(name):
        for _ in range(3):
            yield
            order.append(name)
            asyncio.get_running_loop().call_soon(order.append, "-")
        return name

    works = [pacer.finish(name, steps(name)) for name in "ab"]
    assert await asyncio.gather(*works) == ["a", "b"]
    assert "".join(order) == "a-b-a-b-a-b-"


@pytest.mark.parametrize(("seconds", "expected"), [(0.015, ("aab", 2)), (0.0005, ("aaaab", 0))])
async def test_a_callers_costly_requests_share_a_turn(seconds, expected, monkeypatch):
    pacer, seen, clock = pacing.Pacer(), [], [0.0]
    monkeypatch.setattr(pacing, "monotonic", lambda: clock[0])

    def one_step(name):
        yield from ()
        clock[0] += seconds
        seen.append(name)
        asyncio.get_running_loop().call_soon(seen.append, "-")

    await asyncio.gather(*(pacer.finish(name, one_step(name)) for name in "aaaab"))
    first_pass, _, rest = "".join(seen).partition("-")
    assert (first_pass, rest.count("a")) == expected


def test_a_large_request_takes_turns_and_a_small_one_need_not(gateway, monkeypatch):
    pauses = []

    async def pause():
        pauses.append(True)

    monkeypatch.setattr(pacing, "TURN_SECONDS", 1000)
    monkeypatch.setattr(gateway.pipeline.pacer, "pause", pause)
    assert (gateway.chat().status_code, pauses) == (200, [])
    assert gateway.chat([user("x" * 2_000_000)]).status_code == 200
    assert len(pauses) > 3


def test_events_that_echo_a_large_request_are_sent_one_at_a_time(gateway, monkeypatch):
    echoes = []

    def frame(encoded):
        echoes.append(encoded.count(b'"instructions":"x'))
        return Frame(encoded)

    monkeypatch.setattr("deepseek_asgi.asgi.connection.Frame", frame)
    events = events_of(gateway.respond(instructions="x" * 2_000_000, stream=True))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert (max(echoes), sum(echoes)) == (1, 3)


def test_lone_surrogates_are_replaced_in_steps():
    body = json.dumps("\ud83d\\🐋" * 30_000).encode()
    assert len(list(replace_lone_surrogates(body))) > 3
    assert json.loads(finish(replace_lone_surrogates(body))) == "\ufffd\\🐋" * 30_000
