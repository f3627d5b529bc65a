"""One suite for the counters of all stores, and then what is particular to each store."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from deepseek_asgi.state import database_counters
from deepseek_asgi.state.memory import counters as memory_counters
from deepseek_asgi.state.sqlite import connection
from deepseek_asgi.state.store import Meter, StoreError
from tests.state.conftest import ODD_CALLER
from tests.support.postgres import Database

METER = Meter("tokens", ODD_CALLER, False, "hour")

in_a_database = pytest.mark.parametrize("kind", ["sqlite", "postgres"])
on_redis = pytest.mark.parametrize("kind", ["redis"])


@pytest.fixture
def counters(store):
    return store.counters


@pytest.fixture
def sql(kind, url):
    """Run a statement on the store's tables, whose names are written as `{}name`."""

    def run(statement):
        if kind == "postgres":
            return Database(url).query(statement.format("deepseek_asgi."))
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db, db:
            return db.execute(statement.format("")).fetchall()

    return run


@pytest.fixture
def no_writes(kind, url, sql, monkeypatch):
    """In this block, the meters can be read and not written."""
    monkeypatch.setattr(connection, "LOCK_SECONDS", 0.05)

    @contextmanager
    def refusing():
        if kind == "postgres":
            sql("ALTER TABLE {}meters ADD CONSTRAINT closed CHECK (false) NOT VALID")
            yield
            sql("ALTER TABLE {}meters DROP CONSTRAINT closed")
        else:
            with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as other:
                other.execute("BEGIN IMMEDIATE")
                yield

    return refusing


async def spent(counters, meter=METER):
    return (await counters.read(meter, is_ahead_of_charge=False)).spent


async def test_a_window_holds_one_caller_s_requests(counters):
    windows = [await counters.count_request(ODD_CALLER, 2) for _ in range(3)]
    assert [window[:2] for window in windows] == [(True, 1), (True, 0), (False, 0)]
    assert all(0 < window.seconds_left <= 60 for window in windows)
    assert (await counters.count_request("a", 2))[:2] == (True, 1)


async def test_a_new_limit_begins_an_empty_window(counters):
    await counters.count_request("a", 1)
    assert await counters.count_request("a", 10**30) == (True, 10**30 - 1, 60)


async def test_a_period_begins_with_the_first_amount(counters):
    for is_ahead in (False, True, False):
        assert await counters.read(METER, is_ahead_of_charge=is_ahead) == (0, 0)
    assert await counters.add(METER, 5) == (5, 3600)
    assert (await counters.add(METER, 10**15)).spent == 10**15 + 5
    reading = await counters.read(METER, is_ahead_of_charge=True)
    assert 3000 < reading.seconds_left <= 3600


async def test_meters_are_apart(counters):
    await counters.add(METER, 5)
    for field in ({"unit": "cost"}, {"owner": "a"}, {"is_account": True}, {"period": "day"}):
        assert await spent(counters, METER._replace(**field)) == 0
    assert await spent(counters) == 5


async def test_erase_leaves_the_counts(store, counters):
    await counters.add(METER, 5)
    await store.erase(ODD_CALLER)
    assert await spent(counters) == 5


async def test_replicas_count_exactly(replicas):
    all_counters = [store.counters for store in replicas] * 20
    windows = await asyncio.gather(*(each.count_request("a", 25) for each in all_counters))
    assert sum(window.is_allowed for window in windows) == 25
    await asyncio.gather(*(each.add(METER, 7) for each in all_counters))
    assert await spent(all_counters[0]) == 420


@in_a_database
async def test_the_window_moves_and_does_not_count_refusals(counters, sql):
    async def admitted(count):
        return sum([(await counters.count_request("a", 3)).is_allowed for _ in range(count)])

    assert await admitted(2) == 2
    sql("UPDATE {}requests SET expires = expires - 40")
    assert await admitted(5) == 1
    assert (await counters.count_request("a", 3)).seconds_left <= 20
    sql("UPDATE {}requests SET expires = expires - 21")
    assert await admitted(5) == 2


@in_a_database
async def test_the_window_holds_after_the_clock_has_gone_back(counters, sql):
    await counters.count_request("a", 3)
    sql("UPDATE {}requests SET expires = expires + 600")
    windows = [await counters.count_request("a", 3) for _ in range(3)]
    assert [window.is_allowed for window in windows] == [True, True, False]


