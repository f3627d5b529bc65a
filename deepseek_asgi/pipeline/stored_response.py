"""`StoredResponse`: a response that has outlived its request, wherever the store has it.

What is known of a response comes from the first of these that is there:

1. Its event log, if it is a background response. Only this can tell that it is still running.
2. Its snapshot, which is stored as it ends.
3. The snapshot from when it was queued. Alone, that stands for a run which was lost.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from deepseek_asgi.errors import GatewayError, unsupported
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.ids import RESPONSE_ID
from deepseek_asgi.formats.responses import stored_items
from deepseek_asgi.formats.responses.endings import unfinished
from deepseek_asgi.pipeline.history import Owner
from deepseek_asgi.pipeline.history.responses import ResponsesHistory
from deepseek_asgi.pipeline.reading import ReadBuffer
from deepseek_asgi.state.snapshots import Snapshot
from deepseek_asgi.state.store import NoLog

if TYPE_CHECKING:
    from deepseek_asgi.pipeline.background import Background
    from deepseek_asgi.pipeline.background.reader import LogReader


class StoredResponse:
    """One of a caller's responses.

    `read` and `input_items` are context managers: what they give counts against the buffer limits
    until the block ends.
    """

    def __init__(
        self,
        id: str,
        owner: Owner,
        history: ResponsesHistory,
        background: "Callable[[], Background]",
    ) -> None:
        self.id = id
        self._owner = owner
        self._history = history
        self._background = background

    @asynccontextmanager
    async def read(self) -> AsyncIterator[JSON]:
        """Give the response as it stands."""
        async with self._snapshot(may_be_queued=False) as snapshot:
            if snapshot and not snapshot.as_response().get("background"):
                yield snapshot.as_response()
                return
            try:
                reader = await self._reader()
                response = await reader.response()
            except NoLog:
                response = snapshot.as_response() if snapshot else await self._without_log()
            yield response

    @asynccontextmanager
    async def input_items(self) -> AsyncIterator[list[JSON]]:
        """Give all that the model was given, each item with an id."""
        async with self._snapshot(may_be_queued=True) as snapshot:
            if snapshot is None:
                raise self._not_found()
            yield stored_items.with_unique_ids(self.id, snapshot.input)

    async def follow(self, after: int) -> AsyncGenerator[tuple[int, bytes], None]:
        """Yield a background response's events, as `LogReader.follow` does."""
        has_begun = False
        try:
            reader = await self._reader()
            async with aclosing(reader.follow(after)) as pages:
                async for last_number, frames in pages:
                    has_begun = True
                    with self._buffer() as buffer:
                        buffer.reserve(len(frames))
                        yield last_number, frames
        except NoLog:
            if has_begun:
                raise
            message = "Only a background response can be streamed again."
            if (await self._without_log()).get("background"):
                message = "Its events are no longer kept (background_ttl). Retrieve the response."
            raise unsupported(message, "stream") from None

    async def cancel(self) -> JSON:
        """Stop a background response, wherever it is being made, and return it."""
        try:
            reader = await self._reader()
            response = await reader.cancel()
        except NoLog:
            response = await self._without_log()
        if not response.get("background"):
            message = "Only a background response can be cancelled. To stop another, disconnect."
            raise unsupported(message, None)
        if response["status"] != "cancelled":
            message = f"The response has ended as {response['status']}, so it can't be cancelled."
            raise GatewayError(409, message, code="response_has_ended").forbid_retry()
        return response

    async def delete(self) -> None:
        """Remove the response, and stop it if it is running. Later ones stay whole."""
        had_log = False
        with suppress(NoLog):
            reader = await self._reader()
            had_log = await reader.delete()
        had_snapshot = await self._delete_snapshot()
        if had_log or had_snapshot:
            return
        if not (await self._wait_until_stored() and await self._delete_snapshot()):
            raise self._not_found()

    async def _delete_snapshot(self) -> bool:
        return await self._history.snapshots.delete_response(self._owner.caller_id, self.id)

    async def _reader(self) -> "LogReader":
        if not (self._history.has_logs and RESPONSE_ID.fullmatch(self.id)):
            raise NoLog()
        background = self._background()
        return await background.reader(self._owner.caller_id, self.id, self._finished_response)

    async def _finished_response(self) -> JSON | None:
        async with self._snapshot(may_be_queued=False) as snapshot:
            return snapshot.as_response() if snapshot else None

    async def _without_log(self) -> JSON:
        """Return the response by its snapshots alone, or raise."""
        async with self._snapshot(may_be_queued=True) as snapshot:
            if snapshot and snapshot.is_queued:
                message = "The response did not finish, and the reason is no longer kept."
                return unfinished(snapshot.as_response(), GatewayError(503, message), [])
            if snapshot:
                return snapshot.as_response()
        if await self._wait_until_stored():
            response = await self._finished_response()
            if response:
                return response
        raise self._not_found()

    async def _wait_until_stored(self) -> bool:
        """Return whether the response appears soon, as that of a just-stopped stream does."""
        if not RESPONSE_ID.fullmatch(self.id):
            return False
        return await self._history.snapshots.response_arrives(self._owner.caller_id, self.id)

    @asynccontextmanager
    async def _snapshot(self, *, may_be_queued: bool) -> AsyncIterator[Snapshot | None]:
        with self._buffer() as buffer:
            yield await self._history.snapshots.load_response(
                self._owner.caller_id,
                self.id,
                buffer.reserve,
                buffer.expect,
                may_be_queued=may_be_queued,
            )

    def _buffer(self) -> ReadBuffer:
        return ReadBuffer(self._owner.buffers, self._owner.caller_id)

    def _not_found(self) -> GatewayError:
        return self._history.not_found("response", None, "response_not_found")
