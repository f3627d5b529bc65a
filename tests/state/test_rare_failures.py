"""Stores that are full, locked or damaged, and data that goes while it is being read."""

import asyncio
import socket
import sqlite3
import threading
from contextlib import aclosing, closing

import asyncpg
import pytest

from deepseek_asgi import Gateway, MemoryStore, SQLiteStore
from deepseek_asgi.state import conversations, event_log, logs
from deepseek_asgi.state.conversations import ConversationLog
from deepseek_asgi.state.logs import Change, LogId, Query
from deepseek_asgi.state.postgres.errors import explain
from deepseek_asgi.state.postgres.pool import Pool
from deepseek_asgi.state.sqlite import worker
from deepseek_asgi.state.store import NoSuchConversation, StoreError, StoreRefusesWrites
from tests.support.samples import user


@pytest.fixture
def path(tmp_path):
    return SQLiteStore(tmp_path / "db").path


@pytest.mark.parametrize(
    ("setting", "advice"),
    [("max_page_count = 1", "on a full disk: make room"), ("query_only = ON", "is read-only")],
)
async def test_sqlite_that_refuses_writes_says_what_to_do(setting, advice, path):
    async with aclosing(worker.Worker("the store", path, [setting])) as writer:
        with pytest.raises(StoreRefusesWrites, match=advice):
            await writer.run(
                lambda db: db.execute("INSERT INTO contents VALUES (1, zeroblob(1e5))")
            )


async def test_sqlite_that_hangs_is_an_error_and_not_a_wait(path, monkeypatch):
    monkeypatch.setattr(worker, "WAIT_SECONDS", 0.01)
    released = threading.Event()
    async with aclosing(worker.Worker("the store", path, [])) as reader:
        try:
            with pytest.raises(StoreError, match=r"did not answer within 0\.01 seconds"):
                await reader.run(lambda db: released.wait())
        finally:
            released.set()


async def test_a_new_file_that_stays_locked_is_an_error_until_it_is_free(path, monkeypatch):
    monkeypatch.setattr(worker, "LOCK_SECONDS", 0.05)
    monkeypatch.setattr("deepseek_asgi.state.sqlite.connection.LOCK_SECONDS", 0)
    async with aclosing(SQLiteStore(path)) as store:
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreError, match="locked"):
                await store.put("a", {"k": b"1"}, 60)
        await store.put("a", {"k": b"1"}, 60)
        assert await store.get("a", ["k"]) == [b"1"]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (socket.gaierror(-2, "PRIVATE"), "the store can't be reached (gaierror)"),
        (asyncpg.InterfaceError("PRIVATE"), "the store: InterfaceError"),
    ],
)
def test_only_the_kind_of_a_drivers_error_is_passed_on(error, message):
    assert str(explain("the store", error)) == message


async def test_a_connection_in_use_is_closed_when_it_returns_to_a_closed_pool(postgres):
    pool = Pool(postgres.url)
    async with pool.connection() as connection:
        await pool.aclose()
        assert await connection.is_alive()
    assert not await connection.is_alive()
    # The loop closes the socket in its next round.
    await asyncio.sleep(0)


async def test_a_write_that_always_meets_a_conflict_gives_up(monkeypatch):
    monkeypatch.setattr(logs, "CONFLICT_SECONDS", 0.02)
    log_id = LogId("a", "kind", "name")
    stale = Change(log_id, b"an older head", b"new", 60)
    with pytest.raises(StoreError, match="too many requests are changing the same data"):
        await logs.update(MemoryStore().logs, Query(log_id), lambda log: stale)


async def test_a_damaged_conversation_is_the_stores_error():
    store_logs = MemoryStore().logs
    await store_logs.write([Change(LogId("a", conversations.KIND, "conv_1"), None, b"{\xff", 60)])
    with pytest.raises(StoreError, match="damaged"):
        await ConversationLog(store_logs, "a", "conv_1").head()


async def test_logs_that_have_gone_are_read_as_missing():
    store_logs = MemoryStore().logs
    log_id = event_log.log_id("a", "resp_1")
    assert await event_log.response_so_far(store_logs, log_id) is None
    assert await event_log.response_in(store_logs, log_id, event_log.Head("queued", 1)) is None
    with pytest.raises(NoSuchConversation):
        await ConversationLog(store_logs, "a", "conv_1").contents()


async def test_a_conversation_that_is_read_in_steps_is_whole_and_keeps_no_stray_context(
    monkeypatch,
):
    monkeypatch.setattr(conversations, "STEP_BYTES", 1)
    conversation = ConversationLog(MemoryStore().logs, "a", "conv_1")
    first, second = user("One") | {"id": "msg_1"}, user("Two") | {"id": "msg_2"}
    await conversation.create({}, [])
    for addition in (["For one.", first], [], ["For two.", second]):
        await conversation.end_turn(addition, None, is_in_place=False)
    assert await conversation.contents() == ([first, second], ((0, "For one."), (1, "For two.")))
    await conversation.remove_item("msg_2")
    assert await conversation.contents() == ([first], ((0, "For one."),))


async def test_export_keeps_a_response_whose_history_was_evicted(upstream):
    store = MemoryStore()
    async with Gateway(store=store) as gateway:
        response = await gateway.openai("ann").responses.create(model="deepseek-flash", input="Hi")
        await store.delete("ann", [key for key in await store.keys("ann") if key.startswith("b:")])
        [exported] = (await gateway.export("ann"))["responses"]
    assert (exported["id"], exported["input"]) == (response.id, [])
