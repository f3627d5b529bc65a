"""A turn is bounded and cancelled as a request is, and an idle socket is bounded too."""

import asyncio
import json
from contextlib import suppress

import pytest
from websockets.exceptions import InvalidStatus
from websockets.frames import Frame, Opcode

from deepseek_asgi.asgi import websocket
from deepseek_asgi.testing import Reply
from tests.support.samples import chunk, exactly
from tests.support.servers import eventually
from tests.websocket.conftest import ENDINGS

ENDLESS = Reply("One two three four", fault="stall", after=3)
CREATE = json.dumps({"type": "response.create", "model": "deepseek-flash", "input": "Hello"})


def test_each_turn_counts_against_the_quota(serve, upstream, connect):
    gateway = serve(callers={"*": {"requests_per_minute": 2}})
    gateway.respond()
    socket = connect(gateway)
    socket.response()
    [event] = socket.events(stream_id="main")
    assert (event["status"], event["stream_id"]) == (429, "main")
    assert event["headers"]["x-ratelimit-remaining-requests"] == "0"
    assert "retry-after" in event["headers"]
    assert len(upstream.requests) == 2


def test_a_turn_holds_a_slot_and_closing_the_socket_ends_its_call(serve, upstream, connect):
    gateway = serve(max_in_flight_per_caller=1, queue_timeout=0.05)
    upstream.script(ENDLESS)
    busy, other = connect(gateway), connect(gateway)
    busy.create()
    busy.receive()
    busy.create("This one waits, and must never be paid for.")
    assert other.error() == (429, "too_many_in_flight")

    busy.connection.close()
    eventually(lambda: upstream.requests[0].disconnected)
    eventually(lambda: "client_left" in [record.error for record in gateway.records])
    other.response()
    assert len(upstream.requests) == 2
    eventually(lambda: gateway.pipeline.buffers.total == 0 and not gateway.pipeline.runs)


def test_a_message_and_its_history_are_held_to_the_body_limit(serve, connect):
    socket = connect(serve(max_body_bytes=5000))
    assert socket.error("x" * 5000) == (413, "request_too_large")
    earlier = socket.response("x" * 3000, store=False)["id"]
    assert socket.error("x" * 3000, previous_response_id=earlier) == (413, "request_too_large")


def test_kept_histories_have_a_bound_of_their_own(serve, connect):
    gateway = serve(max_body_bytes=50_000, max_buffered_bytes=200_000)
    first, second = connect(gateway), connect(gateway)

    def is_kept(socket):
        earlier = socket.response("x" * 30_000, store=False)["id"]
        return socket.events(previous_response_id=earlier)[-1]["type"] == "response.completed"

    assert is_kept(first)
    assert not is_kept(second)
    first.connection.close()
    eventually(lambda: is_kept(second))


def test_a_client_that_stops_reading_stops_the_upstream(serve, upstream, bare_socket):
    gateway = serve(send_timeout=0.5, responses_via_chat=True)
    answer = exactly(*[chunk(content="x" * 32_000)] * 2000, stream=True)
    upstream.script(answer)
    bare_socket(gateway).sendall(Frame(Opcode.TEXT, CREATE.encode()).serialize(mask=True))
    [record] = eventually(lambda: gateway.records)
    assert (record.outcome, record.error) == ("cancelled", "client_stalled")
    eventually(lambda: upstream.requests[0].disconnected)
    # By the estimate of four bytes a token, less than half of the answer was ever read.
    assert record.completion_tokens * 4 < len(answer.body) / 2


def test_a_slow_usage_hook_does_not_hold_up_the_next_turn(serve, connect):
    records = []

    async def wait_for_both(record):
        records.append(record)
        while len(records) < 2:
            await asyncio.sleep(0.01)
        records.append("released")

    socket = connect(serve(on_usage=wait_for_both))
    socket.response()
    socket.response()
    eventually(lambda: records.count("released") == 2)


@pytest.mark.parametrize("bound", ["MAX_SOCKETS", "MAX_SOCKETS_PER_CALLER"])
def test_too_many_sockets_are_sent_to_http(serve, connect, refusal, monkeypatch, bound):
    monkeypatch.setattr(websocket, bound, 1)
    gateway = serve(auth=lambda request: request.headers.get("x-name", "ann"))
    first = connect(gateway)
    assert refusal(gateway) == (426, "too_many_websockets")
    if bound == "MAX_SOCKETS":
        assert refusal(gateway, headers={"x-name": "bob"}) == (426, "too_many_websockets")
    else:
        connect(gateway, headers={"x-name": "bob"})

    def has_room():
        with suppress(InvalidStatus):
            return connect(gateway)

    first.connection.close()
    eventually(has_room)


@pytest.mark.parametrize("is_busy", [False, True])
def test_after_an_hour_a_socket_finishes_its_turn_and_closes(
    gateway, upstream, connect, monkeypatch, is_busy
):
    upstream.script(Reply("One two three", pace=0.05))
    socket = connect(gateway)
    socket.response(generate=False)
    if is_busy:
        socket.create()
        socket.receive()
    clock = websocket.socket.monotonic
    monkeypatch.setattr(websocket.socket, "monotonic", lambda: clock() + 3600)
    if is_busy:
        assert socket.read_until(*ENDINGS)[-1]["type"] == "response.completed"
    event = socket.receive()
    assert (event["status"], event["error"]["code"]) == (400, "websocket_connection_limit_reached")
    assert socket.close_code() == 1000


@pytest.mark.usefixtures("steady_clock")
def test_messages_that_wait_get_no_turn_once_the_client_has_left(gateway, upstream, connect):
    upstream.answer = lambda request: Reply("One two three", pace=0.02)
    socket = connect(gateway)
    for _ in range(40):
        socket.create(store=False)
    socket.receive()
    socket.connection.close_socket()
    eventually(lambda: any(record.outcome == "cancelled" for record in gateway.records))
    eventually(lambda: not (gateway.pipeline.runs or gateway.pipeline.buffers.total))
    assert [record.outcome for record in gateway.records].count("cancelled") == 1


@pytest.mark.usefixtures("steady_clock")
def test_too_many_waiting_messages_close_the_socket(gateway, upstream, connect, monkeypatch):
    monkeypatch.setattr("deepseek_asgi.asgi.websocket.inbox.MAX_WAITING", 2)
    upstream.answer = lambda request: Reply("One two three", pace=0.1)
    socket = connect(gateway)
    socket.create(store=False)
    socket.receive()
    for _ in range(3):
        socket.create(store=False)
    *_, ending, error = socket.read_until("error")
    assert (ending["type"], error["error"]["code"]) == ("response.completed", "too_many_in_flight")
    assert (socket.close_code(), len(upstream.requests)) == (1008, 1)
    assert eventually(lambda: gateway.pipeline.buffers.total == 0)


def test_a_warm_up_that_is_stored_counts_as_a_request(serve, connect):
    socket = connect(serve(callers={"*": {"requests_per_minute": 1}}))
    socket.response(generate=False)
    socket.response(generate=False, store=False)
    assert socket.error(generate=False) == (429, "rate_limit_exceeded")
