"""`LogWriter`, which puts a background run's events into its log."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from deepseek_asgi.errors import CLIENT_GONE, GatewayError
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.sse import frame_named
from deepseek_asgi.pipeline.background.batching import Batcher, next_tick
from deepseek_asgi.settings import Settings
from deepseek_asgi.state import event_log
from deepseek_asgi.state.event_log import (
    HEARTBEAT_SECONDS,
    OUTAGE_SECONDS,
    RETRY_SECONDS,
    STOP_CHECK_SECONDS,
    Head,
)
from deepseek_asgi.state.logs import Change, Log, LogId, Logs, Outcome, Query, no_room
from deepseek_asgi.state.store import StoreError, StoreFull, size_of

# An entry is closed once it has this many bytes.
ENTRY_BYTES = 32 << 10
# With more than this unwritten, the run waits for the store.
MAX_PENDING_BYTES = 256 << 10


class LogClosed(GatewayError):
    """The log has been deleted, or ended by a reader who took the run for lost."""

    def __init__(self, *, is_lost: bool) -> None:
        deleted = GatewayError(CLIENT_GONE, "The response was deleted.", code="response_deleted")
        cause = event_log.lost() if is_lost else deleted
        super().__init__(cause.status, cause.message, code=cause.code)
        self.is_lost = is_lost


class _Pending(NamedTuple):
    """Events that are not yet in the store, and the sequence number of the last of them."""

    last_number: int
    frames: bytes


class LogWriter:
    """The one writer of a log's events. It calls `stop` with any error that must end the run.

    A write may fail and still have been made. So the head that the store has, and not what was
    sent, says which events are there.
    """

    def __init__(
        self,
        logs: Logs,
        log_id: LogId,
        reads: Batcher[Query, Log | None],
        writes: Batcher[Change, Outcome],
        settings: Settings,
        stop: Callable[[GatewayError], None],
    ) -> None:
        self._logs = logs
        self._id = log_id
        self._reads = reads
        self._writes = writes
        self._ttl = settings.background_ttl
        self._max_bytes = settings.max_background_bytes
        self._stop = stop
        self._head = Head("queued", 0)
        self._pending: deque[_Pending] = deque()
        self._pending_bytes = 0
        self._entry_numbers: set[int] = set()
        self._total_bytes = 0
        self._written_at = time.monotonic()
        # Set once an event could not be written. No later one may be, or the log would have a gap.
        self._has_dropped_events = False
        self._lock = asyncio.Lock()

    @property
    def _running_ttl(self) -> float:
        return self._ttl + OUTAGE_SECONDS

    async def open(self, events: list[JSON]) -> None:
        """Make the log, with its first events."""
        self._head = Head("queued", len(events))
        head = encode(self._head)
        entries = {len(events) - 1: frame_named(events)}
        room = size_of([head, *entries.values()])
        change = Change(self._id, None, head, self._running_ttl, entries, room)
        await self._submit(change, room)
        self._written_at = time.monotonic()

    async def add(self, events: list[JSON]) -> None:
        """Take numbered events, to be written at the next tick."""
        if self._has_dropped_events or not events:
            return
        frames = frame_named(events)
        self._total_bytes += len(frames)
        if self._total_bytes > self._max_bytes:
            message = (
                f"The response's events are over the gateway's limit of {self._max_bytes} bytes "
                "(max_background_bytes)."
            )
            raise GatewayError(507, message, code="response_too_large")
        self._pending.append(_Pending(events[-1]["sequence_number"], frames))
        self._pending_bytes += len(frames)
        if self._pending_bytes > MAX_PENDING_BYTES:
            await self.flush()

    async def run_ticks(self, explain: Callable[[Exception], GatewayError]) -> None:
        """At each tick, write what there is. Now and then, renew the lease and look for a stop."""
        checked_at = time.monotonic()
        while True:
            await next_tick()
            now = time.monotonic()
            try:
                if self._pending or now - self._written_at >= HEARTBEAT_SECONDS:
                    await self.flush()
                if now - checked_at >= STOP_CHECK_SECONDS:
                    checked_at = now
                    await self._check_stop_request()
            except StoreFull as error:
                # The run still needs its lease, until it has been wound up.
                self._stop(explain(error))
            except Exception as error:
                self._stop(explain(error))
                return

    async def flush(self) -> None:
        """Write all events so far. After that, the run holds its lease and its log is open."""
        async with self._lock:
            while not self._head.has_ended:
                head, entries = self._pending_entries()
                if await self._write(head, entries, self._running_ttl):
                    return

    async def end(self, events: list[JSON], *, withdraws_answer: bool) -> None:
        """Write a response's last events, even to a store that is full.

        Withdrawing the answer removes all events between the opening ones and these.
        """
        async with self._lock:
            removed = dict.fromkeys(self._entry_numbers) if withdraws_answer else {}
            while True:
                head, last_entry = event_log.ending(self._head, events)
                if await self._write(head, {**removed, **last_entry}, self._ttl):
                    return

    def _pending_entries(self) -> tuple[Head, dict[int, bytes]]:
        """Group the pending events into entries, and return those with the head that follows."""
        if not self._pending:
            return self._head, {}
        entries = {}
        frames: list[bytes] = []
        size = 0
        for each in self._pending:
            frames.append(each.frames)
            size += len(each.frames)
            if size >= ENTRY_BYTES or each is self._pending[-1]:
                entries[each.last_number] = b"".join(frames)
                frames = []
                size = 0
        self._entry_numbers.update(entries)
        length = self._pending[-1].last_number + 1
        return Head("in_progress", length), entries

    async def _write(self, head: Head, entries: Mapping[int, bytes | None], ttl: float) -> bool:
        """Try a write, and return whether it was made. If not, another may be tried."""
        size = size_of([value for value in entries.values() if value])
        room = 0 if head.has_ended else size
        change = Change(self._id, encode(self._head), encode(head), ttl, entries, room)
        try:
            outcome = await self._submit(change, size)
            found = await self._reads.submit(Query(self._id)) if outcome == "conflict" else None
        except StoreFull:
            self._drop_events()
            raise
        except StoreError:
            if time.monotonic() - self._written_at > OUTAGE_SECONDS:
                raise
            await asyncio.sleep(RETRY_SECONDS)
            return False
        # If the store has the very head that we sent, an earlier try succeeded after all.
        was_written_before = found is not None and found.head == change.head
        if outcome == "conflict" and not was_written_before:
            self._resolve_conflict(found)
            return False
        self._written_at = time.monotonic()
        self._set_stored_head(head)
        return True

    async def _submit(self, change: Change, size: int) -> Outcome:
        async def submit() -> Outcome:
            outcome = await self._writes.submit(change, size)
            if outcome == "full":
                raise no_room()
            return outcome

        return await event_log.with_room(self._logs, self._id.caller_id, submit)

    def _resolve_conflict(self, log: Log | None) -> None:
        """Go on from the head that the store really has. Raise if the log is closed or behind."""
        if log is None:
            raise LogClosed(is_lost=False)
        head = event_log.head_of(log)
        if head.has_ended:
            raise LogClosed(is_lost=True)
        has_lost_events = head.length < self._head.length
        self._set_stored_head(head)
        if has_lost_events:
            self._drop_events()
            raise StoreError("it has lost the latest events of a background response")

    async def _check_stop_request(self) -> None:
        # If the store is down, the next write waits for it.
        with suppress(StoreError):
            if await self._reads.submit(Query(event_log.stop_request_for(self._id))):
                self._stop(GatewayError(CLIENT_GONE, "It was cancelled.", code="cancelled"))

    def _set_stored_head(self, head: Head) -> None:
        """Note the head that the store has, and drop the pending events that it covers."""
        self._head = head
        while self._pending and self._pending[0].last_number < head.length:
            self._pending_bytes -= len(self._pending.popleft().frames)

    def _drop_events(self) -> None:
        """Drop the pending events, and all that come later."""
        self._has_dropped_events = True
        self._pending.clear()
        self._pending_bytes = 0
