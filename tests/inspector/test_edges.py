"""Requests that are still running, cut off, no JSON, or too large to compare."""

import asyncio
import logging
import threading

import pytest
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from deepseek_asgi import allow_anyone, create_app
from deepseek_asgi.cli.inspector import Inspector, curl, journal, text_diff
from deepseek_asgi.cli.inspector.alignment import MAX_COMPARISONS, align
from deepseek_asgi.cli.inspector.capture import Head
from deepseek_asgi.cli.inspector.messages import read_message
from deepseek_asgi.cli.inspector.outline import Entry, Value
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.settings import CommandSettings
from deepseek_asgi.testing import Reply
from tests.lasting.conftest import STALLED, follow, is_text
from tests.support.samples import assistant, call, user
from tests.support.servers import TIMEOUT, eventually, read_until

SOCKET = Head("GET", "/v1/responses", is_websocket=True, anthropic_version=None)


@pytest.fixture
def inspector(upstream):
    app = create_app(auth=allow_anyone)._gateway_app
    return Inspector(app, app, CommandSettings())


def test_the_page_takes_no_websocket(inspector):
    with (
        pytest.raises(WebSocketDisconnect),
        TestClient(inspector).websocket_connect(inspector.path),
    ):
        pass


async def test_a_refusal_does_not_wait_for_the_body_of_a_client_that_has_left(inspector):
    messages, sent = [{"type": "http.disconnect"}], asyncio.Queue()

    async def receive():
        return messages.pop()

    scope = {"type": "http", "method": "POST", "path": "/v1/none", "query_string": b""}
    await inspector({**scope, "headers": [(b"content-length", b"9")]}, receive, sent.put)
    assert (sent.get_nowait()["status"], messages) == (404, [])


def test_a_search_finds_what_a_running_request_has_said_since_the_last_one(inspect, upstream):
    may_ask = threading.Event()
    gateway = inspect(before=lambda turn: may_ask.wait(TIMEOUT))
    upstream.script("Seven.")
    with gateway.open_socket() as connection:
        [row] = eventually(lambda: gateway.inspector.get("requests"))
        assert gateway.inspector.get("search", text="seven") == []
        may_ask.set()
        read_until(connection, b"Seven.")
    gateway.inspector.latest()
    assert gateway.inspector.get("search", text="seven") == [row["request_id"]]


def test_a_request_that_is_pushed_out_as_it_runs_does_not_come_back(inspect, upstream, monkeypatch):
    monkeypatch.setattr(journal, "MAX_REQUESTS", 1)
    records = []
    gateway = inspect(on_usage=records.append)
    upstream.script(Reply(fault="stall"))
    with gateway.open_socket():
        eventually(lambda: upstream.requests)
        newest = gateway.chat().headers["x-request-id"]
    eventually(lambda: len(records) == 2)
    assert [row["request_id"] for row in gateway.inspector.get("requests")] == [newest]


def test_a_cancelled_background_response_shows_what_it_had_written(gateway, upstream):
    upstream.script(STALLED)
    reply = gateway.respond(background=True)
    follow(gateway, reply.json()["id"], until=is_text)
    gateway.openai.responses.cancel(reply.json()["id"])
    shown = gateway.inspector.get(f"{reply.headers['x-request-id']}/progress")
    assert shown["summary"]["answer"].startswith("word0")


@pytest.mark.parametrize(("path", "body"), [("chat/completions", "[1, 2]"), ("none", "Hello")])
def test_a_refused_body_with_no_place_to_blame_is_shown_from_its_start(path, body, gateway):
    assert gateway.http.post(f"/v1/{path}", content=body).is_client_error
    excerpt = gateway.inspector.latest()["excerpt"]
    assert (excerpt["before"], excerpt["marked"], excerpt["after"]) == ("", "", body)


def test_stored_items_that_are_joined_into_one_message_still_come_from_the_store(inspect, upstream):
    gateway = inspect(responses_via_chat=True)
    upstream.script(Reply("Seven.", reasoning="Count them."))
    gateway.respond("More?", previous_response_id=gateway.respond().json()["id"])
    rows = gateway.inspector.latest()["sections"]["messages"]["rows"]
    assert [(row["title"], row["origin"]) for row in rows] == [
        ("user", "store"),
        ("assistant", "store"),
        ("user", None),
    ]


def test_curl_sends_a_sockets_message_that_is_no_json_as_it_is():
    assert curl.command(SOCKET, b"Hello", CommandSettings()).endswith("--data-raw Hello")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"host": "::", "port": 80}, "'http://[::1]:80/v1/responses'"),
        ({"own_keys": True}, '-H "Authorization: Bearer $DEEPSEEK_API_KEY"'),
    ],
)
def test_curl_fits_the_gateways_address_and_access(settings, expected):
    assert expected in curl.command(SOCKET, b"{}", CommandSettings(**settings))


def test_a_call_with_very_long_arguments_is_named_by_their_start():
    arguments = encode({"part": "bolt " * 100_000}).decode()
    [part] = read_message(assistant(None, tool_calls=[call("a", arguments=arguments)])).parts
    assert part.call_gist().startswith('stock({"part":"bolt bolt')


def test_a_gap_with_too_many_pairs_to_compare_is_left_unpaired():
    def entries(word, count):
        texts = [f"the {word} message number {number}" for number in range(count)]
        return [Entry("messages[]", Value(encode(user(text)))) for text in texts]

    assert finish(align(entries("old", 1), entries("new", 2))).sources == {0: 0}
    assert finish(align(entries("old", 1), entries("new", MAX_COMPARISONS + 1))).sources == {}


def test_the_difference_at_the_end_of_two_cut_excerpts_stays_marked():
    assert text_diff.compare_excerpts("seven bolts…", "seven nuts…") == (
        ["seven ", "bolts", "…"],
        ["seven ", "nuts", "…"],
    )


def test_a_cache_miss_that_has_no_price_is_logged_without_a_cost(inspect, caplog):
    caplog.set_level(logging.INFO, "deepseek_asgi.requests")
    gateway = inspect(prices={"as_of": "2027-01-15", "currency": "USD", "models": {}})
    for word in ("bolts", "nuts"):
        gateway.chat([user(f"{word} " + "and more " * 1000), assistant(), user("More?")])
    eventually(lambda: len(caplog.messages) == 2)
    assert "cache_miss=message[0] lost_tokens=~" in caplog.messages[1]
    assert "lost_cost" not in caplog.messages[1]
