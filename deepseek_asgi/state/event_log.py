"""A background response's events, in a log.

An entry holds some events as they are sent, and has the sequence number of its last. The first
entry begins with the response as it was queued, and the last ends with the response as it ended.

Only the run writes its log, unless its lease runs out. A request to stop is a second log. Were it a
flag in the same head, it would have to win a race against a writer that never pauses.
"""

from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

import anyio
from msgspec import Struct

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON, decode
from deepseek_asgi.formats.responses.partial import PartialOutput
from deepseek_asgi.formats.sse import EventParser, frame_named
from deepseek_asgi.state.logs import (
    ALL,
    Change,
    Log,
    LogId,
    Logs,
    decode_head,
    read_one,
    remove,
    write_one,
)
from deepseek_asgi.state.store import StoreFull

KIND = "events"
# How often a run looks for a request to stop.
STOP_CHECK_SECONDS = 0.3
# A run writes its log at least this often. One that has not for a whole lease is taken to be lost.
HEARTBEAT_SECONDS = 0.5
LEASE_SECONDS = 9.0
# When a store comes back, all leases may be over. So a reader first gives the run this long.
LAST_CHANCE_SECONDS = 1.0
# How long a run or a reader goes on trying a store that is down, and the pause between its tries.
OUTAGE_SECONDS = 60.0
RETRY_SECONDS = 0.25
# How many entries are read at a time, on the way through a log.
PAGE_LENGTH = 16
# A full store drops a log only when it is this old, so that its readers can get to its end.
SPARE_SECONDS = 5.0
DROPPED_AT_ONCE = 16

Result = TypeVar("Result")


class Head(Struct, frozen=True):
    """The state of a background response."""

    status: str
    # How many events there are.
    length: int
    # Whether the response has been stored, so that the log is needed only to stream it again.
    is_stored: bool = False

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "in_progress")


def log_id(caller_id: str, response_id: str) -> LogId:
    """Name a response's log."""
    return LogId(caller_id, KIND, response_id)


def stop_request_for(log_id: LogId) -> LogId:
    """Name the log that, if it exists, asks a run to stop."""
    return log_id._replace(kind="stop")


async def request_stop(logs: Logs, log_id: LogId) -> None:
    """Ask a run to stop. A conflict means that someone else has."""
    await logs.write([Change(stop_request_for(log_id), None, b"stop", 2 * OUTAGE_SECONDS)])


async def delete(logs: Logs, log_id: LogId) -> bool:
    """Remove a log, and return whether there was one. Its run stops, and keeps nothing."""
    log = await read_one(logs, log_id)
    if log is None:
        return False
    if not await write_one(logs, Change(log_id, log.head, None)):
        # The run keeps changing the head, so it must stop before the log can be removed.
        await request_stop(logs, log_id)
        await remove(logs, log_id)
    return True


async def with_room(logs: Logs, caller_id: str, write: Callable[[], Awaitable[Result]]) -> Result:
    """Make a write. While the store is full, drop the events of stored responses, and retry."""
    while True:
        try:
            return await write()
        except StoreFull:
            found = await logs.recent(caller_id, KIND, ALL, after=None)
            droppable = [log for log in found if head_of(log).is_stored and log.age > SPARE_SECONDS]
            if not droppable:
                raise
            oldest = droppable[-DROPPED_AT_ONCE:]
            await logs.write(
                [Change(log_id(caller_id, log.name), log.head, None) for log in oldest]
            )


def lost() -> GatewayError:
    """Make the error for a run whose lease ran out before it wrote an ending."""
    message = "The process that was making this response stopped, or lost its store."
    return GatewayError(503, message, code="response_lost")


def head_of(log: Log) -> Head:
    """Decode a log's head."""
    return decode_head(log, Head)


def is_running(log: Log | None) -> bool:
    """Return whether some process is still at work on a response."""
    return log is not None and log.age < LEASE_SECONDS and not head_of(log).has_ended


def ending(head: Head, events: list[JSON]) -> tuple[Head, dict[int, bytes]]:
    """Return the head and the entry with which these events end a log."""
    numbered = [{**event, "sequence_number": at} for at, event in enumerate(events, head.length)]
    response = events[-1]["response"]
    ended = Head(response["status"], head.length + len(events), response["store"])
    return ended, {ended.length - 1: frame_named(numbered)}


async def response_in(logs: Logs, log_id: LogId, head: Head) -> JSON | None:
    """Return the response that goes with a head, unless the log is gone."""
    # The last entry has the response as it ended, and the first as it was queued.
    after = head.length - 2 if head.has_ended else -1
    log = await read_one(logs, log_id, limit=1, after=after)
    if log is None:
        return None
    _, entry = log.entries[0]
    *_, event = _events_in(entry)
    return {**event["response"], "status": head.status}


async def response_so_far(logs: Logs, log_id: LogId) -> JSON | None:
    """Return a log's response. If it has not ended, its output is built from its events."""
    log = await read_one(logs, log_id)
    if log is None:
        return None
    head = head_of(log)
    response = await response_in(logs, log_id, head)
    if response is None or head.has_ended:
        return response
    output = PartialOutput()
    after = -1
    while (page := await read_one(logs, log_id, PAGE_LENGTH, after)) and page.entries:
        after, _ = page.entries[-1]
        for _, entry in page.entries:
            for event in _events_in(entry):
                if "output_index" in event:
                    output.take(event)
        await anyio.lowlevel.checkpoint()
    return {**response, "output": output.items()}


def _events_in(entry: bytes) -> Iterator[JSON]:
    return map(decode, EventParser().feed(entry))


def last_events(entry: bytes, count: int) -> bytes:
    """Return the frames of an entry's last events, or all of them if it has no more."""
    if entry.count(b"\n\n") <= count:
        return entry
    return b"\n\n".join(entry.split(b"\n\n")[-count - 1 :])
