"""Gathers what `deepseek-asgi usage` shows: the totals from the store, and the balance."""

import asyncio
import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import anyio

from deepseek_asgi.backends.remote import RemoteBackend
from deepseek_asgi.cli.configuration import Configuration
from deepseek_asgi.cli.upstream import Balance, direct_pipeline, read_balance
from deepseek_asgi.core.stores import open_store, sqlite_file
from deepseek_asgi.core.upstreams import servers_for
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.state.memory import MemoryStore
from deepseek_asgi.state.postgres import PostgresStore
from deepseek_asgi.state.sqlite.file import default_path
from deepseek_asgi.state.store import StoreError
from deepseek_asgi.state.totals import sheets
from deepseek_asgi.state.totals.rows import Counts

BALANCE_SECONDS = 2.0


@dataclass
class Report:
    """The totals of some days, grouped."""

    days: Sequence[date]
    # The names of the columns that tell the rows apart.
    groups: Sequence[str]
    # The store's name, which has no password.
    store: str = ""
    # By the value in each of `groups`, and then the currency.
    rows: dict[tuple[str, ...], Counts] = field(default_factory=lambda: defaultdict(Counts))
    # By currency.
    totals: dict[str, Counts] = field(default_factory=lambda: defaultdict(Counts))
    # With the number of each one's upstream, from 1.
    balances: list[tuple[int, Balance]] = field(default_factory=list)

    def add(self, total: sheets.DailyTotal) -> None:
        """Add a row of the store's to its group."""
        names = {"day": total.day.isoformat(), **total.key._asdict()}
        self.rows[tuple(names[column] for column in (*self.groups, "currency"))].add(total.counts)
        self.totals[total.key.currency].add(total.counts)

    def as_json(self) -> str:
        """Return it as JSON. That is all ASCII, so no name can steer a terminal."""
        columns = (*self.groups, "currency")
        report = {
            "store": self.store,
            "time_zone": "UTC",
            "first_day": self.days[0].isoformat(),
            "last_day": self.days[-1].isoformat(),
            "rows": [
                dict(zip(columns, names, strict=True)) | self.rows[names].as_json()
                for names in sorted(self.rows)
            ],
            "totals": [
                {"currency": currency} | self.totals[currency].as_json()
                for currency in sorted(self.totals)
            ],
            "balances": [
                {"upstream": number, "amount": amount, "currency": currency}
                for number, balance in self.balances
                for amount, currency in balance.amounts
            ],
        }
        return json.dumps(report, indent=2)


def default_store() -> str | None:
    """Return the default file's name if it exists. `launch` writes there whatever `host` is."""
    return "sqlite" if os.path.isfile(default_path()) else None


def make_report(
    configuration: Configuration, days: int, groups: Sequence[str], *, wants_balance: bool
) -> Report:
    """Return the report. A store that can't be read raises `ConfigurationError`."""
    report = Report(sheets.last_days(days), groups)

    async def fill() -> None:
        asyncio.get_running_loop().set_default_executor(_DaemonThreads())
        await _read_totals(configuration.settings.store, report)
        if wants_balance:
            report.balances = await _read_balances(configuration)

    anyio.run(fill)
    return report


async def _read_totals(store_name: str | None, report: Report) -> None:
    # Opening a store makes it, and a wrong name must leave nothing behind.
    file = sqlite_file(store_name)
    if file and not (os.path.isfile(file) and os.path.getsize(file)):
        if store_name != "sqlite":
            raise ConfigurationError(f"There is no store at {file}. Check --store.")
        # It is the default file, and no gateway has run yet.
        report.store = f"sqlite:///{file}"
        return
    store = open_store(store_name)
    if isinstance(store, MemoryStore):
        raise ConfigurationError(
            "The store is memory, which only the gateway's own process can read. Give both serve "
            "and usage a --store such as sqlite, redis://HOST or postgresql://HOST/DATABASE."
        )
    report.store = repr(store)
    try:
        async with aclosing(store):
            if isinstance(store, PostgresStore) and not await store.exists():
                raise ConfigurationError(f"No gateway has used {store!r}. Check --store.")
            async for total in sheets.read(store.logs, report.days):
                report.add(total)
    except StoreError as error:
        raise ConfigurationError(
            f"The store can't be read: {str(error).rstrip('.')}. "
            "Start it if it is down, or check --store."
        ) from None


async def _read_balances(configuration: Configuration) -> list[tuple[int, Balance]]:
    settings, keys = configuration
    if settings.is_simulated or settings.own_keys:
        return []
    try:
        servers = servers_for(settings, keys, has_own_keys=False)
    except ConfigurationError:
        # The totals need no key.
        return []
    balances = await asyncio.gather(*map(_read_balance_of, servers))
    return [
        (number, balance)
        for number, balance in enumerate(balances, start=1)
        if balance is not None and balance.amounts
    ]


async def _read_balance_of(server: RemoteBackend) -> Balance | None:
    if not server.profile.has_balance_route:
        return None
    server.max_retries = 0
    async with direct_pipeline(server) as pipeline:
        with anyio.move_on_after(BALANCE_SECONDS):
            return await read_balance(pipeline)
    return None


class _DaemonThreads(ThreadPoolExecutor):
    """Threads that the exit doesn't wait for. With no network, a name's lookup can take minutes."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()

        def call() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        return future
