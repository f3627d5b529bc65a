"""A caller's tools reach the model in the order in which it first sent them."""

import asyncio
from itertools import permutations
from types import SimpleNamespace

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepseek_asgi import MemoryStore, RedisStore, SQLiteStore, api_keys
from deepseek_asgi.state import memory, tool_orders
from deepseek_asgi.state.store import StoreError
from deepseek_asgi.state.tool_orders import ToolOrders
from tests.support.judge import rendered_prompt
from tests.support.samples import OBJECT, flat_tool, tool
from tests.support.servers import TIMEOUT
from tests.support.stacks import start_up_code

CHANGES = "x-deepseek-asgi-changes"


class Watched(MemoryStore):
    """Counts the uses of orders, and can fail or hang."""

    uses = 0
    fault = None

    async def get(self, caller_id, keys):
        await self._use(keys)
        return await super().get(caller_id, keys)

    async def put(self, caller_id, entries, ttl):
        await self._use(entries)
        await super().put(caller_id, entries, ttl)

    async def _use(self, keys):
        self.uses += any(key.startswith("o:") for key in keys)
        await anyio.lowlevel.checkpoint()
        if self.fault == "down":
            raise StoreError("down")
        if self.fault == "hung":
            await anyio.sleep_forever()


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On a busy machine, a store may take longer than a request waits for its order."""
    monkeypatch.setattr(tool_orders, "WAIT_SECONDS", TIMEOUT)


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "redis":
        return RedisStore(request.getfixturevalue("redis").url)
    return SQLiteStore(tmp_path / "db") if request.param == "sqlite" else MemoryStore()


@pytest.fixture
def send(upstream):
    """Send tools with one-letter names. Return the names as the upstream got them."""

    def send(gateway, names, **fields):
        gateway.chat(tools=[tool(name) for name in names], **fields).raise_for_status()
        return "".join(each["function"]["name"] for each in upstream.requests[-1].body["tools"])

    return send


def last_prompt(upstream):
    return rendered_prompt(upstream.requests[-1].path, upstream.requests[-1].body)


def namespace(name, members):
    tools = [flat_tool(member) for member in members]
    return {"type": "namespace", "name": name, "description": "Some tools.", "tools": tools}


def test_only_another_order_is_changed_and_reported(gateway, upstream, stream):
    replies = [
        gateway.chat(tools=[tool(name) for name in names], stream=stream)
        for names in ("cab", "cab", "abc", "bca", "cab")
    ]
    reported = ["tool-order" in reply.headers.get(CHANGES, "") for reply in replies]
    assert reported == [False, False, True, True, False]
    for request in upstream.requests:
        assert request.body["tools"] == [tool("c"), tool("a"), tool("b")]


def test_each_set_of_tools_has_an_order_of_its_own(gateway, send):
    sent = ["cab", "bc", "abcd", "cb", "abc", "dcba"]
    assert [send(gateway, names) for names in sent] == ["cab", "bc", "abcd", "bc", "cab", "abcd"]


def test_callers_share_nothing(serve, send):
    gateway = serve(auth=api_keys({"ann": "key-a", "bob": "key-b"}))
    assert send(gateway, "cab", key="key-a") == "cab"
    assert send(gateway, "bca", key="key-b") == "bca"
    assert send(gateway, "abc", key="key-a") == "cab"
    assert send(gateway, "abc", key="key-b") == "bca"


def test_the_definitions_are_those_of_the_latest_request(gateway, upstream, send):
    send(gateway, "ba")
    changed = [tool("a", description="New."), tool("b")]
    gateway.chat(tools=changed)
    assert upstream.requests[-1].body["tools"] == changed[::-1]


def test_of_tools_that_share_a_name_the_one_that_is_sent_first_still_wins(gateway, upstream):
    old, new = tool("a", description="Old."), tool("a", description="New.")
    gateway.chat(tools=[tool("b"), old, new])
    gateway.chat(tools=[new, old, tool("b")])
    assert upstream.requests[-1].body["tools"] == [tool("b"), new]


def test_legacy_functions_keep_their_order(gateway, upstream):
    for names in ("cab", "abc"):
        gateway.chat(functions=[{"name": name, "parameters": OBJECT} for name in names])
        assert upstream.requests[-1].body["tools"] == [tool("c"), tool("a"), tool("b")]


@pytest.mark.parametrize("via_chat", [False, True])
def test_namespaces_and_unnamed_tools_give_one_prompt_and_the_client_gets_its_own_order(
    via_chat, serve, upstream
):
    gateway = serve(responses_via_chat=via_chat)
    prompts = set()
    for members, order in zip(permutations("xyz"), permutations(range(4)), strict=False):
        tools = [
            namespace("n", members),
            {"type": "file_search"},
            flat_tool("x"),
            namespace("m", members[::-1]),
        ]
        tools = [tools[position] for position in reversed(order)]
        echoed = gateway.respond(tools=tools).json()["tools"]
        assert [(each.get("name"), each.get("tools")) for each in echoed] == [
            (each.get("name"), each.get("tools")) for each in tools
        ]
        prompts.add(last_prompt(upstream))
    [prompt] = prompts
    first = ['"m__z"', '"m__y"', '"m__x"', '"x"', '"n__x"', '"n__y"', '"n__z"']
    assert sorted(first, key=prompt.index) == first


def test_another_worker_or_a_restart_finds_the_order(store, serve, send):
    assert send(serve(store=store), "cab") == "cab"
    assert send(serve(store=store), "abc") == "cab"


async def test_the_order_is_erased_with_the_caller(store):
    orders = ToolOrders(store, 60)
    for caller_id in ("ann", "bob"):
        await orders.first_order("run", caller_id, ["b", "a"])
    await store.erase("ann")
    assert await orders.first_order("run", "ann", ["a", "b"]) == ()
    assert await orders.first_order("run", "bob", ["a", "b"]) == (1, 0)
    await store.aclose()


async def test_an_erasure_by_another_process_shows_once_the_copy_is_stale(tmp_path, monkeypatch):
    monkeypatch.setattr(tool_orders, "CACHE_SECONDS", 0)
    ours, theirs = SQLiteStore(tmp_path / "db"), SQLiteStore(tmp_path / "db")
    orders = ToolOrders(ours, 60)
    await orders.first_order("run", "ann", ["b", "a"])
    await theirs.erase("ann")
    assert await orders.first_order("run", "ann", ["a", "b"]) == ()
    await ours.aclose()
    await theirs.aclose()


def test_known_tools_in_any_order_make_no_use_of_the_store(serve, send):
    store = Watched()
    gateway = serve(store=store)
    send(gateway, "cab")
    assert store.uses
    store.uses = 0
    assert {send(gateway, names) for names in permutations("abc")} == {"cab"}
    assert store.uses == 0


@pytest.mark.parametrize("keywords", [{"disabled_repairs": ["tool-order"]}, {"profile": "generic"}])
def test_nothing_is_kept_where_the_repair_is_not_used(keywords, serve, send):
    store = Watched()
    gateway = serve(store=store, **keywords)
    assert [send(gateway, "cab"), send(gateway, "abc"), store.uses] == ["cab", "abc", 0]


@pytest.mark.parametrize("fault", ["down", "hung"])
async def test_without_the_store_a_process_goes_by_what_it_has_seen(fault, monkeypatch, caplog):
    monkeypatch.setattr(tool_orders, "CACHE_SECONDS", 0)
    monkeypatch.setattr(tool_orders, "WAIT_SECONDS", 0.01)
    store = Watched()
    store.fault = fault
    orders = ToolOrders(store, 60)
    assert await orders.first_order("run", "ann", ["b", "a"]) == ()
    assert await orders.first_order("run", "ann", ["a", "b"]) == (1, 0)
    assert "run: the order of the tools was not stored" in caplog.text


def test_a_request_is_served_while_redis_is_down(redis, serve, send):
    gateway = serve(store=redis.url)
    redis.stop()
    assert [send(gateway, "cab"), send(gateway, "abc")] == ["cab", "cab"]


async def test_first_requests_that_come_at_once_agree():
    orders = ToolOrders(Watched(), 60)
    requests = [orders.first_order("run", "ann", list(names)) for names in ("ba", "ab")]
    assert await asyncio.gather(*requests) == [(), (1, 0)]


async def test_an_order_lasts_from_its_last_use(monkeypatch):
    now = 0
    clock = SimpleNamespace(time=lambda: now, monotonic=lambda: now)
    monkeypatch.setattr(memory, "time", clock)
    monkeypatch.setattr(tool_orders, "time", clock)
    orders = ToolOrders(MemoryStore(), ttl=6)
    await orders.first_order("run", "ann", ["b", "a"])
    for _ in range(8):
        now += 2
        assert await orders.first_order("run", "ann", ["a", "b"]) == (1, 0)
    now += 7
    assert await orders.first_order("run", "ann", ["a", "b"]) == ()


async def test_a_set_that_the_cache_has_no_room_for_is_read_from_the_store(monkeypatch):
    monkeypatch.setattr(tool_orders, "MAX_CACHED", 2)
    store = Watched()
    orders = ToolOrders(store, 60)
    for names in ("ba", "dc", "fe"):
        await orders.first_order("run", "ann", list(names))
    store.uses = 0
    assert (await orders.first_order("run", "ann", ["c", "d"]), store.uses) == ((1, 0), 0)
    assert await orders.first_order("run", "ann", ["a", "b"]) == (1, 0)
    assert store.uses


@pytest.mark.parametrize("value", [b"[0,0]", b"[1]", b"[1,70000]", b"\xff", b"{}"])
async def test_a_damaged_order_is_not_used(value):
    class Damaged(MemoryStore):
        async def get(self, caller_id, keys):
            return [value]

    assert await ToolOrders(Damaged(), 60).first_order("run", "ann", ["b", "a"]) == ()


@given(st.lists(st.sampled_from("abcde"), max_size=8), st.data())
def test_any_order_of_any_names_is_restored(first, data):
    later = data.draw(st.permutations(first))

    async def restore():
        orders = ToolOrders(MemoryStore(), 60)
        await orders.first_order("run", "ann", first)
        return await orders.first_order("run", "ann", later)

    order = asyncio.run(restore()) or range(len(later))
    assert sorted(order) == list(range(len(later)))
    assert [later[position] for position in order] == first


def test_the_command_keeps_the_order_across_workers_and_a_restart(command, send, tmp_path):
    patience = f"from {tool_orders.__package__} import tool_orders as t; t.WAIT_SECONDS = {TIMEOUT}"
    path = start_up_code(tmp_path, code=patience)
    first = command("--workers", 2, PYTHONPATH=path)
    # Each request has a connection of its own, so that either worker may take it.
    first.http.headers["connection"] = "close"
    assert {send(first, names) for names in permutations("cab")} == {"cab"}
    first.process.__exit__()
    assert send(command(PYTHONPATH=path), "abc") == "cab"
