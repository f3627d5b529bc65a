"""The observer that adds requests up in the process, and writes them to the daily totals."""

import asyncio
import contextvars
import logging
import secrets
from collections.abc import Callable
from math import isfinite

import anyio

from deepseek_asgi.state.store import Store, StoreError
from deepseek_asgi.state.totals import sheets
from deepseek_asgi.state.totals.rows import OTHER, UNKNOWN, Counts, Key, label
from deepseek_asgi.state.totals.sheets import SHEETS_PER_DAY, Addition, Batch, SheetId
from deepseek_asgi.usage.observer import Observer
from deepseek_asgi.usage.record import Usage

logger = logging.getLogger("deepseek_asgi")

# How long requests are gathered for a write, and the pause after one that has failed.
WRITE_DELAY_SECONDS = 0.5
WRITE_SECONDS = 5.0
# How long the last write is tried for, and the pause between its tries.
CLOSE_SECONDS = 3.0
CLOSE_RETRY_SECONDS = 0.1
# What waits for a store that is down: at least a week.
MAX_PENDING_SHEETS = 7 * SHEETS_PER_DAY


class DailyTotals(Observer):
    """Counts each request for which a model was asked. `is_simulated` says that none is billed."""

    def __init__(self, store: Store, *, is_simulated: bool = False) -> None:
        # Is given each task that a server should let finish before it exits.
        self.on_task: Callable[[asyncio.Task[None]], None] = lambda task: None
        self._store = store
        self._is_simulated = is_simulated
        # One for each event loop, so that neither threads nor forked workers share any.
        self._buffers: dict[asyncio.AbstractEventLoop, _Buffer] = {}

    def run_ended(self, usage: Usage) -> None:
        counts = counts_of(usage)
        if counts is None:
            return
        if self._is_simulated:
            counts.simulated_requests = 1
            counts.simulated_cost = counts.cost
        # A name that neither the prices nor the upstream know may be any text.
        is_known = usage.cost is not None or usage.prompt_tokens or usage.completion_tokens
        model = label(usage.model or "") if is_known else OTHER
        key = Key(label(usage.caller), usage.client or UNKNOWN, model, usage.currency)
        sheet_id = SheetId(usage.ended_at.date(), sheets.sheet_number(key.caller))
        started_at = usage.ended_at.timestamp() - usage.duration
        self._buffer().add(sheet_id, key, counts, usage.caller, started_at)

    async def flush(self) -> None:
        """Write what this event loop has counted, now. A failure raises `StoreError`."""
        await self._buffer().flush()

    async def aclose(self) -> None:
        """Write what this event loop has counted. If the store stays down, log that."""
        await self._buffer().aclose()

    def _buffer(self) -> "_Buffer":
        loop = asyncio.get_running_loop()
        if loop not in self._buffers:
            for other in list(self._buffers):
                if other.is_closed():
                    self._buffers.pop(other, None)
            self._buffers[loop] = _Buffer(self._store, lambda task: self.on_task(task))
        return self._buffers[loop]


def counts_of(usage: Usage) -> Counts | None:
    """Return what a request adds to the totals, or None if no model was asked for it."""
    if usage.model is None or not usage.attempts:
        return None
    cost = usage.cost if usage.cost is not None and isfinite(usage.cost) else None
    has_tokens = bool(usage.prompt_tokens or usage.completion_tokens)
    return Counts(
        requests=1,
        failed_requests=int(usage.outcome == "failed"),
        prompt_tokens=usage.prompt_tokens,
        cache_hit_tokens=usage.cache_hit_tokens,
        completion_tokens=usage.completion_tokens,
        reasoning_tokens=usage.reasoning_tokens,
        cost=cost or 0.0,
        unpriced_requests=int(cost is None and has_tokens),
        estimated_requests=int(usage.estimated),
    )


class _Buffer:
    """What one event loop has counted and not yet written. It has a task only while it has some."""

    def __init__(self, store: Store, on_task: Callable[[asyncio.Task[None]], None]) -> None:
        self._store = store
        self._on_task = on_task
        self._writer_id = secrets.token_hex(6)
        # The batch that requests join, and the one that is being written.
        self._open = Batch()
        self._sent = Batch()
        self._lock = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self._is_failing = False

    def add(
        self, sheet_id: SheetId, key: Key, counts: Counts, caller_id: str, started_at: float
    ) -> None:
        addition = self._open.additions.get(sheet_id) or self._new_addition(sheet_id)
        if addition.rows.add(key, counts).caller == key.caller:
            earliest = addition.started_at.get(caller_id, started_at)
            addition.started_at[caller_id] = min(earliest, started_at)
        if self._task is None:
            self._start_task()

    async def flush(self) -> None:
        with anyio.move_on_after(WRITE_SECONDS):
            async with self._lock:
                if self._sent.additions:
                    await sheets.write(self._store, self._writer_id, self._sent)
                if self._open.additions:
                    self._sent, self._open = self._open, Batch()
                    await sheets.write(self._store, self._writer_id, self._sent)
            return
        raise StoreError(f"{self._store!r} did not answer within {WRITE_SECONDS:g} seconds")

    async def aclose(self) -> None:
        task, self._task = self._task, None
        if task:
            task.cancel()
            await asyncio.wait([task])
        await self._write_last()

    def _new_addition(self, sheet_id: SheetId) -> Addition:
        additions = self._open.additions
        if len(additions) >= MAX_PENDING_SHEETS:
            oldest = min(additions)
            del additions[oldest]
            logger.error("Usage totals of %s are lost, since the store is still down.", oldest.day)
        return additions.setdefault(sheet_id, Addition())

    def _start_task(self) -> None:
        # In an empty context, or the writes would join the trace of whichever request came first.
        self._task = asyncio.create_task(self._write_soon(), context=contextvars.Context())
        if not self._is_failing:
            self._on_task(self._task)

    async def _write_soon(self) -> None:
        try:
            await asyncio.sleep(WRITE_DELAY_SECONDS)
            await self._try_to_write()
        except asyncio.CancelledError:
            if self._task is asyncio.current_task():
                # It wasn't `aclose`, so the loop is ending without one.
                await self._write_last()
                self._task = None
            raise
        self._task = None
        if self._sent.additions or self._open.additions:
            self._start_task()

    async def _try_to_write(self) -> bool:
        """Return whether it worked. Only the first of a run of failures is logged."""
        try:
            await self.flush()
        except Exception as error:
            if not self._is_failing:
                is_bug = not isinstance(error, StoreError)
                logger.warning("Usage totals wait for the store: %s", error, exc_info=is_bug)
            self._is_failing = True
            return False
        self._is_failing = False
        return True

    async def _write_last(self) -> None:
        with anyio.move_on_after(CLOSE_SECONDS):
            while True:
                if await self._try_to_write():
                    return
                await asyncio.sleep(CLOSE_RETRY_SECONDS)
        additions = [*self._sent.additions.values(), *self._open.additions.values()]
        requests = sum(counts.requests for each in additions for counts in each.rows.values())
        logger.warning("The store is down, so the usage totals lack %d request(s).", requests)
