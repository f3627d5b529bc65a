"""One suite for the logs of all stores."""

import asyncio
import random

import pytest

from deepseek_asgi import MemoryStore
from deepseek_asgi.state.logs import ALL, FOREVER, Change, LogId, Query, read_one, update
from deepseek_asgi.state.store import ENTRY_OVERHEAD
from tests.state.conftest import BOUND, ODD_CALLER

LOG = LogId("a", "chat", "one")


def named(name, caller="a", kind="chat"):
    return LogId(caller, kind, name)


def create(log=LOG, head=b"1", ttl=60, **fields):
    return Change(log, None, head, ttl, **fields)


async def contents(logs, log=LOG, limit=ALL, after=-1):
    found = await read_one(logs, log, limit, after)
    return found and (found.head, list(found.entries))


async def names(logs, limit=ALL, after=None, caller="a", kind="chat"):
    return [log.name for log in await logs.recent(caller, kind, limit, after)]


async def has_room(logs, room, caller="a"):
    probe = Change(named("probe", caller), None, None, room=room)
    return await logs.write([probe]) == ["written"]


@pytest.fixture
def logs(store):
    return store.logs


@pytest.fixture
def share(kind):
    """What one caller's logs may hold."""
    return BOUND // 2 if kind in ("memory", "sqlite") else BOUND


async def test_a_new_store_has_none(logs, kind):
    assert logs.is_durable == (kind not in ("memory", "redis"))
    assert await logs.read([Query(LOG), Query(LOG, ALL)]) == [None, None]
    assert await names(logs) == []
    assert (await logs.read([]), await logs.write([])) == ([], [])


async def test_a_change_is_made_only_to_the_head_that_it_expects(logs):
    changes = [
        Change(LOG, b"", b"0", 60),
        create(head=b"", entries={0: b"kept"}),
        create(entries={1: b"lost"}),
        Change(LOG, b"other", None),
        Change(LOG, b"", b"\x00\xff", 60),
    ]
    assert await logs.write(changes) == ["conflict", "written", "conflict", "conflict", "written"]
    assert await contents(logs) == (b"\x00\xff", [(0, b"kept")])


async def test_entries_are_sparse_and_can_be_replaced_removed_and_paged(logs):
    far = 2**50 + 1
    await logs.write([create(entries={far: b"same", 10: b"same", 9: b"", 0: b"old", 5: b"gone"})])
    await logs.write([Change(LOG, b"1", b"2", 60, {0: b"\x00new", 5: None, 6: None})])
    entries = [(0, b"\x00new"), (9, b""), (10, b"same"), (far, b"same")]
    queries = [Query(LOG, ALL), Query(LOG), Query(LOG, 2, 0), Query(LOG, 9, far - 1)]
    pages = await logs.read([*queries, Query(LOG, 9, far)])
    assert [list(page.entries) for page in pages] == [entries, [], entries[1:3], entries[3:], []]
    assert {(page.name, page.head) for page in pages} == {("one", b"2")}


async def test_callers_kinds_and_names_are_apart(logs):
    ids = [LOG, named("two"), named("one", kind="run"), named("one", ODD_CALLER)]
    ids += [named("one", "a\x00"), named("one", "\ud800")]
    heads = [b"%d" % number for number in range(len(ids))]
    await logs.write(list(map(create, ids, heads)))
    found = await logs.read([Query(named("absent")), *map(Query, ids)])
    assert [log and log.head for log in found] == [None, *heads]


@pytest.mark.parametrize("end", [Change(LOG, b"1", None), Change(LOG, b"1", b"1", 0.01)])
async def test_a_log_that_is_removed_or_has_expired_is_the_same_as_none(end, logs):
    await logs.write([create(ttl=FOREVER, entries={0: b"old"}), end])
    await asyncio.sleep(0.05)
    assert await contents(logs) is None
    assert await names(logs) == []
    assert await logs.write([Change(LOG, b"1", b"2", 60), create()]) == ["conflict", "written"]
    assert await contents(logs) == (b"1", [])


async def test_a_write_renews_a_log_and_its_age(logs):
    await logs.write([create(ttl=0.04), Change(LOG, b"1", b"1", FOREVER), create(named("two"))])
    await asyncio.sleep(0.06)
    await logs.write([Change(named("two"), b"1", b"1", 60)])
    for new, old in (
        await logs.read([Query(named("two")), Query(LOG)]),
        await logs.recent("a", "chat", 2, None),
    ):
        assert 0 <= new.age < old.age - 0.04


async def test_recent_goes_by_the_last_write_even_within_a_batch(logs):
    order = [f"n{number}" for number in random.Random(1).sample(range(30), 30)]
    await logs.write([create(named(name), entries={0: b"x"}) for name in reversed(order)])
    await logs.write([create(named("x", kind="run")), create(named("x", "b"))])
    await logs.write([Change(named(order[9]), b"1", b"2", 60), create(named(order[20]))])
    order.insert(0, order.pop(9))
    assert await names(logs) == order
    assert await names(logs, 7, order[3]) == order[4:11]
    assert (
        await names(logs, 7, order[-1]) == await names(logs, 7, "x") == await names(logs, 0) == []
    )
    [newest] = await logs.recent("a", "chat", 1, None)
    assert (newest.head, list(newest.entries)) == (b"2", [])


