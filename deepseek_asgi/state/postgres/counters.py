"""The tables of counters in PostgreSQL. `sql/counters.sql` does the work."""

from deepseek_asgi.state.database_counters import Count
from deepseek_asgi.state.postgres.database import Database


class PostgresCounterTables:
    """`CounterTables` that replicas share."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add_request(self, name: str, limit: int, seconds: int) -> tuple[bool, Count]:
        [row] = await self._database.write("add_request", name, limit, seconds)
        is_allowed, held, seconds_left = row
        return is_allowed, Count(held, seconds_left)

    async def read_meter(self, name: str) -> Count:
        [(spent, seconds_left)] = await self._database.call("read_meter", name)
        return Count(int(spent), seconds_left)

    async def add_to_meter(self, name: str, amount: int, seconds: int) -> Count:
        [(spent, seconds_left)] = await self._database.write("add_to_meter", name, amount, seconds)
        return Count(int(spent), seconds_left)
