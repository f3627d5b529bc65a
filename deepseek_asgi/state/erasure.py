"""Erasing a caller so that no turn in flight, on any replica, stores its text afterwards.

An erasure leaves a mark with its time. A turn looks for one before it writes. That leaves the turn
that has looked, and not yet written. If it is quick, the eraser has waited for it. If it is slow,
it looks again afterwards, and erases what it wrote.
"""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from deepseek_asgi.errors import GatewayError, Refusal
from deepseek_asgi.state.store import Store, stored_name

# The space that holds the marks. No caller has this id.
MARKS = ""
# Longer than any turn takes.
MARK_SECONDS = 86400.0
# What counts as a quick write.
QUICK_SECONDS = 0.2


class Erased(Refusal):
    """The caller's data was erased after the request began."""


async def erase(store: Store, caller_id: str) -> None:
    """Remove all that a caller has stored, and keep out what its turns in flight would store."""
    # First, so that a turn which begins after the mark has nothing old to recall and store anew.
    await store.erase(caller_id)
    key = _key(caller_id)
    await store.delete(MARKS, [key])
    await store.put(MARKS, {key: repr(time.time()).encode()}, MARK_SECONDS)
    await anyio.sleep(QUICK_SECONDS)
    await store.erase(caller_id)


@asynccontextmanager
async def unless_erased(store: Store, caller_id: str, started_at: float) -> AsyncIterator[None]:
    """Guard a block of writes for a request that began at a monotonic time. Raises `Erased`."""
    looked_at = time.monotonic()
    if await _is_erased_since(store, caller_id, started_at):
        raise _erased()
    yield
    is_slow = time.monotonic() - looked_at >= QUICK_SECONDS
    if is_slow and await _is_erased_since(store, caller_id, started_at):
        await store.erase(caller_id)
        raise _erased()


async def _is_erased_since(store: Store, caller_id: str, started_at: float) -> bool:
    [mark] = await store.get(MARKS, [_key(caller_id)])
    return mark is not None and time.time() - float(mark) <= time.monotonic() - started_at


def _key(caller_id: str) -> str:
    return f"e:{stored_name(caller_id)}"


def _erased() -> GatewayError:
    message = "Your stored data was erased while this request was in flight."
    return Erased(409, message, code="erased").forbid_retry()
