"""Background responses: runs that a task consumes, and whose events go to a log in the store.

Clients read only that log. So they can ask any replica, and a slow one can't slow the run. This
package is imported at the first use.

    task.py      reads a run into the writer        writer.py    appends to the log
    reader.py    follows a log, or cancels its run  batching.py  shares the calls to the store
    limiter.py   bounds each caller's runs
"""

import asyncio
from contextlib import suppress
from functools import partial

import anyio

from deepseek_asgi.errors import closed
from deepseek_asgi.formats.responses.reply import ResponsesReply
from deepseek_asgi.per_loop import PerLoop
from deepseek_asgi.pipeline import CLOSE_SECONDS
from deepseek_asgi.pipeline.background.batching import Batcher
from deepseek_asgi.pipeline.background.limiter import RunLimiter
from deepseek_asgi.pipeline.background.reader import FindStored, LogReader
from deepseek_asgi.pipeline.background.task import BackgroundTask
from deepseek_asgi.pipeline.background.writer import LogWriter
from deepseek_asgi.pipeline.history.responses import ResponsesHistory
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.settings import Settings
from deepseek_asgi.state.event_log import log_id
from deepseek_asgi.state.logs import Logs, remove
from deepseek_asgi.state.snapshots import Snapshots
from deepseek_asgi.state.store import Store, StoreError

# How long a failed start gets to remove its log. If the log stays, readers report the run as lost.
CLEAN_UP_SECONDS = 1.0


class _LoopState:
    """What the runs and readers of one event loop share."""

    def __init__(self, logs: Logs, max_per_caller: int) -> None:
        self.writes = Batcher(logs.write)
        self.reads = Batcher(logs.read)
        self.limiter = RunLimiter(logs, max_per_caller)
        self.running: dict[asyncio.Task[None], BackgroundTask] = {}

    async def wait(self, seconds: float) -> None:
        if self.running:
            await asyncio.wait(self.running, timeout=seconds)

    async def aclose(self) -> None:
        for each in self.running.values():
            each.shut_down(closed())
        await self.wait(CLOSE_SECONDS)


class Background:
    """Starts background runs, and gives readers for them."""

    def __init__(self, store: Store, history: ResponsesHistory, settings: Settings) -> None:
        self._store = store
        self._logs = store.logs
        self._history = history
        self._settings = settings
        max_per_caller = settings.max_background_per_caller
        self._per_loop = PerLoop(partial(_LoopState, self._logs, max_per_caller))

    async def start(self, run: Run, reply: ResponsesReply) -> BackgroundTask:
        """Queue a prepared run, and return the task that will read it and end it.

        If this raises, the run is still its consumer's to end.
        """
        assert run.draft, "a run is prepared before it is started"
        owner = run.as_owner()
        state = await self._per_loop.get()
        log = log_id(owner.caller_id, reply.id)
        writer = LogWriter(
            self._logs, log, state.reads, state.writes, self._settings, stop=run.cancel
        )
        remove_log = partial(remove, self._logs, log)
        try:
            async with owner.fence(self._store).guard(take_back=remove_log):
                await writer.open(reply.opening_events())
            await state.limiter.admit(owner.caller_id, reply.id)
            await self._history.remember_queued(owner, run.draft, reply)
        except BaseException:
            with anyio.move_on_after(CLEAN_UP_SECONDS, shield=True), suppress(StoreError):
                await remove_log()
            raise
        started = BackgroundTask(run, reply, writer, Snapshots(self._store))
        state.running[started.task] = started
        started.task.add_done_callback(state.running.pop)
        return started

    async def reader(self, caller_id: str, response_id: str, find_stored: FindStored) -> LogReader:
        """Return a reader for one of a caller's responses, whose id has the right form."""
        state = await self._per_loop.get()
        log = log_id(caller_id, response_id)
        return LogReader(self._logs, state.reads, log, self._settings.background_ttl, find_stored)

    async def wait(self, seconds: float) -> None:
        """Wait up to `seconds` for this event loop's runs to end."""
        state = await self._per_loop.get()
        await state.wait(seconds)

    async def aclose(self) -> None:
        """Fail this event loop's runs, and let them end."""
        await self._per_loop.aclose()
