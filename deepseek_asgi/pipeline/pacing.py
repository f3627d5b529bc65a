"""Keeps the work on large requests from holding up the event loop."""

from time import monotonic
from typing import cast

import anyio

from deepseek_asgi.formats.steps import Result, Steps

# How long steps may follow one another, and how long other work then has the loop to itself.
TURN_SECONDS = 0.02
PAUSE_SECONDS = 0.002


class Pacer:
    """Lets runs take turns at long work. One goes at a time, and all other work goes between.

    A thread would not do: the loop would wait for the interpreter's lock at each of its callbacks.
    """

    def __init__(self) -> None:
        self._queue = anyio.Lock()

    async def pause(self) -> None:
        """Wait for the next turn."""
        async with self._queue:
            await anyio.sleep(PAUSE_SECONDS)

    async def finish(self, steps: Steps[Result]) -> Result:
        """Take all the steps, with a pause whenever a turn is used up, and return their result."""
        turn_end = monotonic() + TURN_SECONDS
        try:
            while True:
                next(steps)
                if monotonic() > turn_end:
                    await self.pause()
                    turn_end = monotonic() + TURN_SECONDS
        except StopIteration as end:
            return cast(Result, end.value)
