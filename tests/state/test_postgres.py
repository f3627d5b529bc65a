"""PostgreSQL: its URL, its schema and rights, and a server that fails."""

import asyncio
import signal
import subprocess
import sys
import traceback
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from urllib.parse import urlsplit

import asyncpg
import pytest

from deepseek_asgi import ConfigurationError, PostgresStore
from deepseek_asgi.core.stores import open_store
from deepseek_asgi.state.logs import Change, LogId, Query
from deepseek_asgi.state.postgres import database, pool
from deepseek_asgi.state.store import Meter, StoreError, StoreRefusesWrites
from tests.support.postgres import PASSWORD, USER
from tests.support.servers import eventually

LOG = LogId("a", "chat", "one")
METER = Meter("tokens", "a", False, "day")
OTHER_SESSIONS = (
    "SELECT wait_event_type FROM pg_stat_activity WHERE datname = current_database()"
    " AND pid <> pg_backend_pid() AND backend_type = 'client backend'"
)


@pytest.fixture
async def connect():
    async with AsyncExitStack() as stack:
        yield lambda url, **options: stack.enter_async_context(
            aclosing(PostgresStore(url, **options))
        )


@pytest.fixture
async def store(postgres, connect):
    return await connect(postgres.url)


@pytest.fixture
def plain_user(postgres):
    """The name and the URL of a user that has been granted nothing."""
    name = f"user_{urlsplit(postgres.url).path[1:]}"
    postgres.query(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
    return name, postgres.url.replace(USER, name, 1)


async def use_everything(store):
    await store.put("a", {"k": b"1"}, 60)
    assert await store.get("a", ["k"]) == [b"1"]
    assert await store.logs.write([Change(LOG, None, b"1", 60, {0: b"x"})]) == ["written"]
    await store.counters.count_request("a", 1)
    await store.counters.add(METER, 1)
    await store.erase("a")
    assert await store.check() == []


def set_default(postgres, setting):
    postgres.query(f"ALTER DATABASE {urlsplit(postgres.url).path[1:]} SET {setting}")


async def until(condition):
    await asyncio.to_thread(eventually, condition)


@asynccontextmanager
async def ledgers_locked(postgres):
    other = await asyncpg.connect(postgres.url)
    try:
        await other.execute("BEGIN; SELECT FROM deepseek_asgi.ledgers FOR UPDATE")
        yield
    finally:
        await other.close()


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg2"])
def test_a_url_names_the_store_and_its_password_is_not_shown(scheme):
    store = open_store(f"{scheme}://me:word@127.0.0.1:1/db?password=word")
    assert repr(store) == "postgresql://127.0.0.1:1/db"


async def test_a_url_for_sqlalchemy_works(postgres, connect):
    url = postgres.url.replace("://", "+asyncpg://")
    await use_everything(await connect(f"{url}?ssl=disable&prepared_statement_cache_size=0"))


@pytest.mark.parametrize("password", ["1/word", "1?word", "1#word", "a@word", "[word"])
def test_a_password_that_breaks_the_url_is_refused_and_not_shown(password):
    with pytest.raises(ConfigurationError, match="Percent-encode") as raised:
        PostgresStore(f"postgresql://me:{password}@127.0.0.1:1/db")
    assert password not in str(raised.value)


@pytest.mark.parametrize("rest", ["127.0.0.1:port/db", "127.0.0.1:1/db?sslmode=perhaps"])
async def test_a_url_that_the_driver_refuses_stops_the_start_up(rest, connect):
    with pytest.raises(ConfigurationError, match="bad host, port or option"):
        await (await connect(f"postgresql://{rest}")).check()


@pytest.mark.parametrize("schema", ["", 'a"b', "a'b", "$setup$", "x" * 64])
def test_a_schema_has_a_plain_name(schema):
    with pytest.raises(ConfigurationError, match="schema must"):
        PostgresStore("postgresql://127.0.0.1:1/db", schema=schema)


def test_a_missing_driver_names_the_extra():
    program = (
        "import sys; sys.modules['asyncpg'] = None\n"
        "import deepseek_asgi; deepseek_asgi.PostgresStore('postgresql://127.0.0.1:1/db')"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'needs the extra: pip install "deepseek-asgi[postgres]"' in result.stderr


@pytest.mark.parametrize("way", ["postgres", "pgbouncer"])
async def test_replicas_may_start_at_once(way, store_url, connect):
    url = store_url(way)
    stores = [await connect(url) for _ in range(8)]
    assert await asyncio.gather(*(store.check() for store in stores)) == [[]] * 8


async def test_schemas_are_apart(postgres, store, connect):
    other = await connect(postgres.url, schema="Other-1")
    await store.put("a", {"k": b"mine"}, 60)
    await use_everything(other)
    assert await store.get("a", ["k"]) == [b"mine"]


async def test_a_schema_that_an_admin_made_is_filled(postgres, plain_user, connect):
    name, url = plain_user
    store = await connect(url)
    with pytest.raises(StoreError, match="denies this user a right"):
        await store.check()
    postgres.query("CREATE SCHEMA deepseek_asgi")
    with pytest.raises(StoreError, match="denies this user a right"):
        await store.check()
    postgres.query(f"GRANT USAGE, CREATE ON SCHEMA deepseek_asgi TO {name}")
    await use_everything(store)


async def test_once_it_is_made_rights_on_rows_are_enough(postgres, store, plain_user, connect):
    name, url = plain_user
    await store.check()
    postgres.query(f"GRANT USAGE ON SCHEMA deepseek_asgi TO {name}")
    rights = "SELECT, INSERT, UPDATE, DELETE"
    postgres.query(f"GRANT {rights} ON ALL TABLES IN SCHEMA deepseek_asgi TO {name}")
    await use_everything(await connect(url))


async def test_an_unknown_version_is_refused(postgres, store, connect):
    await store.check()
    postgres.query("UPDATE deepseek_asgi.store_format SET version = 99")
    later = await connect(postgres.url)
    with pytest.raises(ConfigurationError, match="format version 99"):
        await later.check()
    with pytest.raises(StoreError, match="format version 99"):
        await later.put("a", {"k": b"1"}, 60)
    assert postgres.query("SELECT * FROM deepseek_asgi.entries") == []


async def test_another_program_s_tables_are_left_alone(postgres, connect):
    postgres.query("CREATE TABLE logs (line text)")
    with pytest.raises(ConfigurationError, match="another program's"):
        await (await connect(postgres.url, schema="public")).check()
    tables = postgres.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    assert tables == [("logs",)]


async def test_a_stricter_isolation_level_stops_the_start_up(postgres, store):
    set_default(postgres, "default_transaction_isolation = serializable")
    with pytest.raises(ConfigurationError, match="read committed"):
        await store.check()


async def test_a_schema_that_was_dropped_is_made_again(postgres, store):
    await store.check()
    postgres.query("DROP SCHEMA deepseek_asgi CASCADE")
    with pytest.raises(StoreError):
        await store.get("a", ["k"])
    await use_everything(store)


async def test_a_read_only_database_serves_reads(postgres, store, connect):
    await store.put("a", {"k": b"1"}, 60)
    set_default(postgres, "default_transaction_read_only = on")
    replica = await connect(postgres.url)
    [warning] = await replica.check()
    assert "read-only" in warning
    assert await replica.get("a", ["k"]) == [b"1"]
    assert await replica.counters.read(METER, is_ahead_of_charge=False) == (0, 0)
    with pytest.raises(StoreRefusesWrites):
        await replica.counters.read(METER, is_ahead_of_charge=True)


async def test_errors_hold_no_password_and_no_data(postgres, store, connect):
    await store.check()
    postgres.query("ALTER TABLE deepseek_asgi.entries ADD CHECK (key = '')")
    stranger = await connect(postgres.url.replace(PASSWORD, "PRIVATE"))
    entries = {"PRIVATE": b"PRIVATE"}
    for each, said in ((store, "CheckViolation"), (stranger, "refuses the user or the password")):
        with pytest.raises(StoreError, match=said) as raised:
            await each.put("a", entries, 60)
        shown = "".join(traceback.format_exception(raised.value))
        assert "PRIVATE" not in shown and PASSWORD not in shown


async def test_renewing_does_not_rewrite_the_bytes(postgres, store):
    versions = []
    for _ in range(2):
        await store.put("a", {"k": b"1"}, 60)
        versions += postgres.query("SELECT xmin::text FROM deepseek_asgi.contents")
    assert versions[0] == versions[1]


async def test_a_plan_for_a_small_table_stays_cheap_as_it_grows(postgres, store):
    await store.put("a", {"k": b"1"}, 60)
    await store.logs.write([Change(LOG, None, b"1", 60)])
    postgres.query("VACUUM ANALYZE")
    names = [f"n{number}" for number in range(500)]
    await store.put("a", dict.fromkeys(names, b"1"), 60)
    await store.get("a", names)
    await store.logs.write([Change(LOG._replace(name=name), None, b"1", 60) for name in names])
    await store.logs.read([Query(LOG._replace(name=name)) for name in names])
    # A session reports what it has read when it ends.
    await store.aclose()
    await until(lambda: not postgres.query(OTHER_SESSIONS))
    [(rows_read,)] = postgres.query(
        "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_user_tables"
    )
    assert rows_read < 20 * len(names)


async def test_idle_callers_are_swept_in_steps(postgres, store, connect):
    await store.check()
    await store.put("a", {str(number): b"1" for number in range(2500)}, 0.01)
    ids = [LOG._replace(caller_id=str(number)) for number in range(250)]
    await store.logs.write([Change(log, None, b"1", 0.01, {0: b"x"}) for log in ids])
    await asyncio.sleep(0.02)
    later = await connect(postgres.url)
    await later.check()
    assert postgres.query("SELECT count(*) FROM deepseek_asgi.entries") == [(1500,)]
    await later.counters.add(METER, 1)
    for table in ("ledgers", "entries", "contents", "logs", "log_entries"):
        await until(lambda name=table: not postgres.query(f"SELECT FROM deepseek_asgi.{name}"))


async def test_erase_goes_through_a_large_caller(postgres, store):
    await store.put("a", {str(number): b"1" for number in range(2500)}, 60)
    await store.erase("a")
    for table in ("ledgers", "entries", "contents"):
        assert postgres.query(f"SELECT FROM deepseek_asgi.{table}") == []


async def test_a_batch_takes_one_round_trip(postgres, connect, monkeypatch):
    monkeypatch.setattr(pool, "TRUSTED_IDLE_SECONDS", 600)
    port, directions, ended = urlsplit(postgres.url).port, [], asyncio.Event()

    async def copy(reader, writer, direction):
        while data := await reader.read(1 << 20):
            if directions[-1:] != [direction]:
                directions.append(direction)
            writer.write(data)
        writer.close()

    async def relay(client_reader, client_writer):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        copies = copy(client_reader, writer, "up"), copy(reader, client_writer, "down")
        await asyncio.gather(*copies, return_exceptions=True)
        ended.set()

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        own_port = server.sockets[0].getsockname()[1]
        store = await connect(postgres.url.replace(f":{port}/", f":{own_port}/"))
        await store.check()
        for _ in range(2):
            directions.clear()
            await store.logs.write([Change(LOG, None, b"1", 60, {0: b"x"})] * 50)
            await store.logs.read([Query(LOG, 5)] * 50)
        assert directions == ["up", "down"] * 2
        await store.aclose()
        await ended.wait()


async def test_nothing_is_left_in_a_pooler_s_sessions(pgbouncer, connect):
    await use_everything(await connect(pgbouncer.url))
    changed = "SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val"
    for _ in range(2):
        assert pgbouncer.query(changed) == []
        assert pgbouncer.query("SELECT name FROM pg_prepared_statements") == []


async def test_cancelled_calls_leak_no_connections(postgres, store):
    await store.put("a", {"k": b"1"}, 60)
    async with ledgers_locked(postgres):
        puts = [asyncio.create_task(store.put("a", {"k": b"1"}, 60)) for _ in range(25)]
        await until(lambda: postgres.query(OTHER_SESSIONS).count(("Lock",)) == pool.MAX_CONNECTIONS)
        for put in puts:
            put.cancel()
        await asyncio.wait(puts)
    await use_everything(store)
    await store.aclose()
    await until(lambda: not postgres.query(OTHER_SESSIONS))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT], ids=["stopped", "crashed"])
