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

from deepseek_asgi.formats.codec import digest
from deepseek_asgi.per_loop import PerLoop
from deepseek_asgi.state.redis import WAIT_SECONDS, RedisStore
from deepseek_asgi.state.store import Store, StoreError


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
            stats = await limiter.get_window_stats(limit, "requests", name)
        return Window(is_open, per_minute, stats.remaining, _seconds_left(stats))

    async def tokens_left(self, caller_id: str, budget: int, period: str) -> Window:
        meter, name = _meter(period), digest(caller_id.encode())
        async with self._storage() as storage:
            stats = await FixedWindowRateLimiter(storage).get_window_stats(meter, "tokens", name)
        left = max(0, budget - (meter.amount - stats.remaining))
        return Window(left > 0, budget, left, _seconds_left(stats))

    async def count_tokens(self, caller_id: str, period: str, tokens: int) -> None:
        meter, name = _meter(period), digest(caller_id.encode())
        async with self._storage() as storage:
            await FixedWindowRateLimiter(storage).hit(meter, "tokens", name, cost=tokens)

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


def _meter(period: str) -> limits.RateLimitItem:
    # Not the budget itself: that is part of the counter's key, so a change would reset the count.
    return limits.parse(f"{10**15}/{period}")


def _seconds_left(stats: limits.WindowStats) -> int:
    return max(0, ceil(stats.reset_time - time.time()))
