"""The bound on each caller's background runs, over all replicas.

A log's head lists the caller's latest runs. A run doesn't remove itself when it ends, since a
crashed one never would. Instead, a full list is cleared of those that are no longer running.
"""

import asyncio
from weakref import WeakValueDictionary

from deepseek_asgi.errors import RETRY_SOON, Refusal
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.state import event_log
from deepseek_asgi.state.logs import (
    Change,
    LogId,
    Logs,
    Query,
    Retries,
    decode_head,
    read_one,
    write_one,
)
from deepseek_asgi.state.store import LONGEST_RUN_SECONDS


class RunLimiter:
    """Admits up to `limit` runs for each caller. It belongs to one event loop."""

    def __init__(self, logs: Logs, limit: int) -> None:
        self._logs = logs
        self._limit = limit
        # One process's requests take turns, so that only replicas race for the head.
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def admit(self, caller_id: str, response_id: str) -> None:
        """List a run whose log has been made, or raise if the caller has too many."""
        listing = LogId(caller_id, "runs", "background")
        async with self._locks.setdefault(caller_id, asyncio.Lock()):
            retries = Retries()
            while True:
                log = await read_one(self._logs, listing)
                ids = decode_head(log, list[str]) if log else []
                if len(ids) >= self._limit:
                    ids = await self._still_running(caller_id, ids)
                if len(ids) >= self._limit:
                    raise self._too_many()
                head = encode([*ids, response_id])
                change = Change(listing, log.head if log else None, head, LONGEST_RUN_SECONDS)
                if await write_one(self._logs, change):
                    return
                await retries.pause()

    async def _still_running(self, caller_id: str, ids: list[str]) -> list[str]:
        logs = await self._logs.read([Query(event_log.log_id(caller_id, each)) for each in ids])
        return [log.name for log in logs if log and event_log.is_running(log)]

    def _too_many(self) -> Refusal:
        message = (
            f"You already have {self._limit} background responses running, which is the most "
            "(max_background_per_caller). Wait for one, or cancel it."
        )
        return Refusal(429, message, code="too_many_in_background", headers=RETRY_SOON)
