"""Files where there can be none, too many of them, and uploads that a shutdown cuts off."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from deepseek_asgi import Caller, DeepSeekClient, Failover, Gateway, GatewayError
from deepseek_asgi.pipeline.files import copies, references
from deepseek_asgi.state.store import StoreError
from tests.documents.conftest import by_id, error_of, inline, post_file
from tests.support.samples import user
from tests.support.servers import TIMEOUT, eventually


def test_a_text_completion_is_served_with_files_allowed(serve):
    assert serve(allow_files=True).post("/completions", prompt="def").status_code == 200


def test_a_caller_whose_upstreams_have_no_files_api_cannot_upload(serve, upstream):
    # A caller's own key is for the first upstream alone.
    backend = Failover([DeepSeekClient("", upstream.url, profile="generic"), DeepSeekClient()])
    caller = Caller("ann", deepseek_key="sk-of-ann")
    reply = post_file(serve(allow_files=True, backend=backend, auth=lambda request: caller))
    assert error_of(reply)[:2] == (400, "unsupported_value")
    assert "Files API" in reply.text


def test_a_request_may_name_only_so_many_files(serve):
    parts = [by_id(f"file-{number}") for number in range(references.MAX_IDS + 1)]
    reply = serve(allow_files=True).respond([user(parts)])
    assert reply.status_code == 400
    assert "at most 1000 files" in reply.text


async def test_closing_the_gateway_ends_an_upload_that_hangs(valve, monkeypatch):
    monkeypatch.setattr(copies, "CLOSE_SECONDS", 0.05)
    valve.is_open.clear()
    async with Gateway(backend=valve, allow_files=True) as gateway:
        responses = gateway.openai("ann").responses
        tasks_before = asyncio.all_tasks()
        call = asyncio.create_task(
            responses.create(model="deepseek-flash", input=[user([inline()])])
        )
        async with asyncio.timeout(TIMEOUT):
            while not valve.uploads:
                await asyncio.sleep(0.01)
    with pytest.raises(openai.APIStatusError) as failed:
        await call
    assert failed.value.status_code == 503
    assert not [task for task in asyncio.all_tasks() - tasks_before if "upload" in repr(task)]


def test_a_file_that_can_be_neither_bound_nor_deleted_is_logged(
    ann, store, valve, monkeypatch, caplog
):
    async def fail(changes):
        valve.failure = lambda: GatewayError(500, "It is down.")
        raise StoreError("it is down")

    monkeypatch.setattr(store.logs, "write", fail)
    assert error_of(post_file(ann))[:2] == (503, "store_unavailable")
    assert "belongs to no caller, and could not be deleted" in caplog.text


def test_the_wait_for_another_requests_upload_has_an_end(ann, valve, monkeypatch):
    valve.is_open.clear()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(ann.respond, [user([inline()])])
        eventually(lambda: valve.uploads)
        monkeypatch.setattr(copies, "CLAIM_SECONDS", 0.05)
        second = ann.respond([user([inline()])])
        valve.is_open.set()
        assert (first.result().status_code, second.status_code) == (200, 503)
    assert len(valve.uploads) == 1
