"""`Run`: one request's way through the pipeline.

    admit -> prepare (read, recall) -> for each upstream: repair -> attempts -> remember -> end

All that changes while a request is served is held here, and only this file changes it.

A consumer, such as the ASGI app or `DeepSeekClient`, drives a run by calling those steps and
reading its events. The run does nothing between reads, which is what gives backpressure. It knows
no connection, so a consumer can be any task.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, aclosing, contextmanager
from datetime import UTC, datetime
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import anyio
import msgspec

from deepseek_asgi.backends.base import Batches, Thread, UpstreamRequest
from deepseek_asgi.caller import Caller
from deepseek_asgi.errors import (
    CLIENT_GONE,
    RETRY_SOON,
    GatewayError,
    QuotaError,
    UpstreamUnavailable,
    client_left,
    nested_too_deeply,
)
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.limits import check_contents
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.formats.sizes import measure
from deepseek_asgi.formats.steps import Result, Steps
from deepseek_asgi.formats.tokens import PromptEstimator
from deepseek_asgi.pipeline.attempt import Attempt, Intake
from deepseek_asgi.pipeline.buffers import RequestBuffer
from deepseek_asgi.pipeline.failover import Upstream
from deepseek_asgi.pipeline.fan_out import merge
from deepseek_asgi.pipeline.history import Owner, StoredThread
from deepseek_asgi.pipeline.observers import Observers
from deepseek_asgi.pipeline.quotas import check_model
from deepseek_asgi.pipeline.retry import Backoff
from deepseek_asgi.pipeline.structured_output import SchemaCheck
from deepseek_asgi.repairs.answers import answer_repairs
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.state.store import StoreError
from deepseek_asgi.usage.record import AttemptRecord, Outcome, Usage
from deepseek_asgi.usage.totals import add_up

if TYPE_CHECKING:
    from deepseek_asgi.pipeline import Pipeline

logger = logging.getLogger("deepseek_asgi")

# The caller of a run that has not been admitted.
NOBODY = Caller("-")
# A step for a smaller request takes a few milliseconds.
LARGE_BYTES = 1 << 20


def new_request_id() -> str:
    """Make the id that a request has in its reply and in the log."""
    return "req_" + secrets.token_hex(16)


class Run:
    """One answer in the making. Its public attributes are for reading only.

    `Pipeline.start` makes one. It must be ended, by `end()` or by leaving `async with`.
    """

    def __init__(self, pipeline: "Pipeline", route: str, observers: Observers) -> None:
        self.id = new_request_id()
        self.route = route
        self.caller = NOBODY
        # The `x-ratelimit-*` headers for the reply.
        self.quota_headers: dict[str, str] = {}
        # The body until it is decoded, then the client's own request, and then that request with
        # its model resolved and its history recalled.
        self.body = b""
        self.request: JSON = {}
        self.draft: Draft | None = None
        self.reply: ReplyBuilder | None = None
        self.attempts: list[Attempt] = []
        # Set once a stream has begun. No failure is retried or failed over after.
        self.response_started = False
        # Whether the events that were yielded last are a stream's closing ones.
        self.is_complete = False
        self.error: GatewayError | None = None
        # Set once the run has been reported.
        self.ended = asyncio.Event()

        self._pipeline = pipeline
        self._observers = observers
        self._loop = asyncio.get_running_loop()
        self._started_at = time.monotonic()
        self._first_token_at: float | None = None
        self._is_admitted = False
        self._has_ended = False
        self._buffer = RequestBuffer(pipeline.buffers)
        # The memory that the decoded request takes.
        self._memory = 0
        self._estimator = PromptEstimator()
        self._events: Batches | None = None
        self._cancel_scope: anyio.CancelScope | None = None
        self._cancellation: GatewayError | None = None
        # The upstream that is being asked, and the changes to the request that it gets.
        self._upstream: Upstream | None = None
        self._changes: tuple[str, ...] = ()
        self._recalled_thread = StoredThread()
        # Whether the client was sent headers that don't say that the usage is an estimate.
        self._has_plain_headers = False

    # Before the attempts.

    async def admit(self, caller: Caller, *, generates: bool) -> None:
        """Take the request on for a caller. One that generates text counts against its quota."""
        quotas = self._pipeline.quotas
        caller = self.caller = quotas.with_limits(caller)
        if generates and caller.token_budget:
            await self._check_budget(caller.token_budget)
        if generates and caller.requests_per_minute:
            self.quota_headers |= await quotas.count_request(caller, caller.requests_per_minute)
        self._is_admitted = True

    async def _check_budget(self, budget: int) -> None:
        self.quota_headers |= await self._pipeline.quotas.check_budget(self.caller, budget)

    def reserve(self, size: int) -> None:
        """Count bytes of a body or a history as held until the run's end. Too many raise."""
        self._buffer.add(self.caller.id, size)

    def as_owner(self) -> Owner:
        """Return what the steps that use the store need of this run."""
        buffers = self._pipeline.buffers
        return Owner(self.id, self.caller.id, self.reserve, buffers, self._pause_if_large)

    async def prepare(self, format: Format, body: bytes) -> None:
        """Read the client's request, resolve its model, and add what the store holds for it."""
        pipeline = self._pipeline
        self.body = body
        draft = await self._paced(self._read(format))
        self.request = draft.body
        self.reply = format.reply_builder(self.request)

        draft = pipeline.repairer.resolve_model(draft, pipeline.failover.first_profile)
        self.draft = draft
        self._changes = draft.changes
        check_model(self.caller, draft.body["model"])
        if format in pipeline.histories:
            history = pipeline.histories[format]
            self.draft, self._recalled_thread = await history.recall(self.as_owner(), draft)
            if self.draft.history is not draft.history:
                await self._paced(self._weigh(self.draft))

    def _read(self, format: Format) -> Steps[Draft]:
        draft = yield from self._pipeline.repairer.read(format, self.body)
        self.body = b""
        yield
        yield from self._weigh(draft)
        return draft

    def _weigh(self, draft: Draft) -> Steps[None]:
        """Hold a request to the limits, and count the memory that it takes."""
        size = measure(draft.body)
        yield
        check_contents(draft.format, draft.body, size.values)
        self._memory = size.memory
        self._buffer.cover(self.caller.id, size.memory)

    async def _paced(self, steps: Steps[Result]) -> Result:
        """Do work that may be long, in turns with other requests."""
        await self._pause_if_large()
        return await self._pipeline.pacer.finish(self.caller.id, steps)

    async def _pause_if_large(self) -> None:
        """Let other work go first, ahead of a step whose time grows with the request."""
        if self._is_large():
            await self._pipeline.pacer.pause()

    def _is_large(self) -> bool:
        return self._buffer.held > LARGE_BYTES

    # Reading the answer.

    def events(self) -> Batches:
        """Return the stream's events in the client's format, a batch at a time.

        A failure raises, and `error_events` then gives the stream's ending.
        """
        assert self.draft and self.reply, "a run is prepared before it is read"
        if self._events is None:
            self._events = self._generate(self.draft, self.reply)
        if self._cancel_scope:
            return self._events
        return self._cancellable_reads(self._events)

    async def _cancellable_reads(self, events: Batches) -> Batches:
        while True:
            with self.cancellable():
                batch = await anext(events, None)
            if batch is None:
                return
            yield batch

    async def result(self) -> JSON:
        """Return the whole reply to a request that is not streamed."""
        async for _ in self.events():
            pass
        assert self.reply
        return self.reply.reply()

    def error_events(self, error: GatewayError) -> list[JSON]:
        """Return the events that end the stream in an error."""
        assert self.reply, "only a prepared run has a stream"
        return self.reply.error_events(error)

    def mark_headers_sent(self) -> None:
        """Note that the client has been sent a status line. A stream has then begun.

        A whole reply has not: whichever attempt succeeds, its answer can follow blank lines.
        """
        if self.response_started:
            return
        self._has_plain_headers = not self.usage_is_estimated()
        self.response_started = bool(self.reply and self.reply.is_stream)

    async def fetch(
        self, request: UpstreamRequest, read: Callable[[JSON], Any] = lambda reply: reply
    ) -> Any:
        """Send a request as it is, such as for the model list, and return `read` of the reply."""
        request = msgspec.structs.replace(request, api_key=self.caller.deepseek_key)
        upstreams = self._pipeline.failover.for_path(request.path, self._has_own_key())
        for upstream in upstreams:
            has_fallback = upstream is not upstreams[-1]
            self._turn_to(upstream)
            try:
                return read(await self._fetch_from(upstream, request, has_fallback))
            except UpstreamUnavailable as error:
                if not self._fails_over(upstream, request.path, error, has_fallback):
                    raise
        raise AssertionError("the last upstream's failure is raised")

    # The attempts.

    async def _generate(self, draft: Draft, reply: ReplyBuilder) -> Batches:
        upstreams = self._pipeline.failover.for_format(draft.format, self._has_own_key())
        for upstream in upstreams:
            has_fallback = upstream is not upstreams[-1]
            self._turn_to(upstream)
            try:
                batches = await self._ask(upstream, draft, reply, has_fallback)
                async with aclosing(batches):
                    async for events in batches:
                        if self._first_token_at is None:
                            self._note_opening_events()
                            if len(events) > 1 and self._is_large():
                                # The first two events of a response each echo the request.
                                yield reply.outgoing(events[:1])
                                await self._pipeline.pacer.pause()
                                events = events[1:]
                        yield reply.outgoing(events)
                break
            except UpstreamUnavailable as error:
                path = upstream.format_for(draft.format).path
                if not self._fails_over(upstream, path, error, has_fallback):
                    raise

        # Before the client sees the end, since its next request may follow at once.
        if draft.format in self._pipeline.histories:
            history = self._pipeline.histories[draft.format]
            stored_id = await history.remember(self.as_owner(), draft, reply, self._new_thread())
            reply.mark_stored(stored_id)
        if self._has_plain_headers and self.usage_is_estimated():
            reply.mark_usage_estimated()
        await self._pause_if_large()
        self.is_complete = True
        if reply.is_stream:
            yield reply.closing_events()

    def _note_opening_events(self) -> None:
        """Note that events are on their way to the client, and whether they hold output yet."""
        self.mark_headers_sent()
        if any(attempt.output_size() for attempt in self.attempts):
            self._first_token_at = time.monotonic()

    def _turn_to(self, upstream: Upstream) -> None:
        """Make this the upstream that is asked. What was changed for another no longer counts."""
        self._upstream = upstream
        self._changes = self.draft.changes if self.draft else ()
        if upstream.position:
            self._changes += ("failover",)

    def _fails_over(
        self, upstream: Upstream, path: str, error: UpstreamUnavailable, has_fallback: bool
    ) -> bool:
        """Note an upstream's failure, and return whether the next one is to be asked."""
        own_attempts = [attempt for attempt in self.attempts if attempt.upstream is upstream]
        # What goes wrong with a caller's own key says nothing of the upstream.
        if not self._has_own_key():
            is_beta = any(attempt.request.beta for attempt in own_attempts)
            self._pipeline.failover.note_failure(upstream, path, is_beta, error)
        if has_fallback and not self.response_started:
            return True
        if len(own_attempts) < len(self.attempts):
            # Or the SDK would multiply our attempts with its own.
            error.forbid_retry()
        return False

    async def _ask(
        self, upstream: Upstream, draft: Draft, reply: ReplyBuilder, has_fallback: bool
    ) -> Batches:
        """Repair the request for one upstream, and return the events of all its choices."""
        backend = upstream.backend
        if self._changes != draft.changes:
            draft = draft.replace(changes=self._changes)
        translator = upstream.translators.get(draft.format)
        steps = self._pipeline.repairer.repair(
            draft, backend.profile, backend.model_names, translator
        )
        repaired = await self._paced(steps)
        # Each choice sends a copy of its own.
        self._buffer.cover(self.caller.id, self._memory * len(repaired.fan_out))
        self._changes = repaired.changes
        reply.begin(repaired.tool_view, choice_count=len(repaired.fan_out))

        def new_intake(choice: int) -> Intake:
            filters = answer_repairs(repaired)
            if translator:
                filters.append(translator.answer(draft.body))
            return Intake(repaired.format, reply.is_stream, filters, reply.reader(choice))

        choices = [
            self._answer_choice(upstream, repaired, choice, new_intake, has_fallback)
            for choice in range(len(repaired.fan_out))
        ]
        return choices[0] if len(choices) == 1 else merge(choices)

    async def _answer_choice(
        self,
        upstream: Upstream,
        draft: Draft,
        choice: int,
        new_intake: Callable[[int], Intake],
        has_fallback: bool,
    ) -> Batches:
        """Make attempts at one choice until one gives an answer that can be used."""
        body = draft.body | draft.fan_out[choice]
        backoff = Backoff(upstream.backend.max_retries, has_fallback)
        schema_check = SchemaCheck(draft)
        with await self._take_slot():
            if self.caller.token_budget and not self.attempts:
                # Again, so that requests that queued for a slot can't all get past.
                await self._check_budget(self.caller.token_budget)
            while True:
                await self._pause_if_large()
                intake = new_intake(choice)
                request = self._upstream_request(upstream, draft, body)
                attempt = self._begin_attempt(upstream, request, choice, intake)
                try:
                    async with attempt:
                        async for batch in attempt.response.batches:
                            events = intake.take(batch)
                            if events:
                                yield events
                        events = intake.finish()
                        if events:
                            yield events
                except GatewayError as error:
                    if await self._pause_for_retry(attempt, error, backoff):
                        continue
                    raise
                if draft.answer_schema is None:
                    break
                answer = intake.reader.final_text()
                corrected = await self._paced(schema_check.correction(body, answer))
                if corrected is None:
                    break
                self._changes += ("schema-retry",)
                body = corrected
                backoff = Backoff(upstream.backend.max_retries, has_fallback)

    def _new_thread(self) -> StoredThread:
        """Return the thread of the answer that is stored, which is the first choice's last."""
        attempt = [each for each in self.attempts if each.choice == 0][-1]
        thread_id = attempt.record().thread_id
        if thread_id is None:
            return StoredThread()
        return StoredThread(thread_id, attempt.upstream.name)

    async def _fetch_from(
        self, upstream: Upstream, request: UpstreamRequest, has_fallback: bool
    ) -> JSON:
        backoff = Backoff(upstream.backend.max_retries, has_fallback)
        with await self._take_slot():
            while True:
                attempt = self._begin_attempt(upstream, request, choice=0, intake=None)
                try:
                    async with attempt:
                        [[reply]] = [batch async for batch in attempt.response.batches]
                    return reply
                except GatewayError as error:
                    if not await self._pause_for_retry(attempt, error, backoff):
                        raise

    async def _take_slot(self) -> AbstractContextManager[object]:
        return await self._pipeline.slots.acquire(self.caller.id, lambda: bool(self.attempts))

    def _upstream_request(self, upstream: Upstream, draft: Draft, body: JSON) -> UpstreamRequest:
        thread = None
        if upstream.keeps(self._recalled_thread):
            thread = Thread(self._recalled_thread.id, length=draft.recalled_count)
        return UpstreamRequest(
            draft.format.path,
            body,
            beta=draft.beta,
            api_key=self.caller.deepseek_key,
            requested_model=self.request["model"],
            thread=thread,
            encode_body=draft.encoder.encode_request,
        )

    def _begin_attempt(
        self, upstream: Upstream, request: UpstreamRequest, choice: int, intake: Intake | None
    ) -> Attempt:
        attempt = Attempt(upstream, request, choice, intake, self._estimator, self._account_for)
        self.attempts.append(attempt)
        return attempt

    async def _account_for(self, record: AttemptRecord) -> None:
        """Report an attempt, and charge the caller for it before the slot is given up."""
        self._observers.attempt_ended(self.id, record)
        tokens = record.tokens.prompt + record.tokens.completion
        if not (self.caller.token_budget and tokens):
            return
        try:
            # Shielded, or leaving at the right moment would make an answer free.
            with anyio.CancelScope(shield=True):
                await self._pipeline.quotas.charge(self.caller, tokens)
        except StoreError as error:
            logger.warning("%s: %d tokens were not counted yet: %s", self.id, tokens, error)

    async def _pause_for_retry(
        self, attempt: Attempt, error: GatewayError, backoff: Backoff
    ) -> bool:
        """Pause if a failed attempt is to be made again, and return whether it is."""
        delay = backoff.next_delay(error)
        if delay is None or attempt.has_received() or self.response_started:
            return False
        await attempt.upstream.backend.pause(delay)
        return not self.response_started

    def _has_own_key(self) -> bool:
        return self.caller.deepseek_key is not None

    # Cancelling and ending.

    @contextmanager
    def cancellable(self) -> Iterator[None]:
        """Let `cancel` interrupt a block of the consumer's own work too, such as its sends.

        Reading the answer can be cancelled without this. It is a cancel scope, so it can't be
        nested, and a generator must not yield inside it.
        """
        if self._cancellation is None:
            scope = self._cancel_scope = anyio.CancelScope()
            try:
                with scope:
                    yield
            finally:
                self._cancel_scope = None
            if not scope.cancelled_caught:
                return
        assert self._cancellation
        raise self._cancellation

    def cancel(self, error: GatewayError) -> None:
        """Stop the run, from any task of its event loop. The first error given is raised."""
        self._cancellation = self._cancellation or error
        if self._cancel_scope:
            self._cancel_scope.cancel()

    def is_in_this_loop(self) -> bool:
        """Return whether the run belongs to the running event loop."""
        return self._loop is asyncio.get_running_loop()

    def explain(self, error: Exception) -> GatewayError:
        """Return the error that the client is to get for an exception. A bug is logged."""
        if isinstance(error, GatewayError):
            return error
        if isinstance(error, RecursionError):
            # JSON that could just be decoded may be too deep for a later step.
            return nested_too_deeply()
        if isinstance(error, StoreError):
            logger.error("%s: the store failed: %s", self.id, error)
            message = "This request needs the gateway's store, which is down, full or damaged."
            return GatewayError(503, message, code="store_unavailable", headers=RETRY_SOON)
        logger.error("%s: unexpected error", self.id, exc_info=error)
        message = f"The gateway failed. Its log has the cause, under {self.id}."
        return GatewayError(500, message, code="internal_error")

    async def end(self, error: GatewayError | None = None) -> None:
        """Close any attempt, report the run and release what it holds.

        It is for the consumer, once that has stopped reading. Only the first call acts.
        """
        if self._has_ended:
            return
        self._has_ended = True
        self.error = error
        self._buffer.release()
        try:
            if self._events:
                await self._events.aclose()
        finally:
            if self._observers:
                self._observers.run_ended(self.usage())
            del self._pipeline.runs[self.id]
            self._release_text()
            self.ended.set()
        await self._observers.settle(self.id)

    def _release_text(self) -> None:
        """Free the request's text now. A stream's cancelled tasks leave the run in a cycle."""
        self.body = b""
        self.request = {}
        self.draft = None
        self.reply = None
        self.attempts = []
        self._estimator = PromptEstimator()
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
        names = list(self._changes)
        for attempt in self.attempts:
            if attempt.upstream is self._upstream:
                names += attempt.changes()
        return tuple(dict.fromkeys(names))

    def usage_is_estimated(self) -> bool:
        """Return whether the reply's `usage` is a backend's estimate, and not a model's count."""
        return any(
            attempt.response.usage_is_estimated
            for attempt in self.attempts
            if attempt.upstream is self._upstream
        )

    def usage(self) -> Usage:
        """Return the run's record as it stands."""
        now = datetime.now(UTC)
        model = self.draft.body["model"] if self.draft else None
        records = [attempt.record() for attempt in self.attempts]
        total = add_up(records, model, self._pipeline.prices, now)
        time_to_first_token = None
        if self._first_token_at is not None:
            time_to_first_token = self._first_token_at - self._started_at
        return Usage(
            request_id=self.id,
            trace_id=total.trace_id,
            ended_at=now,
            caller=self.caller.id,
            route=self.route,
            model=model and model[:200],
            outcome=self._outcome(),
            status=self.error.status if self.error else 200,
            error=(self.error.code or self.error.type) if self.error else None,
            attempts=len(records),
            changes=self.changes(),
            time_to_first_token=time_to_first_token,
            duration=time.monotonic() - self._started_at,
            prompt_tokens=total.tokens.prompt,
            cache_hit_tokens=total.tokens.cache_hit,
            completion_tokens=total.tokens.completion,
            reasoning_tokens=total.tokens.reasoning,
            estimated=total.is_estimated,
            cost=total.cost,
            currency=self._pipeline.prices.currency,
        )

    def _outcome(self) -> Outcome:
        if self.error is None:
            return "completed"
        if not self._is_admitted or (isinstance(self.error, QuotaError) and not self.attempts):
            return "refused"
        if self.error.status == CLIENT_GONE:
            return "cancelled"
        return "failed"
