"""Erasing a caller so that no turn in flight, on any replica, stores its text afterwards.

An erasure leaves a mark with its time. A turn looks for one before it writes. That leaves the turn
that has looked, and not yet written. If it is quick, the eraser has waited for it. If it is slow,
it looks again afterwards, and takes back what it wrote.
"""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio

from deepseek_asgi.errors import GatewayError, Refusal
from deepseek_asgi.state.store import LONGEST_RUN_SECONDS, NO_CALLER, Store, StoreError, stored_name

# The space that holds the marks.
MARKS = NO_CALLER
# What counts as a quick write.
QUICK_SECONDS = 0.2
# How long a slow write gets to look again and take itself back, even if it has failed.
TAKE_BACK_SECONDS = 3.0


class Erased(Refusal):
    """The caller's data was erased after the request began."""


async def erase(
    store: Store, caller_id: str, delete_files: Callable[[], Awaitable[None]] | None = None
) -> None:
    """Remove all that a caller has stored, and keep out what its turns in flight would store.

    Only the store knows which of the upstream's files are the caller's. So each time that it is
    erased, uploads are fenced off and `delete_files` is called first.
    """
    if delete_files:
        await _mark(store, caller_id)
        await delete_files()
    # First, so that a turn which begins after the mark has nothing old to recall and store anew.
    await store.erase(caller_id)
    await _mark(store, caller_id)
    if delete_files:
        await delete_files()
    await store.erase(caller_id)


async def _mark(store: Store, caller_id: str) -> None:
    """Leave a mark, and wait for the quick writes that have not seen it."""
    key = _key(caller_id)
    await store.delete(MARKS, [key])
    await store.put(MARKS, {key: repr(time.time()).encode()}, LONGEST_RUN_SECONDS)
    await anyio.sleep(QUICK_SECONDS)


async def erasure_times(store: Store, caller_ids: Sequence[str]) -> dict[str, float]:
    """Return when each of these callers was erased, for those that were in the last day."""
    marks = await store.get(MARKS, [_key(caller_id) for caller_id in caller_ids])
    return {
        caller_id: float(mark)
        for caller_id, mark in zip(caller_ids, marks, strict=True)
        if mark is not None
    }


class Fence:
    """Makes one request's writes, or raises `Erased`. It began at a monotonic time."""

    def __init__(self, store: Store, caller_id: str, started_at: float) -> None:
        self._store = store
        self._caller_id = caller_id
        self._started_at = started_at

    async def put(self, entries: Mapping[str, bytes], ttl: float) -> None:
        """Put entries in the store."""
        async with self.guard(partial(self._store.delete, self._caller_id, list(entries))):
            await self._store.put(self._caller_id, entries, ttl)

    @asynccontextmanager
    async def guard(self, take_back: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
        """Guard a block that makes some other write."""
        looked_at = time.monotonic()
        if await self._is_erased():
            raise _erased()
        is_erased = False
        try:
            yield
        finally:
            if time.monotonic() - looked_at >= QUICK_SECONDS:
                with anyio.move_on_after(TAKE_BACK_SECONDS, shield=True), suppress(StoreError):
                    if is_erased := await self._is_erased():
                        await take_back()
        if is_erased:
            raise _erased()

    async def _is_erased(self) -> bool:
        [mark] = await self._store.get(MARKS, [_key(self._caller_id)])
        age = time.monotonic() - self._started_at
        return mark is not None and time.time() - float(mark) <= age


def _key(caller_id: str) -> str:
    return f"e:{stored_name(caller_id)}"


def _erased() -> GatewayError:
    message = "Your stored data was erased while this request was in flight."
    return Erased(409, message, code="erased").forbid_retry()
