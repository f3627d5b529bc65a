from contextlib import AsyncExitStack, aclosing

import pytest

from deepseek_asgi import MemoryStore, PostgresStore, RedisStore, SQLiteStore

BOUND = 100_000
ODD_CALLER = "a\x00*:{b}'; \n七"


@pytest.fixture(params=["memory", "sqlite", "redis", "postgres", "pgbouncer"])
def kind(request):
    return request.param


@pytest.fixture
def url(kind, store_url, steady_clock):
    return store_url(kind)


@pytest.fixture
async def open_store(kind, url):
    """Open the test's store, as often as is needed. Each one in memory is a store of its own."""

    def make(bound):
        if kind == "memory":
            return MemoryStore(max_bytes=bound)
        if kind == "sqlite":
            return SQLiteStore(url.removeprefix("sqlite:///"), max_bytes=bound)
        store_class = RedisStore if kind == "redis" else PostgresStore
        return store_class(url, max_bytes_per_caller=bound)

    async with AsyncExitStack() as stack:
        yield lambda bound=BOUND: stack.enter_async_context(aclosing(make(bound)))


@pytest.fixture
async def store(open_store):
    return await open_store()


@pytest.fixture
async def replicas(kind, open_store):
    """Three stores with the same data, and room to spare. In memory, that is one store thrice."""
    if kind == "memory":
        return [await open_store(1 << 30)] * 3
    return [await open_store(1 << 30) for _ in range(3)]
