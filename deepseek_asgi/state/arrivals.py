"""Waiting for what a stopped stream leaves.

A client that stops a stream may name its ids before the replica that made it has stored them. So an
id that is not there is looked for again for a moment. If a hook has to see the answer first, that
replica announces the ids, and the wait goes on for as long as they are announced.
"""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress

import anyio

from deepseek_asgi.formats.codec import digest
from deepseek_asgi.state.store import Store, StoreError

WAIT_SECONDS = 0.5
PAUSE_SECONDS = 0.05


async def arrives(
    store: Store, caller_id: str, id: str, is_there: Callable[[], Awaitable[bool]]
) -> bool:
    """Wait for something that was not there, and return whether it has come."""
    deadline = time.monotonic() + WAIT_SECONDS
    is_expected = True
    while is_expected:
        await anyio.sleep(PAUSE_SECONDS)
        is_expected = time.monotonic() < deadline or any(await store.get(caller_id, [_key(id)]))
        if await is_there():
            return True
    return False


@asynccontextmanager
async def announced(
    store: Store, caller_id: str, ids: Iterable[str], seconds: float
) -> AsyncIterator[None]:
    """Have others wait for these ids until the block ends, but no longer than `seconds`."""
    keys = [_key(each) for each in ids]
    with suppress(StoreError):
        await store.put(caller_id, dict.fromkeys(keys, b"1"), seconds)
    yield
    with suppress(StoreError):
        await store.delete(caller_id, keys)


def _key(id: str) -> str:
    return f"a:{digest(id.encode())}"
