"""Batches the store calls of all the background runs and readers in a process.

They wake at the same instants, and what they ask for then goes in one call.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

# An event waits at most this long to be written, and as long again to be read.
TICK_SECONDS = 0.08
# Readers wake this much later than writers, so that they mostly find what was just written.
READERS_DELAY = 0.025
# The most requests in one call. No more are added once they carry `MAX_BYTES`.
MAX_LENGTH = 256
MAX_BYTES = 4 << 20

Request = TypeVar("Request")
Result = TypeVar("Result")


async def next_tick(delay: float = 0) -> None:
    """Sleep until the next tick. They go by the wall clock, so that replicas are in step too."""
    seconds = TICK_SECONDS - (time.time() - delay) % TICK_SECONDS
    # A timer may fire a little early, and would then find the same tick ahead of it.
    if seconds <= 0.002:
        seconds += TICK_SECONDS
    await asyncio.sleep(seconds)


class Batcher(Generic[Request, Result]):
    """Gathers requests, and makes one call at a time for all that are waiting.

    Each run or reader has at most one request here. It belongs to one event loop.
    """

    def __init__(self, call: Callable[[Sequence[Request]], Awaitable[list[Result]]]) -> None:
        self._call = call
        self._waiting: deque[tuple[Request, int, asyncio.Future[Result]]] = deque()
        self._task: asyncio.Task[None] | None = None

    async def submit(self, request: Request, size: int = 0) -> Result:
        """Return the result for a request that carries `size` bytes."""
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((request, size, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())
        result: Result = await future
        return result

    async def _work(self) -> None:
        while self._waiting:
            requests, futures = self._take()
            try:
                results = await self._call(requests)
            except Exception as error:
                for future in futures:
                    if not future.done():
                        future.set_exception(error)
            else:
                for future, result in zip(futures, results, strict=True):
                    if not future.done():
                        future.set_result(result)

    def _take(self) -> tuple[list[Request], list[asyncio.Future[Result]]]:
        requests: list[Request] = []
        futures = []
        total = 0
        while self._waiting and len(requests) < MAX_LENGTH and total < MAX_BYTES:
            request, size, future = self._waiting.popleft()
            requests.append(request)
            futures.append(future)
            total += size
        return requests, futures
