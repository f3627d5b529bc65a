"""The daily totals, in every store."""

import asyncio
import json
import shutil
from datetime import UTC, datetime, timedelta

import anyio
import pytest
from redis import Redis

from deepseek_asgi import MemoryStore, PostgresStore, RedisStore, Usage
from deepseek_asgi.core.stores import open_store as store_named
from deepseek_asgi.formats.tokens import Tokens
from deepseek_asgi.state import erasure
from deepseek_asgi.state.logs import Change, LogId
from deepseek_asgi.state.store import StoreError
from deepseek_asgi.state.totals import rows, sheets
from deepseek_asgi.usage import daily
from deepseek_asgi.usage.daily import DailyTotals
from tests.state.conftest import BOUND, ODD_CALLER
from tests.state.test_format import FIXTURES
from tests.support.servers import TIMEOUT

TOKENS = Tokens(100, 60, 20, 5)


def count(
    totals,
    days_ago=0,
    caller_id="ann",
    tokens=TOKENS,
    is_estimated=False,
    has_failed=False,
    **fields,
):
    record = {
        **dict.fromkeys(Usage.__struct_fields__),
        "ended_at": datetime.now(UTC) - timedelta(days_ago),
        "duration": 0,
        "caller": caller_id,
        "client": "curl",
        "model": "flash",
        "outcome": "failed" if has_failed else "completed",
        "attempts": 1,
        **{f"{kind}_tokens": amount for kind, amount in tokens._asdict().items()},
        "estimated": is_estimated,
        "cost": 0.25,
        "currency": "USD",
    }
    totals.run_ended(Usage(**record | fields))


async def stored(store, days=10):
    return [total.as_json() async for total in sheets.read(store.logs, sheets.last_days(days))]


async def requests_by(column, store):
    sums = {}
    for row in await stored(store):
        sums[row[column]] = sums.get(row[column], 0) + row["requests"]
    return sums


async def until(condition):
    with anyio.fail_after(TIMEOUT):
        while not await condition():
            await asyncio.sleep(0.02)


async def test_requests_add_up_by_day_caller_client_model_and_currency(store):
    totals = DailyTotals(store)
    count(totals)
    await totals.flush()
    count(totals, is_estimated=True, has_failed=True)
    for other in ({"caller_id": "bob"}, {"client": None}, {"model": "pro"}, {"currency": "CNY"}):
        count(totals, **other)
    count(totals, days_ago=1)
    await totals.aclose()

    found = await stored(store)
    assert sorted(row["requests"] for row in found) == [1, 1, 1, 1, 1, 2]
    assert max(found, key=lambda row: row["requests"]) == {
        "day": datetime.now(UTC).date().isoformat(),
        "caller": "ann",
        "client": "curl",
        "model": "flash",
        "currency": "USD",
        "requests": 2,
        "failed_requests": 1,
        "prompt_tokens": 200,
        "cache_hit_tokens": 120,
        "completion_tokens": 40,
        "reasoning_tokens": 10,
        "cost": 0.5,
        "unpriced_requests": 0,
        "estimated_requests": 1,
        "simulated_requests": 0,
        "simulated_cost": 0,
        "cache_hit_share": 0.6,
    }
    assert len(await stored(store, days=1)) == 5


async def test_replicas_that_write_at_once_add_up(replicas):
    async def serve(store):
        totals = DailyTotals(store)
        for _ in range(20):
            count(totals)
            count(totals, caller_id="bob")
            await totals.flush()
        await totals.aclose()

    await asyncio.gather(*map(serve, replicas * 2))
    assert await requests_by("caller", replicas[0]) == {"ann": 120, "bob": 120}


@pytest.mark.parametrize("is_made", [False, True], ids=["refused", "reply-lost"])
async def test_a_write_that_fails_counts_once(replicas, monkeypatch, is_made):
    store = replicas[0]
    write = store.logs.write

    async def failing(changes):
        if is_made:
            await write(changes)
        raise StoreError("down")

    totals, other = DailyTotals(store), DailyTotals(replicas[1])
    count(totals)
    count(totals, caller_id="bob")
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(store.logs, "write", failing)
        await totals.flush()
    count(other)
    await other.aclose()
    count(totals)
    await totals.aclose()
    assert await requests_by("caller", store) == {"ann": 3, "bob": 1}


