"""Counters in a database's tables: the part that SQLite and PostgreSQL share.

A budget is checked before a call and charged after it. The check is a write, so it fails wherever
the charge would. If the charge fails all the same, the process adds it at the meter's next use.
"""

from math import ceil
from typing import NamedTuple, Protocol

from deepseek_asgi.state.store import (
    PERIOD_SECONDS,
    WINDOW_SECONDS,
    Meter,
    Reading,
    Window,
    stored_name,
)

# A process keeps what it could not charge for this many meters, those that failed last.
MAX_UNCHARGED = 50_000


class Count(NamedTuple):
    """What a window or a meter holds, and the seconds until that next goes down."""

    amount: int
    seconds_left: float


class CounterTables(Protocol):
    """Windows of requests and meters, by name. Each call is atomic, on the database's clock."""

    async def add_request(self, name: str, limit: int, seconds: int) -> tuple[bool, Count]:
        """Count a request for `seconds`, unless the window holds `limit`. True if counted."""

    async def read_meter(self, name: str) -> Count:
        """Read a meter without writing."""

    async def add_to_meter(self, name: str, amount: int, seconds: int) -> Count:
        """Add to a meter. An amount of 0 begins no period, but is a write like any other."""


class DatabaseCounters:
    """`Counters` that all users of a database share, and that outlive them."""

    def __init__(self, tables: CounterTables) -> None:
        self._tables = tables
        self._uncharged: dict[str, int] = {}

    async def count_request(self, caller_id: str, per_minute: int) -> Window:
        name = f"{stored_name(caller_id)}/{per_minute}"
        is_allowed, count = await self._tables.add_request(name, per_minute, WINDOW_SECONDS)
        return Window(is_allowed, per_minute - count.amount, _whole_seconds(count))

    async def read(self, meter: Meter, *, is_ahead_of_charge: bool) -> Reading:
        name = _name_of(meter)
        if is_ahead_of_charge or name in self._uncharged:
            return await self.add(meter, 0)
        count = await self._tables.read_meter(name)
        return Reading(count.amount, _whole_seconds(count))

    async def add(self, meter: Meter, amount: int) -> Reading:
        name = _name_of(meter)
        # Taken at once, so that no other request charges it too.
        amount += self._uncharged.pop(name, 0)
        try:
            count = await self._tables.add_to_meter(name, amount, PERIOD_SECONDS[meter.period])
        except BaseException:
            if amount:
                self._keep_uncharged(name, amount)
            raise
        return Reading(count.amount, _whole_seconds(count))

    def _keep_uncharged(self, name: str, amount: int) -> None:
        self._uncharged[name] = self._uncharged.pop(name, 0) + amount
        if len(self._uncharged) > MAX_UNCHARGED:
            del self._uncharged[next(iter(self._uncharged))]


def _name_of(meter: Meter) -> str:
    kind = "account" if meter.is_account else "caller"
    return f"{kind}/{stored_name(meter.owner)}/{meter.unit}/{meter.period}"


def _whole_seconds(count: Count) -> int:
    # Rounded first, or the error in a float could make 61 seconds of a minute.
    return ceil(round(count.seconds_left, 5))
