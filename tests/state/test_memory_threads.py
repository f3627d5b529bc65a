"""Event loops in several threads may share one memory store."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from deepseek_asgi import MemoryStore
from deepseek_asgi.state.logs import Change, LogId, Query


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def test_what_one_thread_rewrites_is_never_missing_for_another():
    store = MemoryStore()
    log = LogId("ann", "conversation", "a")
    asyncio.run(store.logs.write([Change(log, expected=None, head=b"head", ttl=600)]))

    async def rewrite_and_read():
        for _ in range(3000):
            await store.put("ann", {"key": b"value"}, 600)
            await store.logs.write([Change(log, expected=b"head", head=b"head", ttl=600)])
            assert await store.get("ann", ["key"]) == [b"value"]
            assert await store.logs.read([Query(log)]) != [None]

    with ThreadPoolExecutor(3) as pool:
        for result in [pool.submit(asyncio.run, rewrite_and_read()) for _ in range(3)]:
            result.result()
