"""`PostgresStore`, the store in a PostgreSQL database."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.state.packing import pack_entries
from deepseek_asgi.state.postgres.url import driver_url
from deepseek_asgi.state.store import (
    Counters,
    StoreRefusesWrites,
    UnusableStore,
    checked_bound,
    size_of,
    stored_name,
    too_large,
)
from deepseek_asgi.state.urls import public_url

if TYPE_CHECKING:
    from deepseek_asgi.state.logs import Logs

# The name is written into SQL, so it must hold no quote of any kind.
_SCHEMA_NAME = re.compile(r"[A-Za-z0-9_-]{1,63}")


class PostgresStore:
    """A store in a PostgreSQL database, which replicas can share. It needs the `postgres` extra.

    Everything is in `schema`, which is made on first use. A caller that holds more than
    `max_bytes_per_caller` loses its own oldest entries, and never another caller's.
    """

    def __init__(
        self, url: str, *, schema: str = "deepseek_asgi", max_bytes_per_caller: int = 1 << 30
    ) -> None:
        try:
            from deepseek_asgi.state.postgres.database import Database
        except ImportError:
            message = 'PostgresStore needs the extra: pip install "deepseek-asgi[postgres]"'
            raise ConfigurationError(message) from None
        if not _SCHEMA_NAME.fullmatch(schema):
            raise ConfigurationError("schema must be up to 63 ASCII letters, digits, _ or -.")
        self.url = driver_url(url)
        self.schema = schema
        self.erasures = 0
        self._max_bytes = checked_bound("max_bytes_per_caller", max_bytes_per_caller)
        self._database = Database(repr(self), self.url, schema)

    def __repr__(self) -> str:
        return public_url(self.url)

    @cached_property
    def counters(self) -> Counters:
        """The counters for quotas. They live in the database, so replicas share them."""
        from deepseek_asgi.state.database_counters import DatabaseCounters
        from deepseek_asgi.state.postgres.counters import PostgresCounterTables

        return DatabaseCounters(PostgresCounterTables(self._database))

    @cached_property
    def logs(self) -> "Logs":
        """The logs. They have a bound of their own, as large as that of the entries."""
        from deepseek_asgi.state.postgres.logs import PostgresLogs

        return PostgresLogs(self._database, self._max_bytes)

    async def get(self, caller_id: str, keys: Sequence[str]) -> list[bytes | None]:
        rows = await self._database.call("get_entries", stored_name(caller_id), list(set(keys)))
        found = dict(rows)
        return [found.get(key) for key in keys]

    async def put(self, caller_id: str, entries: Mapping[str, bytes], ttl: float) -> None:
        if size_of(entries.values()) > self._max_bytes:
            raise too_large()
        await self._database.write(
            "put_entries", stored_name(caller_id), *pack_entries(entries), ttl, self._max_bytes
        )

    async def delete(self, caller_id: str, keys: Sequence[str]) -> None:
        await self._database.call("delete_entries", stored_name(caller_id), list(keys))

    async def keys(self, caller_id: str) -> list[str]:
        return [key for (key,) in await self._database.call("list_keys", stored_name(caller_id))]

    async def erase(self, caller_id: str) -> None:
        """Remove all that one caller stored, in short steps."""
        has_more = True
        while has_more:
            [(has_more,)] = await self._database.call("erase_step", stored_name(caller_id))
        self.erasures += 1

    async def check(self) -> list[str]:
        try:
            await self._database.check()
        except UnusableStore as error:
            raise ConfigurationError(f"The store can't be used: {error}.") from None
        except StoreRefusesWrites as error:
            return [f"{error}."]
        return []

    async def exists(self) -> bool:
        """Return whether the store's tables are there. Any other call would make them."""
        return await self._database.exists()

    async def aclose(self) -> None:
        await self._database.aclose()
