"""One suite for the entries of all stores, and then what is particular to each."""

import asyncio
import sqlite3
import stat
import time
from contextlib import aclosing, closing

import pytest
from redis import Redis

from deepseek_asgi import ConfigurationError, MemoryStore, RedisStore, SQLiteStore
from deepseek_asgi.state import memory
from deepseek_asgi.state.store import StoreError
from tests.state.conftest import BOUND, ODD_CALLER

KILOBYTE = b"x" * 1000


async def test_each_caller_has_a_space_of_its_own(store):
    await store.put(ODD_CALLER, {"k": b"\x00\xff", "empty": b""}, 60)
    await store.put("a", {"k": b"2"}, 60)
    assert await store.get(ODD_CALLER, ["absent", "k", "empty"]) == [None, b"\x00\xff", b""]
    assert await store.get("a", ["k"]) == [b"2"]
    assert await store.get("nobody", ["k"]) == [None]
    assert await store.get("a", []) == []


async def test_entries_expire_unless_they_are_put_again(store):
    await store.put("a", {"short": b"1", "renewed": b"2"}, 0.1)
    await store.put("a", {"renewed": b"2", "long": b"3"}, 60)
    await store.put("a", {"long": b"3"}, 0.1)
    await asyncio.sleep(0.2)
    assert await store.get("a", ["short", "renewed", "long"]) == [None, b"2", b"3"]


async def test_an_expired_value_does_not_come_back_when_its_key_is_put_again(store):
    await store.put("a", {"k": b"old"}, 0.05)
    await asyncio.sleep(0.1)
    await store.put("a", {"k": b"newer"}, 60)
    assert await store.get("a", ["k"]) == [b"newer"]


async def test_delete_and_erase_touch_nothing_else(store):
    for caller in "ab":
        await store.put(caller, {"1": b"1", "2": b"2"}, 60)
    await store.delete("b", ["1", "absent"])
    await store.erase("a")
    await store.erase("nobody")
    assert await store.get("a", ["1", "2"]) == [None, None]
    assert await store.get("b", ["1", "2"]) == [None, b"2"]


async def test_keys_lists_what_one_caller_has(store):
    assert await store.keys("a") == []
    await store.put("a", {"r:1": b"1", "b:2": b"", "deleted": b"3"}, 60)
    await store.put("a", {"expired": b"4"}, 0.01)
    await store.put(ODD_CALLER, {"other": b"5"}, 60)
    await store.delete("a", ["deleted"])
    await asyncio.sleep(0.05)
    assert sorted(await store.keys("a")) == ["b:2", "r:1"]
    assert await store.keys(ODD_CALLER) == ["other"]


async def test_a_key_may_be_asked_for_twice(store):
    await store.put("a", {"k": b"1"}, 60)
    assert await store.get("a", ["k", "absent", "k"]) == [b"1", None, b"1"]


async def test_replicas_may_put_the_same_keys_at_once(replicas):
    entries = {str(number): KILOBYTE for number in range(20)}
    orders = [entries, dict(reversed(entries.items()))]
    await asyncio.gather(*(each.put("a", order, 60) for each in replicas for order in orders * 5))
    assert await replicas[0].get("a", list(entries)) == list(entries.values())


async def test_a_greedy_caller_evicts_only_its_own_oldest_entries(store):
    await store.put("modest", {"k": KILOBYTE * 10}, 60)
    keys = [str(number) for number in range(300)]
    for key in keys:
        await store.put("greedy", {key: KILOBYTE, "in use": KILOBYTE}, 60)
    kept = [value is not None for value in await store.get("greedy", keys)]
    assert kept == sorted(kept)
    assert BOUND / 2 < sum(kept) * 1000 < BOUND
    assert await store.get("greedy", ["in use"]) == [KILOBYTE]
    assert await store.get("modest", ["k"]) == [KILOBYTE * 10]


async def test_what_cannot_fit_is_an_error_and_evicts_nothing(store):
    await store.put("a", {"k": b"1"}, 60)
    with pytest.raises(StoreError):
        await store.put("a", {"huge": b"x" * BOUND}, 60)
    assert await store.get("a", ["k", "huge"]) == [b"1", None]


