"""`HeldStream`: the events of a stream that waits for the `after` hook."""

from collections import deque

import anyio

from deepseek_asgi.backends.base import Batches
from deepseek_asgi.formats.codec import JSON, decode, encode
from deepseek_asgi.pipeline.resources import Resources


class HeldStream:
    """Keeps batches of events encoded, which takes a fraction of the memory, and counts them."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._batches: deque[bytes] = deque()

    def hold(self, events: list[JSON]) -> None:
        """Keep a batch, or raise if the caller's share of memory is used up."""
        encoded = encode(events)
        self._resources.reserve_for_answer(len(encoded))
        self._batches.append(encoded)

    async def release(self) -> Batches:
        """Yield the batches in their order."""
        while self._batches:
            yield decode(self._batches.popleft())
            # A send seldom waits, so a long answer would have the event loop to itself.
            await anyio.lowlevel.checkpoint()
