"""Counts of requests and tokens: in Redis if that is the store, else in this process."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import ceil
from typing import Any, NamedTuple

import limits
from limits.aio import storage as storages
from limits.aio.strategies import FixedWindowRateLimiter, MovingWindowRateLimiter
from limits.errors import StorageError

from deepseek_asgi.per_loop import PerLoop
from deepseek_asgi.state.redis import WAIT_SECONDS, RedisStore
from deepseek_asgi.state.store import Store, StoreError, digest


class Window(NamedTuple):
    is_open: bool
    limit: int
    remaining: int
    seconds_left: int


class Counters:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._memory = storages.MemoryStorage()
        self._storages = PerLoop(self._open_storage)

    async def count_request(self, caller_id: str, per_minute: int) -> Window:
        limit, name = limits.RateLimitItemPerMinute(per_minute), digest(caller_id.encode())
        async with self._storage() as storage:
            limiter = MovingWindowRateLimiter(storage)
            is_open = await limiter.hit(limit, "requests", name)
            return _window(is_open, limit, await limiter.get_window_stats(limit, "requests", name))

    async def tokens_left(self, caller_id: str, budget: int, period: str) -> Window:
        limit, name = limits.parse(f"{budget}/{period}"), digest(caller_id.encode())
        async with self._storage() as storage:
            stats = await FixedWindowRateLimiter(storage).get_window_stats(limit, "tokens", name)
            return _window(stats.remaining > 0, limit, stats)

    async def count_tokens(self, caller_id: str, budget: int, period: str, tokens: int) -> None:
        limit, name = limits.parse(f"{budget}/{period}"), digest(caller_id.encode())
        async with self._storage() as storage:
            # A fixed window also counts a hit that goes over, and these tokens are already spent.
            await FixedWindowRateLimiter(storage).hit(limit, "tokens", name, cost=tokens)

    @asynccontextmanager
    async def _storage(self) -> AsyncIterator[Any]:
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                yield await self._storages.get()
        except (StorageError, OSError):
            raise StoreError(f"{self._store!r} can't count callers' limits") from None

    @asynccontextmanager
    async def _open_storage(self) -> AsyncIterator[storages.Storage]:
        if not isinstance(self._store, RedisStore):
            yield self._memory
            return
        pool: Any = (await self._store.clients.get()).connection_pool
        yield storages.RedisStorage(
            "async+redis://",
            implementation="redispy",
            wrap_exceptions=True,
            key_prefix=f"{self._store.prefix}:limits",
            connection_pool=pool,
        )


def _window(is_open: bool, limit: limits.RateLimitItem, stats: limits.WindowStats) -> Window:
    seconds_left = max(0, ceil(stats.reset_time - time.time()))
    return Window(is_open, limit.amount, stats.remaining, seconds_left)
