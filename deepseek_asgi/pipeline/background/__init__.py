"""Background responses: runs that a task consumes, and whose events go to a log in the store.

Clients read only that log, so it is the same to them which replica has the run, and none of them
can slow it. This package is imported at the first use.
"""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from deepseek_asgi.errors import GatewayError, closed
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.responses.endings import ending_events
from deepseek_asgi.formats.responses.reply import ResponsesReply
from deepseek_asgi.per_loop import PerLoop
from deepseek_asgi.pipeline.background.batching import Batcher
from deepseek_asgi.pipeline.background.reader import Reader
from deepseek_asgi.pipeline.background.roster import Roster
from deepseek_asgi.pipeline.background.writer import LogClosed, Writer
from deepseek_asgi.pipeline.history import Owner
from deepseek_asgi.pipeline.history.responses import ResponsesHistory
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.settings import Settings
from deepseek_asgi.state.erasure import unless_erased
from deepseek_asgi.state.event_log import log_id
from deepseek_asgi.state.logs import Logs, remove
from deepseek_asgi.state.store import Store, StoreError, StoreFull

logger = logging.getLogger("deepseek_asgi")


class _Shared:
    """What the runs and readers of one event loop share."""

    def __init__(self, logs: Logs, max_per_caller: int) -> None:
        self.writes = Batcher(logs.write)
        self.polls = Batcher(logs.read)
        self.roster = Roster(logs, max_per_caller)
        self.tasks: set[asyncio.Task[None]] = set()

    async def aclose(self) -> None:
        """Stop the runs that could not write their ending. They will be found to be lost."""
        for task in self.tasks:
            task.cancel()


class Background:
    """Starts background runs, and gives readers for them."""

    def __init__(self, store: Store, history: ResponsesHistory, settings: Settings) -> None:
        self._store = store
        self._logs = store.logs
        self._history = history
        self._settings = settings
        self._shared = PerLoop(partial(_Shared, self._logs, settings.max_background_per_caller))

    async def start(self, run: Run, reply: ResponsesReply) -> asyncio.Task[None]:
        """Queue a prepared run, and return the task that will read it and end it.

        If this raises, the run is still its consumer's to end.
        """
        assert run.draft, "a run is prepared before it is started"
        owner = run.as_owner()
        shared = await self._shared.get()
        log = log_id(owner.caller_id, reply.id)
        ttl, max_bytes = self._settings.background_ttl, self._settings.max_background_bytes
        writer = Writer(self._logs, shared.writes, log, ttl, max_bytes, stop=run.cancel)
        async with unless_erased(self._store, owner.caller_id, owner.started_at):
            await writer.open(reply.opening_events())
            try:
                await shared.roster.admit(owner.caller_id, reply.id)
                await self._history.remember_queued(owner, run.draft, reply)
            except GatewayError:
                await remove(self._logs, log)
                raise
        task = asyncio.create_task(_see_through(run, reply, writer))
        shared.tasks.add(task)
        task.add_done_callback(shared.tasks.discard)
        return task

    async def reader(self, owner: Owner, response_id: str) -> Reader:
        """Return a reader for one of the caller's responses, whose id has the right form."""
        shared = await self._shared.get()
        log = log_id(owner.caller_id, response_id)
        find_stored = partial(self._history.find_response, owner, response_id)
        return Reader(self._logs, shared.polls, log, self._settings.background_ttl, find_stored)

    async def wait(self, seconds: float) -> None:
        """Wait so long for this event loop's runs to end."""
        shared = await self._shared.get()
        if shared.tasks:
            await asyncio.wait(shared.tasks, timeout=seconds)

    async def aclose(self) -> None:
        """Stop what is left of this event loop's runs."""
        await self._shared.aclose()


async def _see_through(run: Run, reply: ResponsesReply, writer: Writer) -> None:
    """Read a run into its log, and end both."""
    # It goes on while `after` looks at the answer, so that the run isn't taken for lost.
    writing = asyncio.create_task(writer.keep_writing(run.explain))
    error: GatewayError | None = closed()
    try:
        error = await _read(run, writer)
        ending = await _wind_up(run, reply, writer, error)
        writing.cancel()
        await writer.end(ending)
    except LogClosed:
        pass
    except StoreError as failure:
        logger.error("%s: the response's ending was not stored: %s", run.id, failure)
    finally:
        writing.cancel()
        await run.end(error)


async def _read(run: Run, writer: Writer) -> GatewayError | None:
    """Give the writer all events but the closing one. Return the error that ended them, if any."""
    try:
        with run.cancellable():
            # No answer is stored that its log lacks, or whose log was closed meanwhile.
            async for events in run.events(before_storing=writer.flush):
                if not run.is_complete:
                    await writer.add(events)
    except Exception as raised:
        return None if run.is_complete else run.explain(raised)
    return None


async def _wind_up(
    run: Run, reply: ResponsesReply, writer: Writer, error: GatewayError | None
) -> list[JSON]:
    """Store a response that has not finished, and return the last events of any."""

    async def flush() -> None:
        # The log then lacks some events, but its ending has their text.
        with suppress(StoreFull):
            await writer.flush()

    if error:
        await run.break_off(error, before_storing=flush)
    return ending_events(reply.reply(), error)
