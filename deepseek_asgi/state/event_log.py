"""A background response's events, in a log.

An entry holds some events as they are sent, and has the sequence number of its last. The first
entry begins with the response as it was queued, and the last ends with the response as it ended.
"""

from collections.abc import Iterator

import anyio
from msgspec import Struct

from deepseek_asgi.formats.codec import JSON, decode
from deepseek_asgi.formats.responses.partial import PartialOutput
from deepseek_asgi.formats.sse import frame_named
from deepseek_asgi.state.logs import Log, LogId, Logs, decode_head, read_one

KIND = "events"
# A run writes its log at least this often, and so learns within it that it is to be cancelled.
HEARTBEAT_SECONDS = 0.5
# A run whose log has not been written for so long is taken to be lost.
LEASE_SECONDS = 10.0
# How many entries are read at a time, on the way through a log.
PAGE_LENGTH = 16


class Head(Struct, frozen=True):
    """The state of a background response."""

    status: str
    # How many events there are.
    length: int
    is_to_be_cancelled: bool = False

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "in_progress")


def log_id(caller_id: str, response_id: str) -> LogId:
    """Name a response's log."""
    return LogId(caller_id, KIND, response_id)


def head_of(log: Log) -> Head:
    """Decode a log's head."""
    return decode_head(log, Head)


def is_running(log: Log | None) -> bool:
    """Return whether some process is still at work on a response."""
    return log is not None and log.age < LEASE_SECONDS and not head_of(log).has_ended


def ending(head: Head, events: list[JSON]) -> tuple[Head, dict[int, bytes]]:
    """Return the head and the entry with which these events end a log."""
    numbered = [{**event, "sequence_number": at} for at, event in enumerate(events, head.length)]
    ended = Head(events[-1]["response"]["status"], head.length + len(events))
    return ended, {ended.length - 1: frame_named(numbered)}


async def response_in(logs: Logs, log_id: LogId, head: Head) -> JSON | None:
    """Return the response that goes with a head, unless the log is gone."""
    log = await read_one(logs, log_id, 1, head.length - 2 if head.has_ended else -1)
    if log is None:
        return None
    *_, event = _events_in(log.entries[0][1])
    return {**event["response"], "status": head.status}


async def response_so_far(logs: Logs, log_id: LogId) -> JSON | None:
    """Return the same, and for a response that has not ended, the output that its events hold."""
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
        after = page.entries[-1][0]
        for _, entry in page.entries:
            for event in _events_in(entry):
                if "output_index" in event:
                    output.take(event)
        await anyio.lowlevel.checkpoint()
    return {**response, "output": output.items()}


def _events_in(entry: bytes) -> Iterator[JSON]:
    for frame in entry.split(b"\n\n")[:-1]:
        yield decode(frame.partition(b"\ndata: ")[2])


def last_events(entry: bytes, count: int) -> bytes:
    """Return the frames of an entry's last events, or all of them if it has no more."""
    if entry.count(b"\n\n") <= count:
        return entry
    return b"\n\n".join(entry.split(b"\n\n")[-count - 1 :])
