"""`Run`: one request's way through the pipeline.

    admit -> prepare (read, before, recall) -> dispatch to the upstreams -> after -> remember -> end

A consumer, such as the ASGI app or `DeepSeekClient`, drives a run by calling those steps and
reading its events. The run does nothing between reads, which is what gives backpressure. It knows
no connection, so a consumer can be any task.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, aclosing, nullcontext, suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import anyio
import msgspec

from deepseek_asgi.backends.base import Batches, UpstreamRequest
from deepseek_asgi.caller import Caller
from deepseek_asgi.errors import (
    GatewayError,
    client_left,
)
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.ids import new_request_id
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.formats.shapes import Shape
from deepseek_asgi.pipeline.attempt import Attempt
from deepseek_asgi.pipeline.cancellation import Cancellation
from deepseek_asgi.pipeline.dispatch import Dispatch
from deepseek_asgi.pipeline.failures import as_gateway_error
from deepseek_asgi.pipeline.history import Owner, StoredThread
from deepseek_asgi.pipeline.observers import Observers
from deepseek_asgi.pipeline.preparation import Preparation
from deepseek_asgi.pipeline.quotas import RunQuota
from deepseek_asgi.pipeline.report import usage_of
from deepseek_asgi.pipeline.resources import Resources
from deepseek_asgi.pipeline.review import reviewed
from deepseek_asgi.repairs import additions
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.usage.record import Usage

if TYPE_CHECKING:
    from deepseek_asgi.hooks.runner import RunHooks
    from deepseek_asgi.pipeline import Pipeline
    from deepseek_asgi.pipeline.cache_diagnosis import Comparison
    from deepseek_asgi.pipeline.history.lanes import Lane

Step: TypeAlias = Callable[[], Awaitable[None]]
# Gives a run's events in the place of one call to the upstreams, as a compaction does.
Source: TypeAlias = Callable[[Draft, ReplyBuilder, "Run"], Batches]

# How long the error of a cancelled run, as at a shutdown, can wait for the `after` hook.
CANCELLED_HOOK_SECONDS = 0.5


class Run:
    """One answer in the making. Its public attributes are for reading only.

    `Pipeline.start` makes one. It must be ended, by `end()` or by leaving `async with`.
    """

    def __init__(
        self,
        pipeline: "Pipeline",
        route: str,
        observers: Observers,
        caller: Caller,
        client: str | None = None,
    ) -> None:
        self.id = new_request_id()
        self.route = route
        self.client = client
        self.started_at = time.monotonic()
        self.first_token_at: float | None = None
        self.is_admitted = False
        self.caller = caller
        self.quota = RunQuota(pipeline.quotas, self.id)
        # Whether the events that were yielded last are a stream's closing ones.
        self.is_complete = False
        self.error: GatewayError | None = None
        # Set once the run has been reported.
        self.ended = asyncio.Event()

        self._pipeline = pipeline
        self._observers = observers
        self._loop = asyncio.get_running_loop()
        self._has_ended = False
        self._resources = Resources(pipeline.buffers, pipeline.pacer, self.caller.id)
        self.preparation = Preparation(pipeline, self._resources)
        self._dispatch: Dispatch | None = None
        self._events: Batches | None = None
        self._cancellation = Cancellation()
        self._has_begun_storing = False
        self._lane: Lane | None = None
        # Whether the client was sent headers that don't say that the usage is an estimate.
        self._has_plain_headers = False

    @property
    def draft(self) -> Draft | None:
        """The request as far as it has been prepared."""
        return self.preparation.draft

    @property
    def reply(self) -> ReplyBuilder | None:
        """The reply, once the request has been read."""
        return self.preparation.reply

    @property
    def _hooks(self) -> "RunHooks | None":
        return self.preparation.hooks

    @property
    def attempts(self) -> list[Attempt]:
        """The requests to upstreams that have been made so far."""
        return self._dispatch.attempts if self._dispatch else []

    @property
    def main_attempt(self) -> Attempt | None:
        """The attempt whose prompt the next turn is to start with."""
        return self._dispatch.main_attempt() if self._dispatch else None

    @property
    def cache_comparison(self) -> "Comparison | None":
        """How the prompt compares with the previous turn's, if the pipeline keeps prompts."""
        recent = self._pipeline.recent_prompts
        return recent.compare(self) if recent else None

    # Before the attempts.

    async def admit(self, caller: Caller, *, generates: bool) -> None:
        """Take the request on for a caller. One that generates text counts against its quota."""
        self.caller = self.quota.hold_to(caller)
        self._resources.caller_id = caller.id
        if generates:
            await self.quota.admit()
        self.is_admitted = True

    def join_lane(self, lane: "Lane") -> None:
        """Make this a turn on a WebSocket."""
        self._lane = lane

    def answer_from(self, source: Source) -> None:
        """Take the answer from a source, whatever the request asks for."""
        self.preparation.source = source

    def reserve(self, size: int) -> None:
        """Count bytes of a body or a history as held until the run's end. Too many raise."""
        self._resources.reserve(size)

    def as_owner(self) -> Owner:
        """Return what the steps that use the store need of this run."""
        buffers = self._pipeline.buffers
        pause = self._resources.pause_if_large
        return Owner(
            self.id, self.caller.id, self.started_at, self.reserve, buffers, pause, self._lane
        )

    async def decode(self, body: bytes, shape: type[Shape]) -> JSON:
        """Read a request that is not to be prepared as it is."""
        return await self.preparation.decode(body, shape)

    async def prepare(self, format: Format, body: bytes, overrides: JSON | None = None) -> None:
        """Read the client's request, resolve its model, and add what the host and store have.

        `overrides` are fields that the transport decides. None removes one.
        """
        await self.preparation.prepare(self, format, body, overrides)

    # Reading the answer.

    def events(self, before_storing: Step | None = None) -> Batches:
        """Return the stream's events in the client's format, a batch at a time.

        A failure raises, and `error_events` then gives the stream's ending. `before_storing` is
        awaited once the answer is whole, and can fail it.
        """
        assert self.draft and self.reply, "a run is prepared before it is read"
        if self._events is None:
            self._events = self._generate(self.draft, self.reply, before_storing)
        return self._cancellation.guarded(self._events)

    async def _generate(
        self, draft: Draft, reply: ReplyBuilder, before_storing: Step | None
    ) -> Batches:
        batches = await self._begin_answer(draft, reply)
        async with aclosing(batches):
            async for events in batches:
                if self.first_token_at is None:
                    self._note_opening_events()
                    if len(events) > 1 and self._resources.is_large():
                        # The first two events of a response each echo the request.
                        yield reply.outgoing(events[:1])
                        await self._pipeline.pacer.pause()
                        events = events[1:]
                yield reply.outgoing(events)
        await self._complete(draft, reply, before_storing)
        if reply.is_stream:
            yield reply.closing_events()

    async def _begin_answer(self, draft: Draft, reply: ReplyBuilder) -> Batches:
        self._begin_dispatch()
        source, hooks = self.preparation.source, self.preparation.hooks
        batches = source(draft, reply, self) if source else await self.ask(draft, reply)
        return reviewed(batches, self, hooks, self._resources) if hooks else batches

    async def _complete(
        self, draft: Draft, reply: ReplyBuilder, before_storing: Step | None
    ) -> None:
        """Store a whole answer before the client sees its end, which its next turn may follow."""
        assert self._dispatch
        if self.preparation.finish_reply:
            await self.preparation.finish_reply()
        if draft.format in self._pipeline.histories:
            await self._remember(draft, reply, self._dispatch.new_thread(), before_storing)
        if self._has_plain_headers and self.usage_is_estimated():
            reply.mark_usage_estimated()
        self.is_complete = True
        await self._resources.pause_if_large()

    # For a source.

    async def ask(self, draft: Draft, reply: ReplyBuilder) -> Batches:
        """Return the events of the upstreams' answer to one request."""
        assert self._dispatch
        draft = await self.outgoing(draft)
        batches = self._dispatch.generate(draft, reply, self.preparation.thread)
        files = self._pipeline.files
        return files.watch_copies(self, draft, batches) if files else batches

    async def check(self, draft: Draft) -> None:
        """Raise what `ask` would before it sends anything."""
        assert self._dispatch
        await self._dispatch.check(await self.outgoing(draft))

    async def as_sent(self, draft: Draft) -> Draft:
        """Return a request with the repairs for the upstream that has answered."""
        assert self._dispatch
        return await self._dispatch.as_sent(draft)

    async def outgoing(self, draft: Draft) -> Draft:
        """Return a request with the host's additions and its files. A wrong file id raises."""
        draft = additions.for_upstream(draft)
        files = self._pipeline.files
        return await files.attach(self, draft) if files else draft

    async def _remember(
        self, draft: Draft, reply: ReplyBuilder, thread: StoredThread, before_storing: Step | None
    ) -> None:
        if before_storing:
            await before_storing()
        self._has_begun_storing = True
        history = self._pipeline.histories[draft.format]
        reply.mark_stored(await history.remember(self.as_owner(), draft, reply, thread))

    def _note_opening_events(self) -> None:
        """Note that events are on their way to the client, and whether they hold output yet."""
        self.mark_headers_sent()
        if any(attempt.output_size() for attempt in self.attempts):
            self.first_token_at = time.monotonic()

    async def result(self) -> JSON:
        """Return the whole reply to a request that is not streamed."""
        events = await anext(self.events(), None)
        assert self.reply and events is None, "a whole reply has no events"
        return self.reply.reply()

    def error_events(self, error: GatewayError) -> list[JSON]:
        """Return the events that end the stream in an error."""
        assert self.reply, "only a prepared run has a stream"
        return self.reply.error_events(error)

    def mark_headers_sent(self) -> None:
        """Note that the client has been sent a status line. A stream has then begun.

        A whole reply has not: whichever attempt succeeds, its answer can follow blank lines.
        """
        reply, dispatch = self.reply, self._dispatch
        if not (reply and dispatch) or dispatch.response_started:
            return
        self._has_plain_headers = not dispatch.usage_is_estimated()
        dispatch.response_started = reply.is_stream

    async def fetch(
        self, request: UpstreamRequest, read: Callable[[JSON], Any] = lambda reply: reply
    ) -> Any:
        """Send a request as it is, such as for the model list, and return `read` of the reply."""
        request = msgspec.structs.replace(request, api_key=self.caller.deepseek_key)
        return await self._begin_dispatch().fetch(request, read)

    def _begin_dispatch(self) -> Dispatch:
        self._dispatch = Dispatch(
            self._pipeline,
            self.id,
            self.caller,
            self.quota,
            self._resources,
            self._observers,
        )
        return self._dispatch

    # Cancelling and ending.

    def cancellable(self) -> AbstractContextManager[None]:
        """Let `cancel` interrupt a block of the consumer's own work too, such as its sends.

        Reading the answer can be cancelled without this. It is a cancel scope, so it can't be
        nested, and a generator must not yield inside it.
        """
        return self._cancellation

    def cancel(self, error: GatewayError) -> None:
        """Stop the run, from any task of its event loop. The first error given is raised."""
        self._cancellation.cancel(error)

    def is_in_this_loop(self) -> bool:
        """Return whether the run belongs to the running event loop."""
        return self._loop is asyncio.get_running_loop()

    def explain(self, error: Exception) -> GatewayError:
        """Return the error that the client is to get for an exception. A bug is logged."""
        if isinstance(error, GatewayError):
            return additions.without_quotes(self.draft, error) if self.attempts else error
        return as_gateway_error(self.id, error)

    async def fail(self, error: GatewayError) -> None:
        """Stop the answer, and let `after` see it ahead of the error that the client is to get."""
        self.error = error
        await self._keep_if_cancelled(error)
        if self._hooks is None:
            return
        if self._events:
            await self._events.aclose()
        self._hooks.start_after(self.reply, self.usage, error)
        if self._cancellation.error is None:
            with suppress(GatewayError), self.cancellable():
                await self._hooks.finish()
        else:
            with anyio.move_on_after(CANCELLED_HOOK_SECONDS):
                await self._hooks.finish()

    async def abort(self, error: GatewayError, before_storing: Step | None = None) -> None:
        """Stop the answer, and store what there is of it, unless `after` objects."""
        assert self.draft and self.reply, "only a prepared run has an answer"
        self.error = error
        if self._events:
            await self._events.aclose()
        is_passed = await self._passes_after(error)
        # Or stopping would be a way to read what the host wanted to see first.
        is_held = self._hooks is not None and self._hooks.holds_stream
        self.reply.abort(error, keeps_output=is_passed and not is_held)
        if is_passed:
            await self._remember(self.draft, self.reply, StoredThread(), before_storing)

    async def _passes_after(self, error: GatewayError) -> bool:
        if self._hooks is None:
            return True
        self._hooks.start_after(self.reply, self.usage, error)
        is_hurried = error.code == "shutting_down"
        with anyio.move_on_after(CANCELLED_HOOK_SECONDS if is_hurried else None):
            return await self._hooks.finish() is None
        return False

    async def _keep_if_cancelled(self, error: GatewayError) -> None:
        """Store an answer whose client has left with its ids, so that they work next turn."""
        if not (self.draft and self.reply and self.reply.outlives_client()):
            return
        if self._has_begun_storing or not error.is_cancellation():
            return
        history = self._pipeline.histories[self.draft.format]
        self._has_begun_storing = True
        hooks = self._pipeline.hooks
        is_slow = hooks is not None and hooks.after is not None
        # What goes wrong has been logged, and there is no one left to tell.
        with anyio.CancelScope(shield=True), suppress(GatewayError):
            async with history.announced(self.as_owner(), self.reply) if is_slow else nullcontext():
                await self.abort(error)

    async def end(self, error: GatewayError | None = None) -> None:
        """Close any attempt, report the run and release what it holds.

        It is for the consumer, once that has stopped reading. Only the first call acts.
        """
        if self._has_ended:
            return
        self._has_ended = True
        self.error = error
        try:
            if self._events:
                await self._events.aclose()
            if error:
                await self._keep_if_cancelled(error)
        finally:
            self._resources.release()
            hooks = self._hooks
            if hooks:
                hooks.start_after(self.reply, self.usage, error)
            if self._observers:
                self._observers.run_ended(self.usage())
            del self._pipeline.runs[self.id]
            self._release_text()
            self.ended.set()
        if hooks:
            # So that what the host has opened for this request is still open for its hook.
            await hooks.finish()
        await self._observers.settle(self.id)

    def _release_text(self) -> None:
        """Free the request's text now. A cancellation's traceback leaves the run in a cycle."""
        self.preparation = Preparation(self._pipeline, self._resources)
        if self._dispatch:
            self._dispatch.release()
            self._dispatch = None
        self._events = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        raised: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """End the run. Any exception leaves the block as a `GatewayError`."""
        if raised is None:
            await self.end()
        elif isinstance(raised, Exception):
            error = self.explain(raised)
            await self.end(error)
            if error is not raised:
                raise error from raised
        else:
            # The consumer was cancelled, or closed the generator that reads the run.
            await self.end(client_left())

    # What there is to report.

    def changes(self) -> tuple[str, ...]:
        """Return the names of the changes so far. Those for an upstream that failed don't count."""
        names = self.preparation.changes()
        if self._dispatch:
            names += self._dispatch.changes()
        return tuple(dict.fromkeys(names))

    def usage_is_estimated(self) -> bool:
        """Return whether the reply's `usage` is a backend's estimate, and not a model's count."""
        return self._dispatch is not None and self._dispatch.usage_is_estimated()

    def usage(self) -> Usage:
        """Return the run's record as it stands."""
        return usage_of(self, self._pipeline.prices)