async def test_a_put_keeps_everything_or_changes_nothing(store):
    await store.put("a", {"k": KILOBYTE * 45}, 60)
    await store.put("b", {"old": KILOBYTE}, 60)
    entries = {str(number): KILOBYTE * 10 for number in range(8)}
    try:
        await store.put("b", entries, 60)
    except StoreError:
        assert await store.get("b", ["old"]) == [KILOBYTE]
    else:
        assert await store.get("b", list(entries)) == list(entries.values())
    assert await store.get("a", ["k"]) == [KILOBYTE * 45]


async def test_memory_lets_go_of_what_has_expired(monkeypatch):
    monkeypatch.setattr(memory, "SWEEP_SECONDS", 0)
    store = MemoryStore()
    await store.put("a", {"k": KILOBYTE}, 0.01)
    await asyncio.sleep(0.02)
    await store.put("b", {"k": b""}, 60)
    assert list(store._entries) == ["b"]


async def test_sqlite_is_in_the_data_folder_for_its_owner_only(tmp_path):
    async with aclosing(SQLiteStore()) as store:
        await store.put("a", {"k": b"1"}, 60)
        folder = tmp_path / "data/deepseek-asgi"
        assert store.path.parent == folder
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert [stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()] == [0o600] * 3


async def test_sqlite_keeps_no_trace_of_what_is_erased_or_expired(tmp_path):
    async with aclosing(SQLiteStore(tmp_path / "db")) as store:
        await store.put("a", {"k": b"PRIVATE" * 2000}, 0.01)
        await asyncio.sleep(0.02)
        await store.put("b", {"k": b"PRIVATE"}, 60)
        await store.erase("b")
        assert all(b"PRIVATE" not in file.read_bytes() for file in tmp_path.glob("db*"))


async def test_sqlite_waits_for_another_worker_off_the_event_loop(tmp_path):
    async with aclosing(SQLiteStore(tmp_path / "db")) as store:
        await store.check()
        with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            put = asyncio.create_task(store.put("a", {"k": b"1"}, 60))
            await asyncio.sleep(0.1)
            assert not put.done()
            other.execute("COMMIT")
        await put
        assert await store.get("a", ["k"]) == [b"1"]


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as db:
        db.execute(statement)


def from_the_future(path):
    SQLiteStore(path)
    run_sql(path, "PRAGMA user_version = 99")


def half_overwritten(path):
    SQLiteStore(path)
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (from_the_future, "format version 99"),
        (half_overwritten, "damaged|malformed"),
        (lambda path: path.write_text("My notes. " * 200), "not a database"),
        (lambda path: run_sql(path, "CREATE TABLE mine (a)"), "another program's"),
    ],
)
def test_sqlite_refuses_a_file_it_does_not_know_and_leaves_it_alone(spoil, cause, tmp_path):
    spoil(tmp_path / "db")
    before = (tmp_path / "db").read_bytes()
    with pytest.raises(ConfigurationError, match=cause):
        SQLiteStore(tmp_path / "db")
    assert (tmp_path / "db").read_bytes() == before


async def test_redis_refuses_an_unknown_version_and_writes_nothing(redis):
    with Redis.from_url(redis.url) as raw:
        raw.set("deepseek-asgi:format", 99)
        async with aclosing(RedisStore(redis.url)) as store:
            with pytest.raises(ConfigurationError, match="format version 99"):
                await store.check()
            with pytest.raises(StoreError, match="format version 99"):
                await store.put("a", {"k": b"1"}, 60)
        assert raw.keys() == [b"deepseek-asgi:format"]


async def test_redis_keeps_nothing_for_ever_and_survives_a_restart(redis):
    async with aclosing(RedisStore(redis.url)) as store:
        await store.put("a", {"k": b"1"}, 60)
        redis.stop()
        redis.start()
        assert await store.get("a", ["k"]) == [b"1"]
        await store.put("b", {"k": b"1"}, 0.05)
        await store.erase("a")
    time.sleep(0.1)
    with Redis.from_url(redis.url) as raw:
        assert raw.keys() == [b"deepseek-asgi:format"]


def test_redis_does_not_show_its_password():
    assert (
        repr(RedisStore("redis://me:word@127.0.0.1:1/2?password=word")) == "redis://127.0.0.1:1/2"
    )
