"""`Writer`, which puts a background run's events into its log."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from deepseek_asgi.errors import CLIENT_GONE, GatewayError
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.sse import frame_named
from deepseek_asgi.pipeline.background.batching import Batcher, next_tick
from deepseek_asgi.state import event_log
from deepseek_asgi.state.event_log import HEARTBEAT_SECONDS, Head
from deepseek_asgi.state.logs import Change, Log, LogId, Logs, Outcome, no_room, read_one, write_one
from deepseek_asgi.state.store import StoreError, StoreFull, size_of

# An entry is closed once it has this many bytes.
ENTRY_BYTES = 32 << 10
# With more than this unwritten, the run waits for the store.
MAX_PENDING_BYTES = 256 << 10
# How long a run or a reader goes on trying a store that is down.
OUTAGE_SECONDS = 60.0
RETRY_SECONDS = 0.25


class LogClosed(GatewayError):
    """The log has been deleted, or ended by a reader who took the run for lost."""

    def __init__(self) -> None:
        message = "The response was deleted, or given up for lost, while it was being made."
        super().__init__(CLIENT_GONE, message, code="response_closed")


class _Pending(NamedTuple):
    last_number: int
    frames: bytes


class Writer:
    """The one writer of a log's events. `stop` is told of anything that is to end the run.

    A write may fail and still have been made. So the head that the store has, and not what was
    sent, says which events are there.
    """

    def __init__(
        self,
        logs: Logs,
        writes: Batcher[Change, Outcome],
        log_id: LogId,
        ttl: float,
        max_bytes: int,
        stop: Callable[[GatewayError], None],
    ) -> None:
        self._logs = logs
        self._writes = writes
        self._id = log_id
        self._ttl = ttl
        self._max_bytes = max_bytes
        self._stop = stop
        self._head = Head("queued", 0)
        self._pending: deque[_Pending] = deque()
        self._pending_bytes = 0
        self._total_bytes = 0
        self._written_at = time.monotonic()
        # Set once an event could not be written. No later one may be, or the log would have a gap.
        self._is_cut = False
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
        await write_one(self._logs, Change(self._id, None, head, self._running_ttl, entries, room))

    async def add(self, events: list[JSON]) -> None:
        """Take numbered events, to be written at the next tick."""
        if self._is_cut or not events:
            return
        frames = frame_named(events)
        self._total_bytes += len(frames)
        if self._total_bytes > self._max_bytes:
            message = (
                f"The response's events are over the gateway's limit of {self._max_bytes} bytes "
                "(max_background_bytes)."
            )
            raise GatewayError(413, message, code="response_too_large")
        self._pending.append(_Pending(events[-1]["sequence_number"], frames))
        self._pending_bytes += len(frames)
        if self._pending_bytes > MAX_PENDING_BYTES:
            await self.flush()

    async def keep_writing(self, explain: Callable[[Exception], GatewayError]) -> None:
        """Write at each tick what there is, and now and then just the head, until cancelled."""
        while True:
            await next_tick()
            if self._pending or time.monotonic() - self._written_at >= HEARTBEAT_SECONDS:
                try:
                    await self.flush()
                except StoreFull as error:
                    # The run still needs its lease, until it has been wound up.
                    self._stop(explain(error))
                except Exception as error:
                    self._stop(explain(error))
                    return

    async def flush(self) -> None:
        """Write all events so far. After that, the run holds its lease and its log is open."""
        async with self._lock:
            while not await self._write(*self._next_events(), self._running_ttl):
                pass

    async def end(self, events: list[JSON]) -> None:
        """Write a response's last events. They go in even if the store is full."""
        async with self._lock:
            while not await self._write(*event_log.ending(self._head, events), self._ttl):
                pass

    def _next_events(self) -> tuple[Head, dict[int, bytes]]:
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
                frames, size = [], 0
        length = self._pending[-1].last_number + 1
        return replace(self._head, status="in_progress", length=length), entries

    async def _write(self, head: Head, entries: Mapping[int, bytes], ttl: float) -> bool:
        """Try a write, and return whether it was made. If not, another may be tried."""
        size = size_of(entries.values())
        room = 0 if head.has_ended else size
        change = Change(self._id, encode(self._head), encode(head), ttl, entries, room)
        try:
            outcome = await self._writes.submit(change, size)
            found = await read_one(self._logs, self._id) if outcome == "conflict" else None
        except StoreError:
            if time.monotonic() - self._written_at > OUTAGE_SECONDS:
                raise
            await asyncio.sleep(RETRY_SECONDS)
            return False
        if outcome == "conflict":
            self._catch_up(found)
            return False
        if outcome == "full":
            raise self._cut(no_room())
        self._written_at = time.monotonic()
        self._note(head)
        return True

    def _catch_up(self, log: Log | None) -> None:
        if log is None or event_log.head_of(log).has_ended:
            raise LogClosed()
        head = event_log.head_of(log)
        has_lost_events = head.length < self._head.length
        self._note(head)
        if has_lost_events:
            raise self._cut(StoreError("it has lost the latest events of a background response"))
        if head.is_to_be_cancelled:
            self._stop(GatewayError(CLIENT_GONE, "The response was cancelled.", code="cancelled"))

    def _note(self, head: Head) -> None:
        """Take a head as the one that the store has."""
        self._head = head
        while self._pending and self._pending[0].last_number < head.length:
            self._pending_bytes -= len(self._pending.popleft().frames)

    def _cut(self, error: StoreError) -> StoreError:
        self._is_cut = True
        self._pending.clear()
        self._pending_bytes = 0
        return error
