"""Upstreams that answer in ways that DeepSeek doesn't."""

import json

import pytest

from deepseek_asgi.backends import transport
from deepseek_asgi.backends.base import UpstreamRequest
from deepseek_asgi.testing import Reply
from tests.support.servers import events_of

EVENTS = {"content-type": "text/event-stream"}


def stream_of(*choices):
    chunks = [json.dumps({"choices": [choice]}) for choice in choices]
    body = "".join(f"data: {data}\n\n" for data in [*chunks, "[DONE]"])
    return Reply(body=body.encode(), headers=EVENTS)


def error_of(reply):
    if reply.status_code == 200:
        return events_of(reply)[-1]["error"]
    return reply.json()["error"]


def test_a_whole_reply_to_a_request_for_a_stream_is_an_error(gateway, upstream):
    whole = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    headers = {"content-type": "application/json"}
    upstream.script(Reply(body=json.dumps(whole).encode(), headers=headers))
    reply = gateway.chat(stream=True)
    assert (reply.status_code, error_of(reply)["code"]) == (502, "upstream_malformed")
    assert "a stream was asked for" in error_of(reply)["message"]


def test_a_choice_that_is_no_object_is_an_error(gateway, upstream):
    upstream.script(stream_of("Hi"))
    assert error_of(gateway.chat(stream=True))["code"] == "upstream_malformed"


def test_a_null_does_not_wipe_out_what_an_unknown_field_has_gathered(gateway, upstream):
    pieces = [{"content": "Hi", "mood": "gl"}, {"mood": None}, {"mood": "ad"}, {"mood": None}]
    choices = [{"delta": delta} for delta in pieces]
    upstream.script(stream_of(*choices, {"delta": {}, "finish_reason": "stop"}))
    _, conversation_id = gateway.turn(True)
    gateway.chat(conversation_id=conversation_id)
    assert upstream.requests[-1].body["messages"][1]["mood"] == "glad"


@pytest.mark.parametrize(
    ("bound", "stream", "message"),
    [("MAX_REPLY_BYTES", False, "longer than 1000"), ("MAX_STREAM_BYTES", True, "does not end")],
)
def test_an_answer_without_end_is_cut_off(bound, stream, message, gateway, upstream, monkeypatch):
    monkeypatch.setattr(transport, bound, 1000)
    upstream.script(Reply("word " * 2000))
    error = error_of(gateway.chat(stream=stream))
    assert error["code"] == "upstream_malformed"
    assert message in error["message"]


def test_a_retry_after_that_is_neither_a_time_nor_a_date_is_ignored(serve, upstream):
    upstream.script(Reply("Busy.", status=503, headers={"retry-after": "soon"}), "Fine.")
    assert serve(max_retries=1).turn(False)[0].content == "Fine."


def test_a_request_shows_neither_its_key_nor_its_text():
    request = UpstreamRequest("/responses", {"input": "private"}, api_key="sk-secret")
    assert repr(request) == "UpstreamRequest('/responses')"