async def test_room_is_counted_to_the_byte(logs, share):
    await logs.write([create(head=b"long head", entries={0: b"x" * 900, 1: b"y", 2: b"z"})])
    await logs.write([Change(LOG, b"long head", b"head", 60, {0: b"x" * 100, 1: None})])
    left = share - (4 + 100 + 1 + 3 * ENTRY_OVERHEAD)
    assert (await has_room(logs, left), await has_room(logs, left + 1)) == (True, False)
    await logs.write([Change(LOG, b"head", None)])
    assert (await has_room(logs, share), await has_room(logs, share + 1)) == (True, False)


async def test_a_full_caller_hurts_no_other_and_can_still_finish(logs, store, share):
    await store.put("a", {"k": b"x" * (BOUND // 2)}, 60)
    changes = [
        create(entries={0: b"x" * share}, room=share),
        Change(LOG, b"1", b"2", 60, room=1),
        Change(LOG, b"other", b"2", 60, room=1),
        create(named("one", "b"), room=1000),
        Change(LOG, b"1", b"3", 60, {1: b"end"}),
    ]
    assert await logs.write(changes) == ["written", "full", "conflict", "written", "written"]
    assert await contents(logs, after=0) == (b"3", [(1, b"end")])
    assert await store.keys("a") == ["k"]


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
async def test_all_callers_together_have_a_bound_too(logs):
    large = {0: b"x" * (BOUND // 2)}
    await logs.write([create(entries=large), create(named("one", "b"), entries=large)])
    assert not await has_room(logs, 1, "c")
    await logs.write([Change(LOG, b"1", b"1", 0.01)])
    await asyncio.sleep(0.05)
    assert await has_room(logs, 1, "c")


async def test_expired_logs_take_no_room(logs, share):
    changes = [create(named(f"n{number}"), ttl=0.05) for number in range(1500)]
    await logs.write([create(ttl=FOREVER), *changes])
    await asyncio.sleep(0.1)
    assert await has_room(logs, share - 1 - ENTRY_OVERHEAD)


async def test_erase_removes_one_caller_s_logs(logs, store, share):
    changes = [create(named(f"n{number}"), entries={0: b"x"}) for number in range(250)]
    await logs.write([*changes, create(named("one", "b"), entries={0: b"y"})])
    await store.erase("a")
    assert not any(await logs.read([Query(change.log) for change in changes]))
    assert await names(logs) == []
    assert await has_room(logs, share)
    assert await contents(logs, named("one", "b")) == (b"1", [(0, b"y")])


async def test_a_long_log_and_a_wide_batch(replicas, monkeypatch):
    # On a busy machine, this much takes longer than a store waits.
    for module in ("redis", "postgres.database", "sqlite.worker"):
        monkeypatch.setattr(f"deepseek_asgi.state.{module}.WAIT_SECONDS", 60)
    one, other, _ = (store.logs for store in replicas)
    entries = {number * 3: b"%d" % number for number in range(10_000)} | {1: b"x" * 3_000_000}
    await one.write([create(entries=entries)])
    assert await contents(other) == (b"1", sorted(entries.items()))
    ids = [named(f"n{number}", f"caller{number % 70}") for number in range(9000)]
    assert set(await one.write([create(log, log.name.encode()) for log in ids])) == {"written"}
    found = await other.read([Query(log, 1) for log in ids])
    assert [log.head.decode() for log in found] == [log.name for log in ids]


async def test_writers_lose_no_update_and_readers_see_whole_ones(replicas):
    def append(found):
        length = int(found.head) if found else 0
        return Change(LOG, found and found.head, b"%d" % (length + 1), 60, {length: b"x"})

    async def write(logs):
        for _ in range(10):
            await update(logs, Query(LOG), append)
            head, entries = await contents(logs)
            assert int(head) == len(entries)

    await asyncio.gather(*(write(store.logs) for store in replicas * 2))
    assert (await contents(replicas[0].logs))[0] == b"60"


async def test_batches_for_the_same_callers_in_any_order_do_not_deadlock(replicas):
    async def write(number, logs):
        chance = random.Random(number)
        for turn in range(5):
            callers = chance.sample(range(40), 40)
            changes = [create(named(f"n{number}_{turn}", str(caller))) for caller in callers]
            assert set(await logs.write(changes)) == {"written"}

    await asyncio.gather(*(write(at, store.logs) for at, store in enumerate(replicas * 3)))
    assert len(await names(replicas[0].logs, caller="7")) == 45


async def test_random_changes_have_the_same_effect_as_in_memory(logs, share):
    model, chance = MemoryStore(max_bytes=2 * share).logs, random.Random(5)
    ids = [named(name, kind=kind) for name in "xyz" for kind in ("chat", "run")]
    heads = [None, b"", b"head"]

    def random_change():
        values = [None, b"", chance.randbytes(chance.randrange(share // 4))]
        entries = {chance.randrange(6): chance.choice(values) for _ in range(3)}
        room = chance.choice([0, chance.randrange(share)])
        return Change(chance.choice(ids), *chance.choices(heads, k=2), 600, entries, room)

    for _ in range(60):
        changes = [random_change() for _ in range(8)]
        assert await logs.write(changes) == await model.write(changes)
        assert await names(logs) == await names(model)
        for log in ids:
            assert await contents(logs, log) == await contents(model, log)
