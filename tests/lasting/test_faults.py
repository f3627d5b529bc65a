"""Background runs whose replica stops, or whose store lets them down."""

import asyncio
import os
import signal
import sqlite3
import sys
import threading
from contextlib import closing

import pytest

from deepseek_asgi import Gateway, MemoryStore, SQLiteStore
from deepseek_asgi.state import event_log
from deepseek_asgi.state.store import StoreError
from deepseek_asgi.testing import Reply
from tests.lasting.conftest import (
    STALLED,
    WORDS,
    assert_numbered,
    ended,
    follow,
    is_text,
    leave_in_mid_answer,
    text_of,
)
from tests.support.servers import TIMEOUT, Client, eventually, free_port, is_listening
from tests.support.shared import assert_valid

HOSTS = """
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Mount
from deepseek_asgi import DeepSeekMiddleware, Gateway, allow_anyone, create_app

gateway = Gateway(on_usage=lambda usage: print(f"on_usage={usage.outcome}", flush=True))
plain = Starlette(middleware=[Middleware(DeepSeekMiddleware, auth=allow_anyone, gateway=gateway)])
mounted = Starlette(routes=[Mount("", create_app(auth=allow_anyone, gateway=gateway))])
routed = FastAPI()
routed.include_router(gateway.router(caller=allow_anyone), prefix="/v1")
"""
SERVERS = {
    "uvicorn": "uvicorn hosts:{app} --port {port}",
    "hypercorn": "hypercorn hosts:{app} --bind 127.0.0.1:{port} --workers 0",
}


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture
def process_replica(upstream, spawn, stack, tmp_path, url):
    (tmp_path / "hosts.py").write_text(HOSTS)

    def start(server="uvicorn", app="plain", grace=20):
        port = free_port()
        command = SERVERS[server].format(app=app, port=port).split()
        variables = {"DEEPSEEK_ASGI_STORE": url, "DEEPSEEK_ASGI_SHUTDOWN_GRACE": str(grace)}
        process = spawn(sys.executable, "-m", *command, **variables)
        process.wait_for(lambda: is_listening(port))
        client = stack.enter_context(closing(Client(f"http://127.0.0.1:{port}")))
        client.process = process
        return client

    return start


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(event_log, "LEASE_SECONDS", 2)


def freeze(pid, url):
    """Stop a replica between its writes. In the midst of one, it would keep the file locked."""
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=TIMEOUT)) as database:
        database.execute("BEGIN IMMEDIATE")
        os.kill(pid, signal.SIGSTOP)
        os.waitpid(pid, os.WUNTRACED)


@pytest.mark.parametrize("app", ["plain", "mounted", "routed"])
def test_sigterm_lets_a_run_finish(process_replica, serve, url, upstream, app):
    finish_after_sigterm(process_replica("uvicorn", app), serve(store=url), upstream)


@pytest.mark.parametrize("app", ["plain", "routed"])
def test_the_lifespan_does_so_under_another_server(process_replica, serve, url, upstream, app):
    finish_after_sigterm(process_replica("hypercorn", app), serve(store=url), upstream)


def finish_after_sigterm(stopping, other, upstream):
    upstream.script(Reply(WORDS, pace=0.03))
    response_id = stopping.respond(background=True).json()["id"]
    stopping.process.popen.terminate()
    stopping.process.popen.wait(TIMEOUT)
    assert text_of(other.http.get(f"/v1/responses/{response_id}").json()) == WORDS
    assert stopping.process.output.count("on_usage=completed") == 1
    assert "Traceback" not in stopping.process.output


@pytest.mark.parametrize(("server", "app"), [("uvicorn", "mounted"), ("hypercorn", "plain")])
def test_a_run_that_outlasts_its_grace_has_failed_when_the_replica_is_gone(
    process_replica, serve, url, upstream, server, app
):
    stopping, other = process_replica(server, app, grace=0.2), serve(store=url)
    upstream.script(STALLED)
    response_id = leave_in_mid_answer(stopping, background=True)[0]["response"]["id"]
    stopping.process.popen.terminate()
    stopping.process.popen.wait(TIMEOUT)
    response = other.http.get(f"/v1/responses/{response_id}").json()
    assert (response["status"], text_of(response)[:5]) == ("failed", "word0")
    assert follow(other, response_id)[-2]["code"] == "shutting_down"
    assert stopping.process.output.count("on_usage=failed") == 1


