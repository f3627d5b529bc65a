"""`RedisStore`, the store on a Redis or Valkey server."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import ceil
from typing import TYPE_CHECKING, Any

from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.per_loop import PerLoop
from deepseek_asgi.state.redis import scripts
from deepseek_asgi.state.store import (
    Counters,
    StoreError,
    StoreRefusesWrites,
    UnusableStore,
    checked_bound,
    size_of,
    stored_name,
    too_large,
    version_mismatch,
)
from deepseek_asgi.state.urls import public_url

if TYPE_CHECKING:
    from deepseek_asgi.state.logs import Logs

MAX_CONNECTIONS = 64
WAIT_SECONDS = 3.0

_GLOB_CHARACTER = re.compile(r"[\\*?\[\]]")


class _Pool:
    """One event loop's connections to the server."""

    def __init__(self, url: str) -> None:
        from redis.asyncio import BlockingConnectionPool, Redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        # One retry at once replaces a connection that a restart of the server left dead.
        connections = BlockingConnectionPool.from_url(
            url, max_connections=MAX_CONNECTIONS, retry=Retry(NoBackoff(), 1)
        )
        self.client: Any = Redis.from_pool(connections)

    async def execute_once(self, *command: str | bytes | int) -> Any:
        """Run a command without the retry, which would repeat it if only its reply was lost."""
        connection = await self.client.connection_pool.get_connection()
        try:
            await connection.send_command(*command)
            return await connection.read_response()
        finally:
            await self.client.connection_pool.release(connection)

    async def aclose(self) -> None:
        await self.client.aclose()


class RedisStore:
    """A store on a Redis or Valkey server, which replicas can share. It needs the `redis` extra.

    Every key starts with `prefix`. A caller that holds more than `max_bytes_per_caller` loses its
    own oldest entries, and never another caller's.
    """

    def __init__(
        self, url: str, *, prefix: str = "deepseek-asgi", max_bytes_per_caller: int = 256 << 20
    ) -> None:
        try:
            from redis.asyncio.connection import parse_url
        except ImportError:
            message = 'RedisStore needs the extra: pip install "deepseek-asgi[redis]"'
            raise ConfigurationError(message) from None
        self.url = url.replace("valkey", "redis", 1) if url.startswith("valkey") else url
        try:
            parse_url(self.url)
        except ValueError:
            raise ConfigurationError("A Redis URL looks like redis://localhost:6379/0.") from None
        self.prefix = prefix
        self.erasures = 0
        self._max_bytes = checked_bound("max_bytes_per_caller", max_bytes_per_caller)
        self._pools = PerLoop(lambda: _Pool(self.url))

    def __repr__(self) -> str:
        return public_url(self.url)

    @cached_property
    def counters(self) -> Counters:
        """The counters for quotas. They live on the server, so replicas share them."""
        from deepseek_asgi.state.redis.counters import RedisCounters

        return RedisCounters(f"{self.prefix}:limits", self._execute)

    @cached_property
    def logs(self) -> "Logs":
        """The logs. They have a bound of their own, as large as that of the entries."""
        from deepseek_asgi.state.redis.logs import RedisLogs

        return RedisLogs(self.prefix, self._max_bytes, self._execute)

    async def get(self, caller_id: str, keys: Sequence[str]) -> list[bytes | None]:
        return list(await self._run(scripts.GET, caller_id, *keys))

    async def put(self, caller_id: str, entries: Mapping[str, bytes], ttl: float) -> None:
        if size_of(entries.values()) > self._max_bytes:
            raise too_large()
        pairs = [each for entry in entries.items() for each in entry]
        await self._run(scripts.PUT, caller_id, ceil(ttl * 1000), self._max_bytes, *pairs)

    async def delete(self, caller_id: str, keys: Sequence[str]) -> None:
        await self._run(scripts.DELETE, caller_id, *keys)

    async def keys(self, caller_id: str) -> list[str]:
        """Return a caller's keys. Like `erase`, this searches the whole database."""
        start = f"{self._namespace(caller_id)}data:"
        # A search may find a key twice.
        found: set[bytes] = set()
        cursor = 0
        while True:
            cursor, keys = await self._run(scripts.KEYS_STEP, caller_id, _all_under(start), cursor)
            found.update(keys)
            if int(cursor) == 0:
                return [key.decode().removeprefix(start) for key in found]

    async def erase(self, caller_id: str) -> None:
        """Remove all that one caller stored.

        The index may have been evicted, so this searches the whole database, in short steps.
        """
        pattern = _all_under(self._namespace(caller_id))
        cursor = 0
        while True:
            cursor = int(await self._run(scripts.ERASE_STEP, caller_id, pattern, cursor))
            if cursor == 0:
                self.erasures += 1
                return

    async def check(self) -> list[str]:
        try:
            await self._run(scripts.CHECK, "")
        except UnusableStore as error:
            raise ConfigurationError(f"{error}. Upgrade, or use another database.") from None
        except StoreRefusesWrites as error:
            return [f"{error}.", *await self._policy_warnings()]
        return await self._policy_warnings()

    async def aclose(self) -> None:
        await self._pools.aclose()

    async def _policy_warnings(self) -> list[str]:
        try:
            # Hosted servers mostly forbid CONFIG, and allow INFO.
            policy = (await self._execute("INFO", "memory")).get("maxmemory_policy")
        except StoreError:
            policy = None
        if policy == "noeviction":
            return []
        if policy is None:
            finding = "doesn't tell its maxmemory-policy. Unless that is noeviction,"
        else:
            finding = f"has the maxmemory-policy {policy}, not noeviction. So"
        return [
            f"{self!r} {finding} it can evict the counters of callers' limits when it is full, "
            "and a budget can be overspent."
        ]

    def _namespace(self, caller_id: str) -> str:
        return f"{self.prefix}:{stored_name(caller_id)}:"

    async def _run(self, script: str, caller_id: str, *arguments: str | bytes | int) -> Any:
        namespace = self._namespace(caller_id)
        keys = [
            f"{self.prefix}:format",
            *(namespace + name for name in ("index", "sizes", "total")),
        ]
        return await self._execute(
            "EVAL", script, len(keys), *keys, f"{namespace}data:", *arguments
        )

    async def _execute(self, *command: str | bytes | int, may_repeat: bool = True) -> Any:
        from redis import RedisError

        pool = await self._pools.get()
        execute = pool.client.execute_command if may_repeat else pool.execute_once
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                return await execute(*command)
        except (RedisError, OSError) as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> StoreError:
        from redis.exceptions import OutOfMemoryError, ReadOnlyError

        message = str(error)
        if message.startswith("FORMAT "):
            found = message.removeprefix("FORMAT ")[:20]
            return UnusableStore(f"{self!r} {version_mismatch(found)}")
        # Before Redis 7, a script's error has its code only inside the message.
        if isinstance(error, OutOfMemoryError) or "-OOM " in message:
            return StoreRefusesWrites(f"{self!r} is out of memory: raise its maxmemory")
        if isinstance(error, ReadOnlyError) or "-READONLY " in message:
            return StoreRefusesWrites(f"{self!r} is a read-only replica: name the primary")
        return StoreError(f"{self!r}: {message[:200] or 'no answer in time'}")


def _all_under(start: str) -> str:
    """Return the pattern for the keys that begin with `start`."""
    return _GLOB_CHARACTER.sub(r"\\\g<0>", start) + "*"
