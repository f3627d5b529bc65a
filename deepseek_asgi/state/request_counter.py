"""Counts callers' requests, with the `limits` package. It is imported only if any has a limit."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from math import ceil
from typing import Any

import limits
from limits.aio.storage import MemoryStorage, RedisStorage, Storage
from limits.aio.strategies import MovingWindowRateLimiter
from limits.errors import StorageError

from deepseek_asgi.state.store import StoreError, Window, stored_name

WAIT_SECONDS = 3.0


class RequestCounter:
    """A moving window for each caller, in a storage of `limits`. `name` is for error messages."""

    def __init__(self, name: str, get_storage: Callable[[], Awaitable[Storage]]) -> None:
        self._name = name
        self._get_storage = get_storage

    async def count(self, caller_id: str, per_minute: int) -> Window:
        """Count one request, unless the caller has had `per_minute` in the last minute."""
        key = (limits.RateLimitItemPerMinute(per_minute), "requests", stored_name(caller_id))
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                limiter = MovingWindowRateLimiter(await self._get_storage())
                is_allowed = await limiter.hit(*key)
                stats = await limiter.get_window_stats(*key)
        except (StorageError, OSError):
            raise StoreError(f"{self._name} can't count callers' limits") from None
        return Window(is_allowed, stats.remaining, max(0, ceil(stats.reset_time - time.time())))


def memory_request_counter() -> RequestCounter:
    """Make a counter that lives in this process."""
    storage = MemoryStorage()

    async def get_storage() -> Storage:
        return storage

    return RequestCounter("memory", get_storage)


def redis_storage(connection_pool: Any, key_prefix: str) -> Storage:
    """Make a storage that borrows the connections of a redis-py pool."""
    return RedisStorage(
        "async+redis://",
        implementation="redispy",
        wrap_exceptions=True,
        key_prefix=key_prefix,
        connection_pool=connection_pool,
    )