def test_the_run_of_a_killed_replica_fails_with_its_text_and_frees_its_place(
    process_replica, serve, url, upstream, monkeypatch
):
    killed = process_replica()
    other = serve(store=url, max_background_per_caller=1, background_ttl=3)
    upstream.script(STALLED)
    seen = leave_in_mid_answer(killed, background=True)
    response_id = seen[0]["response"]["id"]
    assert other.respond(background=True).status_code == 429
    killed.process.popen.kill()
    killed.process.popen.wait(TIMEOUT)
    monkeypatch.setattr(event_log, "LEASE_SECONDS", 1)

    events = seen + follow(other, response_id, seen[-1]["sequence_number"])
    assert_numbered(events)
    assert_valid("ResponseStreamEvent", *events)
    assert (events[-2]["code"], events[-1]["response"]["status"]) == ("response_lost", "failed")
    assert text_of(events[-1]["response"]) == "".join(e["delta"] for e in events if is_text(e))
    assert other.respond(background=True).status_code == 200
    path = f"/v1/responses/{response_id}"
    eventually(lambda: other.http.get(f"{path}?stream=true").status_code == 400)
    assert other.http.get(path).json()["status"] == "failed"


def test_a_replica_that_wakes_after_it_was_given_up_cannot_complete_its_run(
    process_replica, serve, url, upstream, short_lease
):
    frozen, other = process_replica(), serve(store=url)
    is_frozen = threading.Event()
    upstream.answer = lambda request: is_frozen.wait(TIMEOUT) and Reply(WORDS)
    conversation = other.openai.conversations.create().id
    response_id = frozen.respond(background=True, conversation=conversation).json()["id"]
    eventually(lambda: upstream.requests)
    try:
        freeze(frozen.process.popen.pid, url)
        is_frozen.set()
        assert ended(other, response_id)["status"] == "failed"
    finally:
        os.kill(frozen.process.popen.pid, signal.SIGCONT)
    frozen.process.wait_for(lambda: frozen.process.output.count("on_usage=failed"))
    assert ended(frozen, response_id)["status"] == "failed"
    assert other.openai.conversations.items.list(conversation).data == []


@pytest.mark.usefixtures("steady_clock")
def test_a_silent_run_keeps_its_lease(serve, upstream, short_lease):
    gateway = serve()
    upstream.script(Reply("Late.", queue=3))
    response_id = gateway.respond(background=True).json()["id"]
    assert text_of(ended(gateway, response_id)) == "Late."


@pytest.mark.parametrize("is_made", [False, True], ids=["refused", "made-but-unanswered"])
def test_writes_that_fail_leave_no_gap_and_no_repeat(serve, upstream, is_made):
    store = MemoryStore()
    write = store.logs.write
    outcomes = []

    async def unreliable(changes):
        is_streaming = any(change.expected and change.log.kind == "events" for change in changes)
        outcomes.append(is_streaming and len(outcomes) % 2)
        if not outcomes[-1]:
            return await write(changes)
        if is_made:
            await write(changes)
        raise StoreError("no answer in time")

    store.logs.write = unreliable
    gateway = serve(store=store)
    upstream.script(Reply(WORDS, pace=0.02))
    events = follow(gateway, gateway.respond(background=True).json()["id"])
    assert_numbered(events)
    assert "".join(event["delta"] for event in events if is_text(event)) == WORDS
    assert events[-1]["type"] == "response.completed"
    assert sum(outcomes) >= 2


def test_a_run_and_its_reader_ride_out_a_restart_of_the_store(serve, upstream, redis):
    one, other = serve(store=redis.url), serve(store=redis.url)
    upstream.script(Reply(WORDS, pace=0.03))
    restarts = []

    def restart_once(event):
        if is_text(event) and not restarts:
            restarts.append(event)
            redis.stop()
            redis.start()

    events = follow(other, one.respond(background=True).json()["id"], until=restart_once)
    assert_numbered(events)
    assert text_of(events[-1]["response"]) == WORDS
    assert restarts


