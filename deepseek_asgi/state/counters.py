"""Counters for callers' quotas, on the `limits` package. It is imported only if there are any."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from math import ceil
from typing import Any, TypeVar

import limits
from limits.aio.storage import MemoryStorage, RedisStorage, Storage
from limits.aio.strategies import FixedWindowRateLimiter, MovingWindowRateLimiter
from limits.errors import StorageError

from deepseek_asgi.formats.codec import digest
from deepseek_asgi.state.store import Counters, StoreError, Window

WAIT_SECONDS = 3.0
# Tokens are counted against this, and not against the budget. The limit is part of a counter's key,
# so changing a budget would reset its count.
_METER_SIZE = 10**15

Result = TypeVar("Result")


class LimitsCounters:
    """`Counters` in one of the storages of `limits`. `name` is for error messages."""

    def __init__(self, name: str, get_storage: Callable[[], Awaitable[Storage]]) -> None:
        self._name = name
        self._get_storage = get_storage

    async def count_request(self, caller_id: str, per_minute: int) -> Window:
        key = (limits.RateLimitItemPerMinute(per_minute), "requests", digest(caller_id.encode()))

        async def count(storage: Storage) -> Window:
            limiter = MovingWindowRateLimiter(storage)
            is_allowed = await limiter.hit(*key)
            stats = await limiter.get_window_stats(*key)
            return Window(is_allowed, per_minute, stats.remaining, _seconds_left(stats))

        return await self._run(count)

    async def tokens_left(self, caller_id: str, budget: int, period: str) -> Window:
        key = token_key(caller_id, period)
        stats = await self._run(
            lambda storage: FixedWindowRateLimiter(storage).get_window_stats(*key)
        )
        spent = _METER_SIZE - stats.remaining
        left = max(0, budget - spent)
        return Window(left > 0, budget, left, _seconds_left(stats))

    async def count_tokens(self, caller_id: str, period: str, tokens: int) -> None:
        key = token_key(caller_id, period)
        await self._run(lambda storage: FixedWindowRateLimiter(storage).hit(*key, cost=tokens))

    async def _run(self, work: Callable[[Storage], Awaitable[Result]]) -> Result:
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                return await work(await self._get_storage())
        except (StorageError, OSError):
            raise StoreError(f"{self._name} can't count callers' limits") from None


def process_counters() -> Counters:
    """Make counters that live in this process."""
    storage = MemoryStorage()

    async def get_storage() -> Storage:
        return storage

    return LimitsCounters("memory", get_storage)


def redis_storage(connection_pool: Any, key_prefix: str) -> Storage:
    """Make a storage that borrows the connections of a redis-py pool."""
    return RedisStorage(
        "async+redis://",
        implementation="redispy",
        wrap_exceptions=True,
        key_prefix=key_prefix,
        connection_pool=connection_pool,
    )


def token_key(caller_id: str, period: str) -> tuple[limits.RateLimitItem, str, str]:
    """Return the limit and the names that identify a caller's counter of tokens."""
    return limits.parse(f"{_METER_SIZE}/{period}"), "tokens", digest(caller_id.encode())


def _seconds_left(stats: limits.WindowStats) -> int:
    return max(0, ceil(stats.reset_time - time.time()))
