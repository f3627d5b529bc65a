"""`Resources`: the memory, and the event loop's time, that one run takes."""

from deepseek_asgi.formats.limits import check_contents
from deepseek_asgi.formats.steps import Result, Steps
from deepseek_asgi.pipeline.buffers import Buffers, RequestBuffer
from deepseek_asgi.pipeline.pacing import Pacer
from deepseek_asgi.repairs.draft import Draft

# A step for a smaller request takes a few milliseconds.
LARGE_BYTES = 1 << 20


class Resources:
    """Counts a run's memory against its caller's share, and has its long work take turns."""

    def __init__(self, buffers: Buffers, pacer: Pacer, caller_id: str) -> None:
        self.caller_id = caller_id
        # The memory that the decoded request takes.
        self._request_memory = 0
        self._buffer = RequestBuffer(buffers)
        self._buffers = buffers
        self._answer_bytes = 0
        self._pacer = pacer

    def reserve(self, size: int) -> None:
        """Count bytes of a body or a history as held. Too many raise."""
        self._buffer.add(self.caller_id, size)

    def reserve_for_answer(self, size: int) -> None:
        """Count bytes of an answer that is held back. Only the caller's share bounds these."""
        self._buffers.reserve(self.caller_id, size)
        self._answer_bytes += size

    def weigh(self, draft: Draft) -> Steps[None]:
        """Hold a request to the limits, and count the memory that it takes."""
        size = draft.size()
        yield
        check_contents(draft.format, draft.body, size.values)
        self._request_memory = size.memory
        for block in draft.sent.blocks:
            # The store may drop a prefix that this request still holds.
            self._request_memory += block.bytes_held()
        self.cover()

    def cover(self, copies: int = 1) -> None:
        """Hold enough for so many copies of the decoded request."""
        self._buffer.cover(self.caller_id, self._request_memory * copies)

    def release(self) -> None:
        """Give back all that is held."""
        self._buffer.release()
        if self._answer_bytes:
            self._buffers.release(self.caller_id, self._answer_bytes)
            self._answer_bytes = 0

    def is_large(self) -> bool:
        """Return whether a single step on the request may hold up other work."""
        return self._buffer.held > LARGE_BYTES

    async def pause_if_large(self) -> None:
        """Let other work go first, ahead of a step whose time grows with the request."""
        if self.is_large():
            await self._pacer.pause()

    async def paced(self, steps: Steps[Result]) -> Result:
        """Do work that may be long, in turns with other requests."""
        if self.is_large():
            await self._pacer.pause()
        return await self._pacer.finish(self.caller_id, steps)
