"""Hooks that outlast their requests, and texts in unusual places."""

import threading

import pytest

from tests.support.samples import assistant, flat_tool, user
from tests.support.servers import TIMEOUT, eventually


@pytest.mark.usefixtures("steady_clock")
def test_a_hook_that_raises_after_its_timeout_is_logged(serve, caplog):
    is_released = threading.Event()

    def before(turn):
        is_released.wait(TIMEOUT)
        raise ValueError("too late")

    reply = serve(before=before, hook_timeout=0.05).chat()
    is_released.set()
    assert reply.json()["error"]["code"] == "hook_failed"
    eventually(lambda: "A hook raised after its request had ended." in caplog.text)


@pytest.mark.usefixtures("steady_clock")
def test_an_audit_that_is_too_far_behind_says_so(serve, caplog, monkeypatch):
    monkeypatch.setattr("deepseek_asgi.hooks.threads.MAX_WAITING", 0)
    is_released = threading.Event()
    reply = serve(after=lambda turn, answer: is_released.wait(TIMEOUT), hook_timeout=0.05).chat()
    is_released.set()
    assert reply.json()["error"]["code"] == "hook_failed"
    assert "A hook is too far behind" in caplog.text


def test_a_turn_shows_none_of_its_text_in_a_log(serve):
    shown = []
    reply = serve(before=lambda turn: shown.append(repr(turn))).chat([user("A secret.")])
    assert shown == [f"Turn(request_id={reply.headers['x-request-id']!r})"]


def test_only_the_descriptions_of_added_tools_are_rewritten(serve, upstream):
    added = {"type": "additional_tools", "tools": [flat_tool(description="Counts.")]}
    gateway = serve(before=lambda turn: turn.map_text(str.upper))
    assert gateway.respond([added, user("Bolts?")]).status_code == 200
    sent = str(upstream.requests[0].body)
    assert "COUNTS." in sent
    assert "'required': ['part']" in sent


def test_a_compaction_item_with_nothing_to_rewrite_is_opened(serve, upstream):
    upstream.script("Seven bolts are left.")
    output = serve().post("/responses/compact", input=[user(), assistant()]).json()["output"]
    gateway = serve(before=lambda turn: turn.map_text(lambda text: text.replace("nuts", "pins")))
    assert gateway.respond([*output, user("And nuts?")]).status_code == 200
    sent = str(upstream.requests[-1].body)
    assert "Seven bolts are left." in sent
    assert "And pins?" in sent


def test_a_built_in_function_with_no_signature_is_taken_as_a_hook(serve):
    assert serve(before=str).chat().status_code == 200
