"""The sheets of daily totals in a store.

A write that fails may have been made. So a sheet has a receipt for each writer's latest batch, and
a writer repeats a batch until it finds that receipt. Each batch then counts exactly once.
"""

import secrets
import zlib
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from deepseek_asgi.state.erasure import erasure_times
from deepseek_asgi.state.logs import Change, Log, LogId, Logs, Query, Retries, decode_head, update
from deepseek_asgi.state.store import NO_CALLER, Store
from deepseek_asgi.state.totals.rows import ERASED, Counts, Key, Rows, label

KIND = "totals"
RETENTION_DAYS = 400
# Part of the format, since it decides which sheet has a caller's rows.
SHEETS_PER_DAY = 16
# A sheet has receipts for this many writers, those that wrote to it last.
MAX_RECEIPTS = 256
# How many sheets are read at a time.
READ_LENGTH = 128
READ_DAYS = READ_LENGTH // SHEETS_PER_DAY


class SheetId(NamedTuple):
    """Names one sheet. The day is in UTC."""

    day: date
    number: int

    def log_id(self) -> LogId:
        """Return the log that holds it."""
        return LogId(NO_CALLER, KIND, f"{self.day:%Y%m%d}_{self.number}")

    def seconds_left(self) -> float:
        """Return for how long it is still kept."""
        expires = datetime.combine(self.day + timedelta(RETENTION_DAYS), time.min, UTC)
        return (expires - datetime.now(UTC)).total_seconds()


class DailyTotal(NamedTuple):
    """One row, with its day."""

    day: date
    key: Key
    counts: Counts

    def as_json(self) -> dict[str, Any]:
        """Return its names and counts as one object."""
        return {"day": self.day.isoformat(), **self.key._asdict(), **self.counts.as_json()}


@dataclass(slots=True)
class Addition:
    """What a batch adds to one sheet."""

    rows: Rows = field(default_factory=Rows)
    # By the id of each caller that has rows: when the first of its requests began.
    started_at: dict[str, float] = field(default_factory=dict)


@dataclass(slots=True)
class Batch:
    """Additions that have yet to be written. Once it has been tried, nothing may join it."""

    additions: dict[SheetId, Addition] = field(default_factory=dict)
    id: str = field(default_factory=lambda: secrets.token_hex(6))


class _Sheet(Struct):
    rows: list[tuple[Key, Counts]] = []
    # By writer, the latest last: the id of its last batch.
    receipts: dict[str, str] = {}


def sheet_number(caller_label: str) -> int:
    """Return which of each day's sheets has a caller's rows."""
    return zlib.crc32(caller_label.encode()) % SHEETS_PER_DAY


def last_days(count: int) -> list[date]:
    """Return the last `count` days in UTC, ending with today, but no more than are kept."""
    today = datetime.now(UTC).date()
    return [today - timedelta(ago) for ago in reversed(range(min(count, RETENTION_DAYS)))]


async def read(logs: Logs, days: Sequence[date]) -> AsyncIterator[DailyTotal]:
    """Yield all rows of these days, in order."""
    for start in range(0, len(days), READ_DAYS):
        some_days = days[start : start + READ_DAYS]
        sheet_ids = [SheetId(day, number) for day in some_days for number in range(SHEETS_PER_DAY)]
        # Several of a day's sheets may have a row for other or erased callers.
        merged: dict[tuple[date, Key], Counts] = defaultdict(Counts)
        async for sheet_id, sheet in _read_sheets(logs, sheet_ids):
            for key, counts in sheet.rows:
                merged[sheet_id.day, key].add(counts)
        for day, key in sorted(merged):
            yield DailyTotal(day, key, merged[day, key])


async def read_caller(logs: Logs, caller_id: str) -> list[DailyTotal]:
    """Return all rows of one caller."""
    caller = label(caller_id)
    days = last_days(RETENTION_DAYS)
    # Another replica's clock may have reached tomorrow.
    days.append(days[-1] + timedelta(1))
    sheet_ids = [SheetId(day, sheet_number(caller)) for day in days]
    return [
        DailyTotal(sheet_id.day, key, counts)
        async for sheet_id, sheet in _read_sheets(logs, sheet_ids)
        for key, counts in sheet.rows
        if key.caller == caller
    ]


