"""Another worker, or a cancellation, that comes between two of a store's steps."""

import asyncio
import sqlite3
from contextlib import aclosing, closing

import pytest

from deepseek_asgi import SQLiteStore
from deepseek_asgi.state.postgres.pool import Pool
from deepseek_asgi.state.sqlite import file


async def test_two_workers_may_both_find_a_new_file_empty(tmp_path, monkeypatch):
    path = tmp_path / "db"
    transaction = file.transaction

    def after_the_other_worker(db):
        monkeypatch.setattr(file, "transaction", transaction)
        file.prepare_file(path)
        return transaction(db)

    monkeypatch.setattr(file, "transaction", after_the_other_worker)
    async with aclosing(SQLiteStore(path)) as store:
        await store.put("a", {"k": b"1"}, 60)
        assert await store.get("a", ["k"]) == [b"1"]


@pytest.mark.parametrize(("max_bytes", "is_rewritten"), [(1 << 20, True), (0, False)])
async def test_erasing_holds_up_other_writers_only_to_rewrite_a_small_file(
    max_bytes, is_rewritten, tmp_path, monkeypatch
):
    monkeypatch.setattr("deepseek_asgi.state.sqlite.MAX_VACUUM_BYTES", max_bytes)
    async with aclosing(SQLiteStore(tmp_path / "db")) as store:
        await store.put("a", {"k": bytes(100_000)}, 60)
        await store.put("b", {"k": b"1"}, 60)
        await store.erase("a")
        assert [await store.keys("a"), await store.keys("b")] == [[], ["k"]]
    with closing(sqlite3.connect(store.path)) as db:
        [free_pages] = db.execute("PRAGMA freelist_count").fetchone()
    assert (free_pages == 0) == is_rewritten


async def test_a_connection_whose_ping_is_cancelled_is_closed(postgres, monkeypatch):
    monkeypatch.setattr("deepseek_asgi.state.postgres.pool.TRUSTED_IDLE_SECONDS", 0)

    async def borrow():
        async with pool.connection() as connection:
            return connection

    async with aclosing(Pool(postgres.url)) as pool:
        idle = await borrow()
        borrowing = asyncio.create_task(borrow())
        # In its first step, it sends the ping.
        await asyncio.sleep(0)
        borrowing.cancel()
        await asyncio.wait([borrowing])
        assert not await idle.is_alive()
        assert await borrow() is not idle
