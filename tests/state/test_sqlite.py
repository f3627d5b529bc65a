"""SQLite: erasing leaves no text, and other workers or programs may be using the file."""

import asyncio
import random
import sqlite3
from contextlib import aclosing, closing

import pytest

from deepseek_asgi import SQLiteStore
from deepseek_asgi.state import sqlite
from deepseek_asgi.state.logs import Change, LogId, Query
from deepseek_asgi.state.store import Meter, StoreError

LOG = LogId("a", "chat", "one")


@pytest.fixture
async def store(tmp_path):
    async with aclosing(SQLiteStore(tmp_path / "db")) as store:
        await store.put("a", {"k": b"PRIVATE"}, 60)
        yield store


@pytest.fixture
def other(store):
    with closing(sqlite3.connect(store.path, isolation_level=None)) as other:
        yield other


def begin_reading(db):
    db.execute("BEGIN")
    db.execute("SELECT count(*) FROM entries").fetchall()


def files_with_text(store):
    # Not the `-shm` file: it holds no text, and closing it would drop this process's locks.
    files = [store.path, store.path.with_name("db-wal")]
    return [file.name for file in files if b"PRIVATE" in file.read_bytes()]


async def test_erase_raises_while_a_reader_keeps_the_text_in_the_log(store, other, monkeypatch):
    begin_reading(other)
    with monkeypatch.context() as patch:
        patch.setattr(sqlite, "WAIT_SECONDS", 1)
        with pytest.raises(StoreError, match="erase again"):
            await store.erase("a")
    assert await store.get("a", ["k"]) == [None]
    other.execute("COMMIT")
    await store.erase("a")
    assert files_with_text(store) == []


async def test_erase_waits_for_a_reader_and_lets_writes_go_on(store, other):
    begin_reading(other)
    erase = asyncio.create_task(store.erase("a"))
    for number in range(3):
        await store.put("b", {str(number): b"1"}, 60)
    assert not erase.done()
    other.execute("COMMIT")
    await erase
    assert files_with_text(store) == []


async def test_reads_go_on_while_a_write_waits(store, other):
    other.execute("BEGIN IMMEDIATE")
    put = asyncio.create_task(store.put("b", {"k": b"1"}, 60))
    await asyncio.sleep(0)
    assert await store.get("a", ["k"]) == [b"PRIVATE"]
    other.execute("COMMIT")
    await put
    assert await store.get("b", ["k"]) == [b"1"]


async def test_erase_leaves_no_copy_of_a_row_that_moved_between_pages(store):
    chance = random.Random(3)
    written = []
    for number in range(3000):
        caller = chance.choice("abc")
        text = b"PRIVATE" if caller == "a" else b"another"
        await store.put(caller, {str(number): text * chance.choice([2, 10, 40, 200, 900])}, 60)
        written.append((caller, [str(number)]))
        if chance.random() < 0.3:
            await store.delete(*chance.choice(written))
    await store.erase("a")
    assert files_with_text(store) == []


def tables(db):
    return {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


async def test_tables_are_added_only_by_a_write_and_the_version_stays(store, other):
    meter = Meter("tokens", "a", False, "day")
    await store.logs.read([Query(LOG)])
    await store.counters.read(meter, is_ahead_of_charge=False)
    await store.check()
    await store.erase("a")
    assert tables(other) == {"entries", "contents", "total"}
    await store.logs.write([Change(LOG, None, b"1", 60)])
    await store.counters.add(meter, 1)
    assert {"logs", "meters"} < tables(other)
    assert other.execute("PRAGMA user_version").fetchone() == (1,)


@pytest.mark.parametrize("how", ["remove", "erase"])
async def test_a_log_leaves_no_text(how, store):
    await store.erase("a")
    entries = {0: b"PRIVATE", 1: b"PRIVATE" * 5000}
    await store.logs.write([Change(LOG, None, b"PRIVATE", 60, entries)])
    assert files_with_text(store)
    if how == "remove":
        await store.logs.write([Change(LOG, b"PRIVATE", None)])
    else:
        await store.erase("a")
    assert files_with_text(store) == []


async def test_a_log_is_removed_even_while_a_reader_is_in_the_way(store, other):
    await store.logs.write([Change(LOG, None, b"1", 60)])
    begin_reading(other)
    assert await store.logs.write([Change(LOG, b"1", None)]) == ["written"]


async def test_check_removes_expired_logs(store, other):
    await store.logs.write([Change(LOG, None, b"1", 0.01, {0: b"x"})])
    await asyncio.sleep(0.02)
    await store.check()
    for table in ("logs", "log_entries", "log_sizes"):
        assert other.execute(f"SELECT * FROM {table}").fetchall() == []
    assert other.execute("SELECT size FROM log_total").fetchall() == [(0,)]
