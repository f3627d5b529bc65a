"""Logs that go or change between two calls to the store, and runs that end at the last moment."""

import asyncio
from contextlib import aclosing, suppress

import openai
import pytest

from deepseek_asgi import Gateway, MemoryStore
from deepseek_asgi.errors import closed
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.pipeline import resources
from deepseek_asgi.pipeline.background.batching import Batcher
from deepseek_asgi.state import event_log
from deepseek_asgi.state.logs import ALL, Change, LogId, read_one, remove, write_one
from deepseek_asgi.state.response_index import ResponseIndex
from deepseek_asgi.state.store import StoreError
from tests.support.servers import TIMEOUT

ASKED = {"model": "deepseek-flash", "input": "Bolts left?"}


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
async def gateway(upstream, store):
    upstream.script("Seven.")
    async with aclosing(Gateway(store=store)) as gateway:
        yield gateway


@pytest.fixture
def responses(gateway):
    return gateway.openai("ann").responses


@pytest.fixture
async def log_id(responses):
    """The event log of a background response that has ended."""
    events = await responses.create(**ASKED, background=True, stream=True)
    *_, last = [event async for event in events]
    return event_log.log_id("ann", last.response.id)


@pytest.fixture
def before_call(monkeypatch):
    """Have something happen just before the first call of a method that `when` accepts."""

    def stage(owner, name, happen, when=lambda *arguments: True):
        method = getattr(owner, name)

        async def staged(*arguments):
            if when(*arguments):
                monkeypatch.setattr(owner, name, method)
                await happen()
            return await method(*arguments)

        monkeypatch.setattr(owner, name, staged)

    return stage


@pytest.fixture
async def lost_log_id(log_id, store, monkeypatch):
    """The same log, as if its process had died between storing the answer and writing the end."""
    log = await read_one(store.logs, log_id, ALL)
    (number, _), *later = log.entries
    head = encode(event_log.Head("in_progress", number + 1))
    await write_one(store.logs, Change(log_id, log.head, head, 60, {at: None for at, _ in later}))
    monkeypatch.setattr(event_log, "LEASE_SECONDS", 0)
    monkeypatch.setattr(event_log, "LAST_CHANCE_SECONDS", 0)
    return log_id


async def test_an_export_passes_over_logs_that_go_once_they_are_listed(
    gateway, store, log_id, monkeypatch
):
    await gateway.openai("ann").conversations.create()
    recent = store.logs.recent

    async def list_and_remove(caller_id, kind, limit, after):
        found = await recent(caller_id, kind, limit, after)
        for log in found:
            await remove(store.logs, LogId(caller_id, kind, log.name))
        return found

    monkeypatch.setattr(store.logs, "recent", list_and_remove)
    exported = await gateway.export("ann")
    assert exported["conversations"] == []
    assert [(each["id"], each["status"]) for each in exported["responses"]] == [
        (log_id.name, "completed")
    ]


async def test_a_response_whose_log_expires_as_it_is_read_comes_from_its_snapshot(
    responses, store, log_id, before_call
):
    before_call(
        store.logs, "read", lambda: remove(store.logs, log_id), lambda queries: queries[0].limit
    )
    assert (await responses.retrieve(log_id.name)).output_text == "Seven."
    assert await read_one(store.logs, log_id) is None


async def test_a_run_that_is_lost_after_storing_its_answer_has_completed(responses, lost_log_id):
    *_, last = [event async for event in await responses.retrieve(lost_log_id.name, stream=True)]
    assert (last.type, last.response.output_text) == ("response.completed", "Seven.")


async def test_a_lost_run_that_is_deleted_as_a_reader_ends_it_stays_deleted(
    gateway, responses, store, lost_log_id, before_call
):
    reads = []

    def is_after_the_last_chance(queries):
        reads.extend(query for query in queries if query.log == lost_log_id)
        return len(reads) == 3

    await store.delete("ann", await store.keys("ann"))
    before_call(store.logs, "read", lambda: gateway.erase("ann"), is_after_the_last_chance)
    with pytest.raises(openai.NotFoundError):
        await responses.cancel(lost_log_id.name)
    assert await read_one(store.logs, lost_log_id) is None


async def test_a_response_that_is_listed_as_its_conversation_is_deleted_goes_too(
    store, before_call
):
    index = ResponseIndex(store, "ann", "conv_1")

    async def add(key):
        await index.add("resp_1", [key], 60)
        await store.put("ann", {key: b"A secret."}, 60)

    await add("first")
    before_call(store.logs, "write", lambda: add("late"))
    await index.delete_all()
    assert await store.keys("ann") == []


async def test_a_batch_that_fails_tells_those_who_still_wait():
    async def fail(requests):
        leaving.cancel()
        raise StoreError("it is down")

    batcher = Batcher(fail)
    leaving, staying = (asyncio.create_task(batcher.submit(number)) for number in range(2))
    with pytest.raises(StoreError, match="it is down"):
        await asyncio.wait_for(staying, TIMEOUT)
    assert leaving.cancelled()


@pytest.mark.parametrize(
    ("stored", "status"), [(b"Bolts left?", "failed"), (b"Seven.", "completed")]
)
async def test_a_run_that_is_stopped_as_it_is_queued_fails_and_one_that_is_whole_completes(
    stored, status, gateway, responses, store, before_call, monkeypatch
):
    # A large request pauses once more after its answer is stored.
    monkeypatch.setattr(resources, "LARGE_BYTES", 0)

    async def stop():
        [run] = [run for run in gateway.core.pipeline.runs.values() if run.route == "responses"]
        run.cancel(closed())

    def is_the_moment(caller_id, entries, ttl):
        return any(stored in value for value in entries.values())

    before_call(store, "put", stop, is_the_moment)
    queued = await responses.create(**ASKED, background=True)
    # The SDK raises for a stream that ends in an error.
    with suppress(openai.APIError):
        async for _ in await responses.retrieve(queued.id, stream=True):
            pass
    assert (await responses.retrieve(queued.id)).status == status
