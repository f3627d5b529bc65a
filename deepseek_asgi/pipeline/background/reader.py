"""`LogReader`, which reads a background response from its log, on any replica."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeAlias

import anyio

from deepseek_asgi.errors import RETRY_SOON, GatewayError, bad_request
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.responses.endings import ending_events, unfinished
from deepseek_asgi.pipeline.background.batching import READERS_DELAY, Batcher, next_tick
from deepseek_asgi.state import event_log
from deepseek_asgi.state.event_log import (
    OUTAGE_SECONDS,
    PAGE_LENGTH,
    RETRY_SECONDS,
    head_of,
    is_running,
    lost,
)
from deepseek_asgi.state.logs import Change, Log, LogId, Logs, Query, read_one, write_one
from deepseek_asgi.state.store import NoLog, StoreError

# How many entries a reader that waits for more asks for. Many such share one call.
POLL_LENGTH = 4
# How long `cancel` waits for the run to end. Only a slow `after` hook or store takes over a second.
CANCEL_SECONDS = 30.0

FindStored: TypeAlias = Callable[[], Awaitable[JSON | None]]


class LogReader:
    """Reads one log, and ends it if its run is lost. Each method may raise `NoLog`.

    `find_stored` returns the response if its run got as far as storing it.
    """

    def __init__(
        self,
        logs: Logs,
        reads: Batcher[Query, Log | None],
        log_id: LogId,
        ttl: float,
        find_stored: FindStored,
    ) -> None:
        self._logs = logs
        self._reads = reads
        self._id = log_id
        self._ttl = ttl
        self._find_stored = find_stored

    async def response(self) -> JSON:
        """Return the response as it stands. It has its output once it has ended."""
        response = await event_log.response_in(self._logs, self._id, head_of(await self._read()))
        if response is None:
            raise NoLog()
        return response

    async def delete(self) -> bool:
        """Remove the log, which stops the run. Return whether there was one."""
        return await event_log.delete(self._logs, self._id)

    async def cancel(self) -> JSON:
        """Ask the run to stop, and return the response once it has ended, however it did."""
        with anyio.move_on_after(CANCEL_SECONDS):
            if is_running(await self._read()):
                await event_log.request_stop(self._logs, self._id)
            while is_running(await self._read()):
                await next_tick(READERS_DELAY)
            return await self.response()
        message = "The response is being cancelled, but has not ended yet."
        raise GatewayError(503, message, code="cancel_pending", headers=RETRY_SOON)

    async def follow(self, after: int) -> AsyncGenerator[tuple[int, bytes], None]:
        """Yield the events above a sequence number as frames, each time with the last one's number.

        The first yield comes at once, and may have no frames.
        """
        log = await self._read(PAGE_LENGTH, after)
        if not log.entries:
            _check_position(log, after)
            yield after, b""
        while True:
            if log.entries:
                number, first = log.entries[0]
                frames = [event_log.last_events(first, number - after)]
                frames += [entry for _, entry in log.entries[1:]]
                after = log.entries[-1][0]
                yield after, b"".join(frames)
            head = head_of(log)
            _check_position(log, after)
            is_behind = after + 1 < head.length
            if head.has_ended and not is_behind:
                return
            log = await self._read_next(after, is_behind)

    async def _read_next(self, after: int, is_behind: bool) -> Log:
        """Read the next events. If the store is down, retry for as long as the writer would."""
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                if is_behind:
                    # The memory store never waits, so a long log would have the loop to itself.
                    await anyio.lowlevel.checkpoint()
                    return await self._read(PAGE_LENGTH, after)
                await next_tick(READERS_DELAY)
                log = await self._reads.submit(Query(self._id, POLL_LENGTH, after))
                if log and is_running(log):
                    return log
                return await self._read(PAGE_LENGTH, after)
            except StoreError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(RETRY_SECONDS)

    async def _read(self, limit: int = 0, after: int = -1) -> Log:
        """Read the log. If its lease has run out, wait once for a renewal, and then end it."""
        has_waited = False
        while True:
            log = await read_one(self._logs, self._id, limit, after)
            if log is None:
                raise NoLog()
            if is_running(log) or head_of(log).has_ended:
                return log
            if has_waited:
                await self._end_for_lost_run(log)
            else:
                await asyncio.sleep(event_log.LAST_CHANCE_SECONDS)
            has_waited = not has_waited

    async def _end_for_lost_run(self, log: Log) -> None:
        """End the log, unless someone has written it since. The run can then write no more."""
        response = await self._find_stored()
        if response is None:
            so_far = await event_log.response_so_far(self._logs, self._id)
            if so_far is None:
                return
            response = {**unfinished(so_far, lost(), so_far["output"]), "store": False}
        head, entries = event_log.ending(head_of(log), ending_events(response, lost()))
        await write_one(self._logs, Change(self._id, log.head, encode(head), self._ttl, entries))


def _check_position(log: Log, after: int) -> None:
    head = head_of(log)
    if head.has_ended and after >= head.length:
        message = f"The response has ended, and its last event has the number {head.length - 1}."
        raise bad_request(message, "starting_after")