async def test_the_first_call_after_a_restart_works(how, own_postgres, connect):
    store = await connect(own_postgres.url)
    await asyncio.gather(*(store.put("a", {"k": b"1"}, 60) for _ in range(5)))
    await asyncio.to_thread(own_postgres.stop, how)
    await asyncio.to_thread(own_postgres.start)
    assert await store.counters.add(METER, 1) == (1, 86400)
    assert await store.get("a", ["k"]) == [b"1"]


async def test_a_connection_that_died_unnoticed_is_replaced(own_postgres, connect, monkeypatch):
    monkeypatch.setattr(pool, "TRUSTED_IDLE_SECONDS", 0)
    store = await connect(own_postgres.url)
    await store.check()
    # The event loop stands still meanwhile, so it doesn't see the connection end.
    own_postgres.stop()
    own_postgres.start()
    await use_everything(store)


async def test_a_database_that_was_down_at_the_start_is_set_up_later(own_postgres, connect):
    own_postgres.stop()
    store = await connect(own_postgres.url)
    with pytest.raises(StoreError, match="refused"):
        await store.check()
    with pytest.raises(StoreError):
        await store.counters.add(METER, 7)
    own_postgres.start()
    assert (await store.counters.read(METER, is_ahead_of_charge=True)).spent == 7


async def test_nothing_waits_for_a_frozen_server(own_postgres, connect, monkeypatch):
    busy, idle = [await connect(own_postgres.url) for _ in range(2)]
    await asyncio.gather(busy.check(), idle.check())
    with own_postgres.frozen(), monkeypatch.context() as patch:
        patch.setattr(database, "WAIT_SECONDS", 0.2)
        calls = [busy.put("a", {"k": b"x" * 1_000_000}, 60) for _ in range(15)]
        errors = await asyncio.gather(*calls, return_exceptions=True)
        assert {str(error) for error in errors} == {f"{busy!r}: no answer in time"}
        await busy.aclose()
        await idle.aclose()
    await use_everything(idle)


async def test_options_of_libpq_are_ignored_or_named(postgres):
    async with aclosing(
        PostgresStore(f"{postgres.url}?keepalives=1&channel_binding=prefer")
    ) as store:
        assert await store.check() == []
    async with aclosing(PostgresStore(f"{postgres.url}?no_such_option=1")) as store:
        with pytest.raises(StoreError, match="options in its URL"):
            await store.check()
    with pytest.raises(ConfigurationError, match="sslmode=verify-full"):
        PostgresStore(f"{postgres.url}?channel_binding=require")
