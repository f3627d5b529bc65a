"""Logs in a Redis that evicts keys, is full, is read-only or restarts."""

import asyncio
from contextlib import aclosing
from itertools import combinations

import pytest

from deepseek_asgi import RedisStore
from deepseek_asgi.state.logs import FOREVER, Change
from deepseek_asgi.state.store import ENTRY_OVERHEAD, StoreRefusesWrites
from tests.state.conftest import BOUND
from tests.state.test_logs import LOG, contents, create, has_room, named, names

LEDGER = (":logs:sizes", ":logs:expiries", ":logs:recent")
LOSSES = [lost for count in range(len(LEDGER) + 1) for lost in combinations(LEDGER, count)]


@pytest.fixture
async def store(redis):
    async with aclosing(RedisStore(redis.url, max_bytes_per_caller=BOUND)) as store:
        yield store


async def test_a_log_is_one_key_and_every_key_expires(store, redis):
    await store.logs.write([create(ttl=FOREVER, entries={0: b"x", 1: b"y"})])
    assert len(redis.keys(":log:")) == 1
    assert all(redis.call("PTTL", key) > 0 for key in redis.keys(":log"))
    await store.logs.write([Change(LOG, b"1", None)])
    assert redis.keys() == redis.keys(":format")


async def test_a_write_enters_a_log_again_whatever_was_evicted(store, redis):
    logs = store.logs
    for lost in LOSSES:
        await logs.write([create(entries={0: b"x"}), create(named("two"))])
        for part in lost:
            assert redis.call("DEL", *redis.keys(part)) == 1
        assert await contents(logs) == (b"1", [(0, b"x")]), lost
        await logs.write([Change(named("two"), b"1", None), Change(LOG, b"1", b"2", 60)])
        left = BOUND - 2 * (1 + ENTRY_OVERHEAD)
        assert (await has_room(logs, left), await has_room(logs, left + 1)) == (True, False), lost
        assert await names(logs) == ["one"], lost
        assert all(redis.call("PTTL", key) > 0 for key in redis.keys(":log")), lost
        await store.erase("a")
        assert redis.keys() == redis.keys(":format"), lost


async def test_an_evicted_log_gives_its_room_back(store, redis):
    large = create(ttl=FOREVER, entries={0: b"x" * BOUND})
    await store.logs.write([create(named("two")), large])
    redis.call("DEL", *redis.keys(":log:chat:one"))
    assert await has_room(store.logs, BOUND // 2)
    assert await names(store.logs) == ["two"]


async def test_a_full_redis_refuses_only_the_changes_that_need_room(store, redis):
    await store.logs.write([create()])
    redis.fill()
    grow, finish = (Change(LOG, b"1", b"2", 60, {0: b"x"}, room) for room in (1, 0))
    changes = [grow, finish, grow, create(named("two"), room=1)]
    assert await store.logs.write(changes) == ["full", "written", "conflict", "full"]
    assert await contents(store.logs) == (b"2", [(0, b"x")])
    assert await names(store.logs) == ["one"]


async def test_a_replica_serves_reads(store, redis):
    await store.logs.write([create(), create(named("two"))])
    redis.call("DEL", *redis.keys(":log:chat:two"))
    with redis.read_only():
        assert await contents(store.logs) == (b"1", [])
        assert await names(store.logs) == ["one"]
        with pytest.raises(StoreRefusesWrites, match="read-only"):
            await store.logs.write([Change(LOG, b"1", None)])


async def test_the_first_write_after_a_restart_works(store, redis):
    await store.logs.write([create()])
    await asyncio.to_thread(redis.stop)
    await asyncio.to_thread(redis.start)
    assert await store.logs.write([Change(LOG, b"1", b"2", 60)]) == ["written"]


async def test_keys_does_not_need_the_index(store, redis):
    await store.put("a", {"k": b"1"}, 60)
    await store.logs.write([create()])
    redis.call("DEL", *redis.keys(":index"))
    redis.call("EVAL", "for n = 1, 5000 do redis.call('SET', n, '') end", 0)
    assert await store.keys("a") == ["k"]
