"""`RedisStore`, the store on a Redis or Valkey server."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import ceil
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.formats.codec import digest
from deepseek_asgi.per_loop import PerLoop
from deepseek_asgi.state.store import (
    ENTRY_OVERHEAD,
    FORMAT_VERSION,
    Counters,
    StoreError,
    checked_bound,
    size_of,
    too_large,
)

if TYPE_CHECKING:
    from limits.aio.storage import Storage

MAX_CONNECTIONS = 64
WAIT_SECONDS = 3.0

# Every script begins so. KEYS are the format, and the caller's index, sizes and total. Each value
# is a key of its own, so that Redis itself removes it when it expires.
_PRELUDE = f"""
local format, index, sizes, total = unpack(KEYS)
local space = ARGV[1]
local version = redis.call('GET', format)
if version and version ~= '{FORMAT_VERSION}' then return redis.error_reply('FORMAT ' .. version) end
local function remove(key)
    redis.call('DECRBY', total, redis.call('HGET', sizes, key) or 0)
    redis.call('HDEL', sizes, key)
    redis.call('ZREM', index, key)
    redis.call('DEL', space .. key)
end
"""
_GET = """
local values = {}
for at = 2, #ARGV do values[at - 1] = redis.call('GET', space .. ARGV[at]) end
return values
"""
_PUT = f"""
local ttl, bound, clock = tonumber(ARGV[2]), tonumber(ARGV[3]), redis.call('TIME')
if not version then redis.call('SET', format, '{FORMAT_VERSION}') end
for at = 4, #ARGV, 2 do
    local key, size = ARGV[at], #ARGV[at + 1] + {ENTRY_OVERHEAD}
    if redis.call('PTTL', space .. key) < ttl then
        redis.call('SET', space .. key, ARGV[at + 1], 'PX', ttl)
    end
    if redis.call('HSETNX', sizes, key, size) == 1 then redis.call('INCRBY', total, size) end
    redis.call('ZADD', index, clock[1] .. string.format('%06d', clock[2]), key)
end
while true do
    local oldest = redis.call('ZRANGE', index, 0, 0)[1]
    local is_full = tonumber(redis.call('GET', total) or 0) > bound
    if not oldest or not (is_full or redis.call('EXISTS', space .. oldest) == 0) then break end
    remove(oldest)
end
for _, key in ipairs({{index, sizes, total}}) do
    if redis.call('PTTL', key) < ttl then redis.call('PEXPIRE', key, ttl) end
end
"""
_DELETE = """
for at = 2, #ARGV do if redis.call('HEXISTS', sizes, ARGV[at]) == 1 then remove(ARGV[at]) end end
"""
_ERASE = """
for _, key in ipairs(redis.call('ZRANGE', index, 0, -1)) do redis.call('DEL', space .. key) end
redis.call('DEL', index, sizes, total)
"""


class _Pool:
    """One event loop's connections to the server."""

    def __init__(self, url: str, prefix: str) -> None:
        from redis.asyncio import BlockingConnectionPool, Redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        # One retry at once replaces a connection that a restart of the server left dead.
        connections = BlockingConnectionPool.from_url(
            url, max_connections=MAX_CONNECTIONS, retry=Retry(NoBackoff(), 1)
        )
        self.client: Any = Redis.from_pool(connections)
        self._prefix = prefix

    @cached_property
    def counter_storage(self) -> "Storage":
        from deepseek_asgi.state.counters import redis_storage

        return redis_storage(self.client.connection_pool, f"{self._prefix}:limits")

    async def aclose(self) -> None:
        await self.client.aclose()


class RedisStore:
    """A store on a Redis or Valkey server, which replicas can share. It needs the `redis` extra.

    Every key starts with `prefix`. Each caller has its own bound, and evicts only its own data.
    """

    def __init__(
        self, url: str, *, prefix: str = "deepseek-asgi", max_bytes_per_caller: int = 256 << 20
    ) -> None:
        try:
            from redis.asyncio.connection import parse_url
        except ImportError:
            raise ConfigurationError('RedisStore needs the extra: pip install ".[redis]"') from None
        self.url = url.replace("valkey", "redis", 1) if url.startswith("valkey") else url
        try:
            parse_url(self.url)
        except ValueError:
            raise ConfigurationError("A Redis URL looks like redis://localhost:6379/0.") from None
        self.prefix = prefix
        self._max_bytes = checked_bound("max_bytes_per_caller", max_bytes_per_caller)
        self._pools = PerLoop(lambda: _Pool(self.url, self.prefix))

    def __repr__(self) -> str:
        url = urlsplit(self.url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"

    @cached_property
    def counters(self) -> Counters:
        """The counters for quotas. They live on the server, so replicas share them."""
        from deepseek_asgi.state.counters import LimitsCounters

        async def get_storage() -> "Storage":
            pool = await self._pools.get()
            return pool.counter_storage

        return LimitsCounters(repr(self), get_storage)

    async def get(self, caller_id: str, keys: Sequence[str]) -> list[bytes | None]:
        return list(await self._run(_GET, caller_id, *keys))

    async def put(self, caller_id: str, entries: Mapping[str, bytes], ttl: float) -> None:
        if size_of(entries.values()) > self._max_bytes:
            raise too_large()
        pairs = [each for entry in entries.items() for each in entry]
        await self._run(_PUT, caller_id, ceil(ttl * 1000), self._max_bytes, *pairs)

    async def delete(self, caller_id: str, keys: Sequence[str]) -> None:
        await self._run(_DELETE, caller_id, *keys)

    async def erase(self, caller_id: str) -> None:
        """Remove all that one caller stored."""
        await self._run(_ERASE, caller_id)

    async def check(self) -> None:
        try:
            await self.get("", [])
        except UnknownFormat as error:
            raise ConfigurationError(f"{error}. Upgrade, or use another database.") from None

    async def aclose(self) -> None:
        await self._pools.aclose()

    async def _run(self, script: str, caller_id: str, *arguments: str | bytes | int) -> Any:
        from redis import RedisError

        space = f"{self.prefix}:{digest(caller_id.encode())}:"
        keys = [f"{self.prefix}:format", *(space + name for name in ("index", "sizes", "total"))]
        command = ("EVAL", _PRELUDE + script, len(keys), *keys, f"{space}data:", *arguments)
        pool = await self._pools.get()
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                return await pool.client.execute_command(*command)
        except (RedisError, OSError) as error:
            if str(error).startswith("FORMAT "):
                found = str(error).removeprefix("FORMAT ")[:20]
                known = f"this release knows version {FORMAT_VERSION}"
                raise UnknownFormat(f"{self!r} has format version {found}, and {known}") from None
            raise StoreError(f"{self!r}: {str(error)[:200] or 'no answer in time'}") from None


class UnknownFormat(StoreError):
    """The server holds data in a format version that this release doesn't know."""