@pytest.mark.parametrize(("method", "rest"), [("POST", "/cancel"), ("DELETE", "")])
def test_a_replica_far_from_the_store_can_stop_a_run_that_never_pauses(
    serve, upstream, url, method, rest
):
    far = SQLiteStore(url.removeprefix("sqlite:///"))
    write = far.logs.write

    async def slow(changes):
        await asyncio.sleep(0.2)
        return await write(changes)

    far.logs.write = slow
    one, other = serve(store=url), serve(store=far)
    upstream.script(Reply(WORDS * 100, pace=0.01))
    response_id = leave_in_mid_answer(one, background=True)[0]["response"]["id"]
    assert other.http.request(method, f"/v1/responses/{response_id}{rest}").status_code == 200
    eventually(lambda: upstream.requests[0].disconnected and not one.pipeline.runs)
    assert one.http.get(f"/v1/responses/{response_id}").is_success == (method == "POST")


class HeldAtTheEnd(MemoryStore):
    """Holds back the write of a finished response, until it is released."""

    def __init__(self):
        super().__init__()
        self.is_holding, self.is_released = threading.Event(), threading.Event()

    async def put(self, caller_id, entries, ttl):
        if any(key.startswith("r:") for key in entries):
            self.is_holding.set()
            await asyncio.to_thread(self.is_released.wait, TIMEOUT)
        await super().put(caller_id, entries, ttl)


def test_a_response_that_is_deleted_as_it_is_stored_does_not_come_back(serve):
    store = HeldAtTheEnd()
    gateway = serve(store=store)
    response_id = gateway.respond(background=True).json()["id"]
    eventually(store.is_holding.is_set)
    gateway.openai.responses.delete(response_id)
    store.is_released.set()
    eventually(lambda: not gateway.pipeline.runs)
    assert gateway.http.get(f"/v1/responses/{response_id}").status_code == 404


def test_one_that_is_given_up_as_it_is_stored_stays_failed(serve, monkeypatch):
    store = HeldAtTheEnd()
    gateway = serve(store=store, background_ttl=1)
    response_id = gateway.respond(background=True).json()["id"]
    eventually(store.is_holding.is_set)
    monkeypatch.setattr(event_log, "LEASE_SECONDS", 0)
    assert ended(gateway, response_id)["status"] == "failed"
    store.is_released.set()
    eventually(lambda: gateway.http.get(f"/v1/responses/{response_id}?stream=true").is_error)
    assert ended(gateway, response_id)["status"] == "failed"


def test_a_cancelled_turn_that_cannot_be_added_ends_as_failed(serve, upstream):
    store = MemoryStore()
    gateway = serve(store=store)
    conversation = gateway.openai.conversations.create().id
    upstream.script(STALLED)
    seen = leave_in_mid_answer(gateway, background=True, conversation=conversation)
    write = store.logs.write

    async def without_conversations(changes):
        if changes[0].log.kind == "conversation":
            raise StoreError("down")
        return await write(changes)

    store.logs.write = without_conversations
    response_id = seen[0]["response"]["id"]
    assert gateway.http.post(f"/v1/responses/{response_id}/cancel").status_code == 409
    assert follow(gateway, response_id)[-2]["code"] == "store_unavailable"


def test_a_store_that_is_down_does_not_hold_up_the_exit(command, upstream, redis):
    stopping = command("--store", redis.url, DEEPSEEK_ASGI_SHUTDOWN_GRACE="0")
    upstream.script(STALLED)
    leave_in_mid_answer(stopping, background=True)
    redis.stop()
    stopping.process.popen.terminate()
    stopping.process.popen.wait(TIMEOUT)
    assert stopping.process.output.count("error=shutting_down") == 1
    assert "Traceback" not in stopping.process.output
    assert "timeout graceful shutdown exceeded" not in stopping.process.output


async def test_closing_the_gateway_ends_and_reports_a_run_whose_hook_is_slow(upstream):
    records, is_released = [], asyncio.Event()

    async def after(turn, answer):
        await is_released.wait()

    async def on_usage(record):
        records.append(record)
        is_released.set()

    upstream.script(STALLED)
    async with Gateway(after=after, on_usage=on_usage) as gateway:
        responses = gateway.openai("ann").responses
        queued = await responses.create(model="deepseek-flash", input="Hi", background=True)
    assert [record.error for record in records] == ["shutting_down"]
    assert (await responses.retrieve(queued.id)).status == "failed"
