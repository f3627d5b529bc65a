"""A Redis that evicts keys, is full or is read-only."""

from contextlib import aclosing
from itertools import combinations

import pytest

from deepseek_asgi import RedisStore
from deepseek_asgi.state.redis.scripts import STEP_KEYS
from deepseek_asgi.state.store import ENTRY_OVERHEAD, StoreError
from tests.support.servers import eventually

VALUE = b"x" * 1000
CAPACITY = 10
PARTS = (":format", ":index", ":sizes", ":total", ":data:old0")
LOSSES = [lost for count in range(len(PARTS) + 1) for lost in combinations(PARTS, count)]
OLD = [f"old{number}" for number in range(CAPACITY)]


@pytest.fixture
async def store(redis):
    bound = CAPACITY * (len(VALUE) + ENTRY_OVERHEAD)
    async with aclosing(RedisStore(redis.url, max_bytes_per_caller=bound)) as store:
        yield store


async def fill_and_lose(store, redis, parts):
    redis.call("FLUSHALL")
    await store.put("a", dict.fromkeys(OLD, VALUE), 60)
    for part in parts:
        assert redis.call("DEL", *redis.keys(part)) == 1


async def test_erase_leaves_nothing_whatever_was_evicted(store, redis):
    for lost in LOSSES:
        await fill_and_lose(store, redis, lost)
        await store.erase("a")
        assert redis.keys() == redis.keys(":format"), lost


async def test_delete_works_whatever_was_evicted(store, redis):
    for lost in LOSSES:
        await fill_and_lose(store, redis, lost)
        await store.delete("a", OLD[:2])
        assert await store.get("a", OLD[:3]) == [None, None, VALUE], lost
        assert all(redis.call("PTTL", key) > 0 for key in redis.keys(":total")), lost


async def test_later_writes_stay_and_are_bounded_whatever_was_evicted(store, redis):
    new = [f"new{number}" for number in range(CAPACITY + 2)]
    for lost in LOSSES:
        await fill_and_lose(store, redis, lost)
        for key in new:
            await store.put("a", {key: VALUE}, 60)
        assert await store.get("a", new) == [None] * 2 + [VALUE] * CAPACITY, lost


async def test_a_total_that_is_too_high_is_put_right(store, redis):
    await store.put("a", {"first": VALUE}, 60)
    redis.call("INCRBY", *redis.keys(":total"), 10**9)
    for key in OLD:
        await store.put("a", {key: VALUE}, 60)
    assert await store.get("a", OLD) == [VALUE] * CAPACITY


async def test_a_write_stays_after_the_clock_has_gone_back(store, redis):
    await store.put("a", dict.fromkeys(OLD, VALUE), 60)
    for key in OLD:
        redis.call("ZINCRBY", *redis.keys(":index"), 3600 * 10**6, key)
    await store.put("a", {"new": VALUE}, 60)
    assert await store.get("a", ["new", *OLD[:2]]) == [VALUE, None, VALUE]


@pytest.mark.parametrize("prefix", ["app*", "app?", "app[12]", "app\\1", "app["])
async def test_erase_takes_a_prefix_literally(prefix, redis):
    async with (
        aclosing(RedisStore(redis.url, prefix=prefix)) as ours,
        aclosing(RedisStore(redis.url, prefix="app1")) as theirs,
    ):
        for store in (ours, theirs):
            await store.put("a", {"k": VALUE}, 60)
        redis.call("DEL", *redis.keys(":index"))
        await ours.erase("a")
        assert await ours.get("a", ["k"]) + await theirs.get("a", ["k"]) == [None, VALUE]


async def test_erase_goes_through_a_large_database_in_steps(store, redis):
    others = 20 * STEP_KEYS
    await fill_and_lose(store, redis, [":index"])
    redis.call("EVAL", f"for n = 1, {others} do redis.call('SET', n, '') end", 0)
    redis.call("CONFIG", "RESETSTAT")
    await store.erase("a")
    assert redis.call("DBSIZE") == others + 1
    assert redis.call("INFO", "commandstats")["cmdstat_eval"]["calls"] >= 15


@pytest.mark.parametrize("lost", [(), (":format", ":index")])
async def test_a_full_redis_refuses_only_writes(lost, store, redis):
    await fill_and_lose(store, redis, lost)
    redis.fill()
    with pytest.raises(StoreError, match="out of memory"):
        await store.put("a", {"new": VALUE}, 60)
    await store.delete("a", OLD[:1])
    assert await store.get("a", ["new", *OLD[:2]]) == [None, None, VALUE]
    await store.erase("a")
    assert redis.keys(":data:") == []


def test_a_response_can_be_read_and_deleted_on_a_full_redis(serve, redis):
    gateway = serve(store=redis.url, callers={"*": {"token_budget": 1000}})
    path = f"/v1/responses/{gateway.respond().json()['id']}"
    redis.fill()
    replies = [gateway.http.request(method, path) for method in ("GET", "DELETE", "GET")]
    assert [reply.status_code for reply in replies] == [200, 200, 404]


async def test_a_replica_serves_reads_and_never_claims_to_have_removed_anything(store, redis):
    await fill_and_lose(store, redis, [":index", ":sizes"])
    with redis.read_only():
        with pytest.raises(StoreError, match="read-only"):
            await store.delete("a", OLD)
        with pytest.raises(StoreError, match="read-only"):
            await store.erase("a")
        assert await store.get("a", OLD[:1]) == [VALUE]


@pytest.mark.parametrize(
    ("policy", "forbidden", "warning"),
    [
        ("allkeys-lru", "config", "policy allkeys-lru, not noeviction"),
        ("volatile-lru", "config", "policy volatile-lru, not noeviction"),
        ("noeviction", "info", "doesn't tell its maxmemory-policy"),
        ("noeviction", "config", None),
    ],
)
def test_start_up_warns_of_a_policy_that_can_lose_counters(
    policy, forbidden, warning, serve, redis, caplog
):
    redis.call("CONFIG", "SET", "maxmemory-policy", policy)
    redis.call("ACL", "SETUSER", "default", f"-{forbidden}")
    serve(store=redis.url)
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])


def test_the_command_starts_on_a_full_redis_and_says_so_once(command, redis):
    redis.fill("volatile-lru")
    gateway = command("--store", redis.url)
    assert gateway.chat().json()["conversation_id"] is None
    eventually(lambda: "out of memory" in gateway.process.output)
    assert gateway.process.output.count("volatile-lru") == 1
