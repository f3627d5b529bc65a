"""Erasing a caller so that no turn in flight, on any replica, stores its text afterwards.

An erasure leaves a tombstone with its time, and a turn checks for one before it writes. A turn may
be between its check and its write as the tombstone appears. If that write is quick, the eraser has
waited for it. If it is slow, the turn checks again afterwards, and undoes the write.
"""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import TypeAlias

import anyio

from deepseek_asgi.errors import GatewayError, Refusal
from deepseek_asgi.shield import shielded
from deepseek_asgi.state.store import LONGEST_RUN_SECONDS, NO_CALLER, Store, StoreError, stored_name

# A write counts as quick if it ends this soon after its check.
QUICK_SECONDS = 0.2
# How long a slow write gets to check again and undo itself, even if it has failed.
UNDO_SECONDS = 3.0

TakeBack: TypeAlias = Callable[[], Awaitable[object]]


class Erased(Refusal):
    """The caller's data was erased after the request began."""


async def erase(
    store: Store, caller_id: str, delete_files: Callable[[], Awaitable[None]] | None = None
) -> None:
    """Remove all that a caller has stored, and keep out what its turns in flight would store.

    Only the store knows which of the upstream's files are the caller's. So each time that it is
    erased, uploads are blocked and `delete_files` is called first.
    """
    if delete_files:
        await _leave_tombstone(store, caller_id)
        await delete_files()
    # First, so that a turn which begins after the tombstone finds nothing old to store again.
    await store.erase(caller_id)
    await _leave_tombstone(store, caller_id)
    if delete_files:
        await delete_files()
    await store.erase(caller_id)


async def _leave_tombstone(store: Store, caller_id: str) -> None:
    """Leave a tombstone, and wait for the quick writes that have not seen it."""
    key = _key(caller_id)
    await store.delete(NO_CALLER, [key])
    await store.put(NO_CALLER, {key: repr(time.time()).encode()}, LONGEST_RUN_SECONDS)
    await anyio.sleep(QUICK_SECONDS)


async def erasure_times(store: Store, caller_ids: Sequence[str]) -> dict[str, float]:
    """Return when each of these callers was erased, for those that were in the last day."""
    tombstones = await store.get(NO_CALLER, [_key(caller_id) for caller_id in caller_ids])
    return {
        caller_id: float(tombstone)
        for caller_id, tombstone in zip(caller_ids, tombstones, strict=True)
        if tombstone is not None
    }


class Fence:
    """Guards one request's writes: they raise `Erased` if its caller was erased after it began.

    `started_at` is when the request began, by `time.monotonic`.
    """

    def __init__(self, store: Store, caller_id: str, started_at: float) -> None:
        self._store = store
        self._caller_id = caller_id
        self._started_at = started_at

    async def put(self, entries: Mapping[str, bytes], ttl: float) -> None:
        """Put entries in the store."""
        async with self.guard(partial(self._store.delete, self._caller_id, list(entries))):
            await self._store.put(self._caller_id, entries, ttl)

    def guard(self, take_back: TakeBack) -> AbstractAsyncContextManager[None]:
        """Guard a block that writes. `take_back` removes what it wrote."""
        return _GuardedWrite(self, take_back)

    async def is_erased(self) -> bool:
        """Return whether the caller's data has been erased since, on any replica."""
        [tombstone] = await self._store.get(NO_CALLER, [_key(self._caller_id)])
        age = time.monotonic() - self._started_at
        return tombstone is not None and time.time() - float(tombstone) <= age


class _GuardedWrite:
    """Checks for an erasure before a write, and again after a slow one."""

    def __init__(self, fence: Fence, take_back: TakeBack) -> None:
        self._fence = fence
        self._take_back = take_back

    async def __aenter__(self) -> None:
        self._checked_at = time.monotonic()
        if await self._fence.is_erased():
            raise _erased()

    async def __aexit__(self, exc_type: type[BaseException] | None, *_: object) -> None:
        if time.monotonic() - self._checked_at < QUICK_SECONDS:
            return
        is_erased = await shielded(self._undo_if_erased())
        if is_erased and exc_type is None:
            raise _erased()

    async def _undo_if_erased(self) -> bool:
        is_erased = False
        with anyio.move_on_after(UNDO_SECONDS), suppress(StoreError):
            is_erased = await self._fence.is_erased()
            if is_erased:
                await self._take_back()
        return is_erased


def _key(caller_id: str) -> str:
    return f"e:{stored_name(caller_id)}"


def _erased() -> GatewayError:
    message = "Your stored data was erased while this request was in flight."
    return Erased(409, message, code="erased").forbid_retry()
