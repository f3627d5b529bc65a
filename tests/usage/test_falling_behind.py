"""Observers whose hook or store doesn't keep up, and totals that change under an erasure."""

import asyncio
import itertools
from contextlib import aclosing

import pytest

from deepseek_asgi import Gateway, GatewayError, MemoryStore
from deepseek_asgi.state.logs import remove
from deepseek_asgi.state.store import StoreError
from deepseek_asgi.state.totals import sheets
from deepseek_asgi.state.totals.rows import ERASED, Counts, Key
from deepseek_asgi.usage import daily, hook
from tests.support.servers import ASK, TIMEOUT, eventually

CHAT = {"model": "deepseek-flash", "messages": ASK}


async def callers_in(store):
    return {total.key.caller async for total in sheets.read(store.logs, sheets.last_days(2))}


async def count(store, *callers):
    """Write a row for each of some callers that share a sheet, and return that sheet's id."""
    [today] = sheets.last_days(1)
    sheet_id = sheets.SheetId(today, sheets.sheet_number(callers[0]))
    addition = sheets.Addition()
    for caller in callers:
        addition.rows.add(Key(caller, "curl", "deepseek-flash", "USD"), Counts(requests=1))
    await sheets.write(store, "writer", sheets.Batch({sheet_id: addition}))
    return sheet_id


async def test_a_hook_that_is_too_far_behind_misses_records_and_fails_no_request(
    upstream, monkeypatch, caplog
):
    monkeypatch.setattr(hook, "MAX_PENDING", 1)
    is_released, callers = asyncio.Event(), []

    async def on_usage(usage):
        await is_released.wait()
        callers.append(usage.caller)

    async with aclosing(Gateway(on_usage=on_usage)) as gateway:
        for caller in ("ann", "bob"):
            await gateway.openai(caller).chat.completions.create(**CHAT)
        await asyncio.to_thread(eventually, lambda: "on_usage is too far behind" in caplog.text)
        is_released.set()
    assert callers == ["ann"]


async def test_totals_outlast_a_store_that_hangs(upstream, monkeypatch):
    store = MemoryStore()
    async with aclosing(Gateway(store=store, usage_totals=True)) as gateway:
        with monkeypatch.context() as hanging:
            hanging.setattr(daily, "WRITE_SECONDS", 0.01)
            hanging.setattr(store.logs, "write", lambda changes: asyncio.Future())
            await gateway.openai("ann").chat.completions.create(**CHAT)
            with pytest.raises(GatewayError, match="did not answer"):
                await gateway.export("ann")
    assert await callers_in(store) == {"ann"}


async def test_a_second_event_loop_leaves_the_first_one_its_totals(upstream, monkeypatch):
    monkeypatch.setattr(daily, "WRITE_DELAY_SECONDS", 3600)
    store = MemoryStore()
    gateway = Gateway(store=store, usage_totals=True)

    async def as_bob():
        async with aclosing(gateway):
            await gateway.openai("bob").chat.completions.create(**CHAT)

    async with aclosing(gateway):
        await gateway.openai("ann").chat.completions.create(**CHAT)
        await asyncio.to_thread(asyncio.run, as_bob())
    assert await callers_in(store) == {"ann", "bob"}


async def test_erasing_a_caller_leaves_the_others_on_its_sheet():
    store = MemoryStore()
    names = (f"caller{number}" for number in itertools.count())
    other = next(name for name in names if sheets.sheet_number(name) == sheets.sheet_number("ann"))
    await count(store, "ann", other)
    await sheets.anonymize(store.logs, "ann")
    assert await callers_in(store) == {ERASED, other}


async def test_a_sheet_that_expires_during_an_erasure_is_not_made_anew(monkeypatch):
    store = MemoryStore()
    sheet_id = await count(store, "ann")
    read_caller = sheets.read_caller

    async def read_and_expire(logs, caller_id):
        totals = await read_caller(logs, caller_id)
        await remove(logs, sheet_id.log_id())
        return totals

    monkeypatch.setattr(sheets, "read_caller", read_and_expire)
    await sheets.anonymize(store.logs, "ann")
    assert await callers_in(store) == set()


async def test_the_last_write_is_tried_again(upstream, monkeypatch):
    monkeypatch.setattr(daily, "WRITE_DELAY_SECONDS", 3600)
    monkeypatch.setattr(daily, "CLOSE_SECONDS", TIMEOUT)
    store = MemoryStore()
    write = store.logs.write

    async def fail_once(changes):
        monkeypatch.setattr(store.logs, "write", write)
        raise StoreError("it is down")

    async with aclosing(Gateway(store=store, usage_totals=True)) as gateway:
        await gateway.openai("ann").chat.completions.create(**CHAT)
        monkeypatch.setattr(store.logs, "write", fail_once)
    assert await callers_in(store) == {"ann"}