@in_a_database
async def test_a_period_ends_and_old_rows_go(store, counters, sql):
    await counters.count_request("a", 3)
    for meter in (METER, METER._replace(owner="idle")):
        await counters.add(meter, 5)
    sql("UPDATE {}meters SET expires = expires - 3601")
    sql("UPDATE {}requests SET expires = expires - 61")
    assert await counters.read(METER, is_ahead_of_charge=False) == (0, 0)
    assert await counters.add(METER, 2) == (2, 3600)
    await store.aclose()
    await store.check()
    assert sql("SELECT count(*) FROM {0}meters UNION ALL SELECT count(*) FROM {0}requests") == [
        (1,),
        (0,),
    ]


@in_a_database
async def test_numbers_may_outgrow_64_bits(counters):
    for amount in (9 * 10**18, 9 * 10**18, 10**40 + 1):
        await counters.add(METER, amount)
    assert await spent(counters) == 10**40 + 18 * 10**18 + 1
    assert (await counters.count_request("a", 10**30)).remaining == 10**30 - 1


@in_a_database
async def test_a_check_fails_where_a_charge_would_and_a_charge_is_made_later(no_writes, counters):
    await counters.add(METER, 1)
    with no_writes():
        assert await spent(counters) == 1
        with pytest.raises(StoreError):
            await counters.read(METER, is_ahead_of_charge=True)
        for amount in (10, 100):
            with pytest.raises(StoreError):
                await counters.add(METER, amount)
    assert [await spent(counters), await spent(counters)] == [111, 111]


@in_a_database
async def test_only_so_many_charges_are_kept(no_writes, counters, monkeypatch):
    monkeypatch.setattr(database_counters, "MAX_UNCHARGED", 2)
    meters = [METER._replace(owner=owner) for owner in "abc"]
    await counters.add(METER, 1)
    with no_writes():
        for meter in meters:
            with pytest.raises(StoreError):
                await counters.add(meter, 5)
    assert [await spent(counters, meter) for meter in meters] == [0, 5, 5]


@in_a_database
def test_processes_admit_exactly_the_limit(url, command, upstream):
    limits = {"DEEPSEEK_ASGI_CALLERS": '{"*": {"requests_per_minute": 15}}'}
    gateways = [command("--store", url, *flags, **limits) for flags in (("--workers", 2), ())]
    gateways[0].http.headers["connection"] = "close"
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda gateway: gateway.chat().status_code, gateways * 20))
    assert sorted(statuses) == [200] * 15 + [429] * 25
    assert len(upstream.requests) == 15


@in_a_database
def test_a_budget_holds_across_a_restart(url, command):
    limits = {"DEEPSEEK_ASGI_CALLERS": '{"*": {"token_budget": 1}}'}
    first = command("--store", url, **limits)
    assert first.chat().status_code == 200
    first.process.popen.kill()
    refused = command("--store", url, **limits).chat()
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "insufficient_quota")


@pytest.fixture
def clock(monkeypatch):
    """The time as the counters in memory see it."""
    clock = SimpleNamespace(now=1000.0, time=lambda: clock.now)
    monkeypatch.setattr(memory_counters, "time", clock)
    return clock


async def test_the_window_in_memory_moves_and_does_not_count_refusals(clock):
    counters = memory_counters.ProcessCounters()
    assert await counters.count_request("a", 2) == (True, 1, 60)
    clock.now += 40
    assert await counters.count_request("a", 2) == (True, 0, 20)
    assert await counters.count_request("a", 2) == (False, 0, 20)
    clock.now += 20
    assert await counters.count_request("a", 2) == (True, 0, 40)


async def test_memory_drops_only_the_windows_that_have_emptied(clock):
    counters = memory_counters.ProcessCounters()
    for number in range(4 * memory_counters.FIRST_SWEEP):
        clock.now += 1
        await counters.count_request(str(number), 1)
        assert not (await counters.count_request(str(max(0, number - 59)), 1)).is_allowed
    assert len(counters._windows) <= memory_counters.FIRST_SWEEP


@on_redis
async def test_a_window_of_format_1_on_redis_is_honoured_and_moves(counters, redis):
    key = "deepseek-asgi:limits:LIMITER/requests/4ada7c00eb75434984220b39671bf0e6/3/1/minute"
    now, _ = redis.call("TIME")
    redis.call("LPUSH", key, now - 90.5, now - 61.5, now - 20.5)
    windows = [await counters.count_request("anyone", 3) for _ in range(3)]
    assert [window[:2] for window in windows] == [(True, 1), (True, 0), (False, 0)]
    assert all(0 < window.seconds_left <= 40 for window in windows)
    assert redis.call("LLEN", key) == 3
    assert 0 < redis.call("TTL", key) <= 60


@on_redis
async def test_a_full_redis_counts_no_request(counters, redis):
    redis.fill()
    with pytest.raises(StoreError, match="out of memory"):
        await counters.count_request("a", 3)
