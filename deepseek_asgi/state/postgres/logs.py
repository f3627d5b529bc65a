"""Logs in PostgreSQL. `sql/logs.sql` does the work."""

from collections.abc import Sequence

from deepseek_asgi.state.logs import Change, Log, Outcome, Query
from deepseek_asgi.state.packing import pack_changes, pack_queries
from deepseek_asgi.state.postgres.database import Database
from deepseek_asgi.state.store import stored_name


class PostgresLogs:
    """`Logs` of up to `max_bytes` for each caller."""

    is_durable = True

    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database = database
        self._max_bytes = max_bytes

    async def read(self, queries: Sequence[Query]) -> list[Log | None]:
        rows = await self._database.call("read_logs", pack_queries(queries))
        logs: list[Log | None] = [None] * len(queries)
        entries: list[tuple[int, bytes]] = []
        for position, age, number, value in rows:
            if number is None:
                # A head. The rows up to the next one are its entries.
                entries = []
                logs[position - 1] = Log(queries[position - 1].log.name, value, age, entries)
            else:
                entries.append((number, value))
        return logs

    async def write(self, changes: Sequence[Change]) -> list[Outcome]:
        rows = await self._database.write("write_logs", *pack_changes(changes), self._max_bytes)
        return [outcome for _, outcome in sorted(map(tuple, rows))]

    async def recent(self, caller_id: str, kind: str, limit: int, after: str | None) -> list[Log]:
        rows = await self._database.call("recent_logs", stored_name(caller_id), kind, limit, after)
        return [Log(name, head, age) for name, head, age in rows]
