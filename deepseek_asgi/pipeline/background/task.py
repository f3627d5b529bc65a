"""`BackgroundTask`, which reads a run into its log and ends both."""

import asyncio
import logging
from contextlib import suppress

from deepseek_asgi.errors import GatewayError, closed
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.responses.endings import ending_events
from deepseek_asgi.formats.responses.reply import ResponsesReply
from deepseek_asgi.pipeline.background.writer import LogClosed, LogWriter
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.state.snapshots import Snapshots
from deepseek_asgi.state.store import StoreError, StoreFull

logger = logging.getLogger("deepseek_asgi")

# How long a run gets to write its ending at a shutdown. Without one, readers report it as lost.
SHUTDOWN_SECONDS = 2.0


class BackgroundTask:
    """The consumer of one background run. It starts at once."""

    def __init__(
        self, run: Run, reply: ResponsesReply, writer: LogWriter, snapshots: Snapshots
    ) -> None:
        self._run = run
        self._reply = reply
        self._writer = writer
        self._snapshots = snapshots
        # The error that the run is reported with. This first value stays if the task is cancelled.
        self._error: GatewayError | None = closed()
        self.task = asyncio.create_task(self._run_to_end())

    def shut_down(self, error: GatewayError) -> None:
        """Fail the run, and cancel the task if it has not written its ending in time."""
        self._run.cancel(error)
        self.task.get_loop().call_later(SHUTDOWN_SECONDS, self.task.cancel)

    async def _run_to_end(self) -> None:
        # A task of its own renews the lease, even while the upstream or `after` is slow.
        ticking = asyncio.create_task(self._writer.run_ticks(self._run.explain))
        try:
            await self._read()
            await self._end()
        except StoreError as error:
            logger.error("%s: the response's ending was not stored: %s", self._run.id, error)
        finally:
            ticking.cancel()
            await self._run.end(self._error)

    async def _read(self) -> None:
        """Give the writer all events but the closing one."""
        run = self._run
        try:
            with run.cancellable():
                # Flushing first keeps an answer out of the store if its log is behind or closed.
                async for events in run.events(before_storing=self._writer.flush):
                    if not run.is_complete:
                        await self._writer.add(events)
        except Exception as raised:
            if not run.is_complete:
                self._error = run.explain(raised)
                return
        self._error = None

    async def _end(self) -> None:
        """End the log, and delete any stored response that would contradict it."""
        caller_id = self._run.caller.id
        response_id = self._reply.id
        try:
            response = await self._final_response()
            events = ending_events(response, self._error)
            await self._writer.end(events, withdraws_answer=self._reply.is_withheld)
        except LogClosed as closing:
            self._error = closing
            # Of a run that is taken for lost, the queued response stays and reads as failed.
            await self._snapshots.delete_response(
                caller_id, response_id, keeps_queued=closing.is_lost
            )
            return
        if not response["store"]:
            await self._snapshots.delete_response(caller_id, response_id)

    async def _final_response(self) -> JSON:
        if self._error:
            try:
                await self._run.abort(self._error, before_storing=self._flush_what_fits)
            except LogClosed:
                raise
            except Exception as raised:
                self._error = self._run.explain(raised)
                self._reply.abort(self._error, keeps_output=False)
        return self._reply.reply()

    async def _flush_what_fits(self) -> None:
        # The log then lacks some events, but its ending has their text.
        with suppress(StoreFull):
            await self._writer.flush()