async def test_a_write_that_arrives_after_its_repeat_counts_once(store, monkeypatch):
    delayed = []

    async def delaying(changes):
        delayed.extend(changes)
        raise StoreError("no answer in time")

    totals = DailyTotals(store)
    count(totals)
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(store.logs, "write", delaying)
        await totals.flush()
    count(totals)
    await totals.aclose()
    assert await store.logs.write(delayed) == ["conflict"]
    assert await requests_by("caller", store) == {"ann": 2}


async def test_totals_outlive_eviction_and_are_written_to_a_full_store(store):
    totals = DailyTotals(store)
    count(totals)
    await totals.flush()
    for number in range(20):
        await store.put("ann", {f"k{number}": bytes(BOUND // 4)}, 60)
    await store.logs.write([Change(LogId("ann", "kind", "big"), None, bytes(2 * BOUND), 60)])
    count(totals)
    await totals.aclose()
    assert await store.get("ann", ["k0"]) == [None]
    assert await requests_by("caller", store) == {"ann": 2}


async def test_a_day_expires_after_the_retention(store):
    totals = DailyTotals(store)
    for days_ago in (sheets.RETENTION_DAYS - 2, sheets.RETENTION_DAYS):
        count(totals, days_ago)
    await totals.aclose()
    [kept] = await store.logs.recent("", sheets.KIND, 10, None)
    [row] = await stored(store, days=10**9)
    assert kept.name.startswith(row["day"].replace("-", ""))


async def test_any_name_is_kept_short_printable_and_apart(store):
    callers = [ODD_CALLER, ODD_CALLER + "\x1b", "\ud800", "x" * 9000 + "1", "x" * 9000 + "2"]
    totals = DailyTotals(store)
    for caller in callers:
        count(totals, caller_id=caller, model=caller)
    await totals.aclose()
    names = await requests_by("caller", store)
    assert list(names.values()) == [1] * 5
    assert all(name.isprintable() and len(name) <= 64 for name in names)
    assert await requests_by("model", store) == names
    assert len(await sheets.read_caller(store.logs, ODD_CALLER)) == 1


async def test_one_caller_can_make_only_so_many_rows():
    store = MemoryStore()
    totals = DailyTotals(store)
    for number in range(1000):
        count(totals, client=f"client{number}")
        if number % 300 == 0:
            await totals.flush()
    await totals.flush()
    count(totals, client="client0")
    await totals.aclose()
    by_client = await requests_by("client", store)
    assert (len(by_client), by_client["client0"], by_client["(other)"]) == (51, 2, 950)
    assert await requests_by("caller", store) == {"ann": 1001}


async def test_all_callers_together_can_make_only_so_many_rows():
    store = MemoryStore()
    totals = DailyTotals(store)
    for number in range(12_000):
        count(totals, caller_id=f"caller{number}")
        if number == 6000:
            await totals.flush()
    await totals.aclose()
    found = await stored(store)
    assert len(found) == sheets.SHEETS_PER_DAY * rows.MAX_ROWS_PER_SHEET + 1
    assert sum(row["prompt_tokens"] for row in found) == 1_200_000


async def test_receipts_are_bounded():
    store = MemoryStore()
    for _ in range(sheets.MAX_RECEIPTS + 5):
        totals = DailyTotals(store)
        count(totals)
        await totals.aclose()
    [sheet] = await store.logs.recent("", sheets.KIND, 10, None)
    assert len(json.loads(sheet.head)["receipts"]) == sheets.MAX_RECEIPTS


async def test_an_erased_caller_is_not_named_again_by_another_replica(replicas):
    store = replicas[0]
    totals = DailyTotals(replicas[1])
    count(totals, days_ago=3)
    count(totals, caller_id="bob")
    await totals.flush()

    await erasure.erase(store, "ann")
    await sheets.anonymize(store.logs, "ann")
    count(totals, duration=600)
    await totals.flush()
    assert await requests_by("caller", store) == {"(erased)": 2, "bob": 1}

    count(totals)
    await totals.aclose()
    assert await requests_by("caller", store) == {"(erased)": 2, "ann": 1, "bob": 1}


@pytest.mark.parametrize("server_name", ["redis", "own_postgres"])
async def test_nothing_is_lost_while_the_server_is_down(request, server_name, caplog):
    server = request.getfixturevalue(server_name)
    store = store_named(server.url)
    totals = DailyTotals(store)
    count(totals)
    await totals.flush()
    server.stop()
    count(totals)

    async def has_failed():
        return "Usage totals wait for the store" in caplog.text

    async def has_caught_up():
        return await requests_by("caller", store) == {"ann": 3}

    await until(has_failed)
    count(totals)
    server.start()
    await until(has_caught_up)
    await totals.aclose()
    assert await has_caught_up()
    assert caplog.text.count("Usage totals wait") == 1
    await store.aclose()


async def test_a_store_that_stays_down_bounds_the_backlog_and_the_shutdown(
    redis, monkeypatch, caplog
):
    monkeypatch.setattr(daily, "CLOSE_SECONDS", 0.2)
    redis.stop()
    store = RedisStore(redis.url)
    totals = DailyTotals(store)
    for days_ago in range(daily.MAX_PENDING_SHEETS + 3, 0, -1):
        count(totals, days_ago)
    await totals.aclose()
    await store.aclose()
    assert caplog.text.count("are lost") == 3
    assert f"lack {daily.MAX_PENDING_SHEETS} request" in caplog.text


def test_a_loop_that_ends_unclosed_writes_what_it_has_counted(url):
    store = store_named(url)
    totals = DailyTotals(store)

    async def request():
        count(totals)

    async def read():
        found = await requests_by("caller", store)
        await store.aclose()
        return found

    for _ in range(3):
        asyncio.run(request())
    assert asyncio.run(read()) == {"ann": 3}


async def test_postgres_needs_only_the_rights_on_rows(postgres):
    admin = PostgresStore(postgres.url)
    await admin.check()
    await admin.aclose()
    postgres.query("CREATE ROLE counter LOGIN PASSWORD 's3cret-word'")
    postgres.query("GRANT USAGE ON SCHEMA deepseek_asgi TO counter")
    rights = "SELECT, INSERT, UPDATE, DELETE"
    postgres.query(f"GRANT {rights} ON ALL TABLES IN SCHEMA deepseek_asgi TO counter")
    store = PostgresStore(postgres.url.replace("//gateway:", "//counter:"))
    totals = DailyTotals(store)
    count(totals)
    await totals.aclose()
    assert await store.exists()
    assert await requests_by("caller", store) == {"ann": 1}
    await store.aclose()


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
async def test_a_store_of_the_first_release_takes_totals(kind, request, tmp_path):
    if kind == "sqlite":
        url = f"sqlite:///{shutil.copy(FIXTURES / 'store.sqlite3', tmp_path)}"
    else:
        url = request.getfixturevalue("redis").url
        with Redis.from_url(url) as raw:
            for command in json.loads((FIXTURES / "redis.json").read_text()):
                raw.execute_command(*command)
    store = store_named(url)
    keys = await store.keys("anyone")
    assert keys
    assert await stored(store) == []
    totals = DailyTotals(store)
    count(totals)
    await totals.aclose()
    assert await requests_by("caller", store) == {"ann": 1}
    assert sorted(await store.keys("anyone")) == sorted(keys)
    await store.aclose()


async def test_a_sheet_as_this_release_writes_it_stays_readable():
    head = b'{"rows":[[["ann","curl","flash","USD"],[2,1,9,8,7,6,0.5,0,1,0,0.0]]],"receipts":{}}'
    store = MemoryStore()
    log = LogId("", "totals", f"{datetime.now(UTC):%Y%m%d}_3")
    await store.logs.write([Change(log, None, head, 60)])
    [total] = await sheets.read_caller(store.logs, "ann")
    assert total.counts == rows.Counts(
        requests=2,
        failed_requests=1,
        prompt_tokens=9,
        cache_hit_tokens=8,
        completion_tokens=7,
        reasoning_tokens=6,
        cost=0.5,
        estimated_requests=1,
    )
