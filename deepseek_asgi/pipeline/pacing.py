"""Keeps the work on costly requests from holding up the event loop."""

import asyncio
from collections import defaultdict
from time import monotonic

import anyio

from deepseek_asgi.formats.steps import Result, Steps

# How long steps may follow one another, and how long other work then has the loop to itself.
TURN_SECONDS = 0.02
PAUSE_SECONDS = 0.002
# Less is what any request costs, and doesn't count against a caller's turn.
COSTLY_SECONDS = 0.001


class Pacer:
    """Lets runs take turns at long work. One goes at a time, and all other work goes between.

    A thread would not do: the loop would wait for the interpreter's lock at each of its callbacks.
    """

    def __init__(self) -> None:
        self._queue = anyio.Lock()
        # The seconds that each caller's steps have taken in this pass of the loop.
        self._spent: defaultdict[str, float] = defaultdict(float)

    async def pause(self) -> None:
        """Wait for the next turn."""
        async with self._queue:
            await anyio.sleep(PAUSE_SECONDS)

    async def finish(self, caller_id: str, steps: Steps[Result]) -> Result:
        """Take all the steps, with a pause whenever a turn is used up, and return their result.

        A caller's requests share a turn, or many that arrive together would add up to one stall.
        """
        while True:
            while self._spent.get(caller_id, 0) > TURN_SECONDS:
                await anyio.sleep(PAUSE_SECONDS)
            started = monotonic()
            try:
                next(steps)
                while monotonic() - started < TURN_SECONDS:
                    next(steps)
            except StopIteration as end:
                result: Result = end.value
                return result
            finally:
                self._count(caller_id, monotonic() - started)
            await self.pause()

    def _count(self, caller_id: str, seconds: float) -> None:
        if seconds > COSTLY_SECONDS:
            self._spent[caller_id] += seconds
            asyncio.get_running_loop().call_soon(self._spent.pop, caller_id, None)