async def anonymize(logs: Logs, caller_id: str) -> None:
    """Take a caller's id off its rows. They stay, so that the sums still match the bill."""
    caller = label(caller_id)

    def without_caller(sheet_id: SheetId, log: Log | None) -> Change | None:
        if log is None:
            return None
        sheet = _decode(log)
        rows = Rows((key, counts) for key, counts in sheet.rows if key.caller != caller)
        for key, counts in sheet.rows:
            if key.caller == caller:
                rows.add(key._replace(caller=ERASED), counts)
        return _change(sheet_id, log, rows, sheet.receipts)

    for day in {total.day for total in await read_caller(logs, caller_id)}:
        sheet_id = SheetId(day, sheet_number(caller))
        await update(logs, Query(sheet_id.log_id()), partial(without_caller, sheet_id))


async def write(store: Store, writer_id: str, batch: Batch) -> None:
    """Write a batch, and take out of it what is known to be written. If it raises, call again."""
    additions = batch.additions
    retries = Retries()
    while True:
        sheet_ids = list(additions)
        found = await store.logs.read([Query(each.log_id()) for each in sheet_ids])
        erased = await _erased_callers(store, batch)
        changes = {}
        for sheet_id, log in zip(sheet_ids, found, strict=True):
            sheet = _decode(log)
            if sheet.receipts.get(writer_id) == batch.id:
                del additions[sheet_id]
                continue
            rows = _rows_with(sheet, additions[sheet_id], erased)
            receipts = _receipts_with(sheet, writer_id, batch.id)
            changes[sheet_id] = _change(sheet_id, log, rows, receipts)
        if changes:
            outcomes = await store.logs.write(list(changes.values()))
            for sheet_id, outcome in zip(changes, outcomes, strict=True):
                if outcome == "written":
                    del additions[sheet_id]
        if not additions:
            return
        await retries.pause()


async def _erased_callers(store: Store, batch: Batch) -> set[str]:
    """Return the labels of the callers that were erased after their requests had begun."""
    starts = [each for addition in batch.additions.values() for each in addition.started_at.items()]
    erased_at = await erasure_times(store, [caller_id for caller_id, _ in starts])
    return {
        label(caller_id)
        for caller_id, started_at in starts
        if caller_id in erased_at and started_at <= erased_at[caller_id]
    }


def _rows_with(sheet: _Sheet, addition: Addition, erased: set[str]) -> Rows:
    rows = Rows(sheet.rows)
    for key, counts in addition.rows.items():
        if key.caller in erased:
            key = key._replace(caller=ERASED)
        rows.add(key, counts)
    return rows


def _receipts_with(sheet: _Sheet, writer_id: str, batch_id: str) -> dict[str, str]:
    others = [(writer, batch) for writer, batch in sheet.receipts.items() if writer != writer_id]
    return dict([*others, (writer_id, batch_id)][-MAX_RECEIPTS:])


def _change(sheet_id: SheetId, log: Log | None, rows: Rows, receipts: dict[str, str]) -> Change:
    head = msgspec.json.encode(_Sheet(list(rows.items()), receipts))
    # It asks for no room, so a store that is full of conversations still counts.
    return Change(sheet_id.log_id(), log.head if log else None, head, sheet_id.seconds_left())


def _decode(log: Log | None) -> _Sheet:
    return _Sheet() if log is None else decode_head(log, _Sheet)


async def _read_sheets(
    logs: Logs, sheet_ids: Sequence[SheetId]
) -> AsyncIterator[tuple[SheetId, _Sheet]]:
    for start in range(0, len(sheet_ids), READ_LENGTH):
        some = sheet_ids[start : start + READ_LENGTH]
        found = await logs.read([Query(sheet_id.log_id()) for sheet_id in some])
        for sheet_id, log in zip(some, found, strict=True):
            if log is not None:
                yield sheet_id, _decode(log)
