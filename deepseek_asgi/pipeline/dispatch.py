"""`Dispatch`: a run's attempts at its upstreams.

for each upstream:  repair the request
  for each choice:  take a slot
    each attempt:   send, and then be done, retry, ask again, or fail over
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, aclosing
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from deepseek_asgi.backends.base import Batches, Thread, UpstreamRequest
from deepseek_asgi.caller import Caller, account_hash
from deepseek_asgi.errors import GatewayError, UpstreamUnavailable
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.pipeline.attempt import Attempt, Intake, PromptEstimator
from deepseek_asgi.pipeline.failover import Upstream
from deepseek_asgi.pipeline.fan_out import merge
from deepseek_asgi.pipeline.history import StoredThread
from deepseek_asgi.pipeline.holding import read_while_holding
from deepseek_asgi.pipeline.observers import Observers
from deepseek_asgi.pipeline.quotas import RunQuota
from deepseek_asgi.pipeline.repeats import Repeats
from deepseek_asgi.pipeline.resources import Resources
from deepseek_asgi.pipeline.retry import Backoff
from deepseek_asgi.repairs.answers import answer_filters
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.safeguards import with_own_user_id
from deepseek_asgi.usage.record import AttemptRecord

if TYPE_CHECKING:
    from deepseek_asgi.pipeline import Pipeline


class _Call(Struct):
    """A request for an answer, as it is put to one upstream."""

    upstream: Upstream
    has_fallback: bool
    # In the client's format, as it was before the repairs for this upstream.
    draft: Draft
    reply: ReplyBuilder
    # The history that the upstream keeps on its own side, if it is this one's.
    thread: Thread | None


class Dispatch:
    """Makes the attempts of one run, and keeps them for its report."""

    def __init__(
        self,
        pipeline: "Pipeline",
        run_id: str,
        caller: Caller,
        quota: RunQuota,
        resources: Resources,
        observers: Observers,
    ) -> None:
        self.attempts: list[Attempt] = []
        # The run sets this once a stream has begun. That ends failover, and most retries.
        self.response_started = False
        self._pipeline = pipeline
        self._run_id = run_id
        self._caller = caller
        self._quota = quota
        self._resources = resources
        self._observers = observers
        self._has_own_key = caller.deepseek_key is not None
        self._estimator = PromptEstimator()
        # The upstream that is being asked, the attempts at it, and the changes made for it.
        self._upstream: Upstream | None = None
        self._own_attempts: list[Attempt] = []
        self._changes: tuple[str, ...] = ()
        self._repeats: list[Repeats] = []
        # How many attempts were made before it was turned to.
        self._earlier_attempts = 0
        # The changes that were made for the run's earlier calls, such as for a summary.
        self._earlier_changes: list[str] = []

    async def generate(self, draft: Draft, reply: ReplyBuilder, thread: StoredThread) -> Batches:
        """Yield the events of the first upstream that answers. `thread` is the recalled one."""
        # A call that follows a summary can be retried, or fail over, until its own first event.
        is_follow_up = bool(self.attempts)
        if is_follow_up:
            self.response_started = False
            self._earlier_changes = self.changes()
        upstreams = self._pipeline.failover.for_request(draft, self._has_own_key)
        for upstream in upstreams:
            has_fallback = upstream is not upstreams[-1]
            self._turn_to(upstream)
            try:
                batches = await self._ask(upstream, draft, reply, thread, has_fallback)
                async with aclosing(batches):
                    async for events in batches:
                        self.response_started |= is_follow_up
                        yield events
                return
            except UpstreamUnavailable as error:
                path = upstream.format_for(draft.format).path
                if not self._fails_over(upstream, path, error, has_fallback):
                    raise
        raise AssertionError("the last upstream's failure is raised")

    async def check(self, draft: Draft) -> None:
        """Raise if the first upstream must not get a request."""
        upstreams = self._pipeline.failover.for_request(draft, self._has_own_key)
        await self._repair(upstreams[0], draft)

    async def as_sent(self, draft: Draft) -> Draft:
        """Return a request as the upstream that was asked last would get it."""
        assert self._upstream
        return await self._repair(self._upstream, draft)

    async def fetch(self, request: UpstreamRequest, read: Callable[[JSON], Any]) -> Any:
        """Send a request as it is, and return `read` of the first upstream's reply that works."""
        upstreams = self._pipeline.failover.for_path(request.path, self._has_own_key)
        for upstream in upstreams:
            has_fallback = upstream is not upstreams[-1]
            self._turn_to(upstream)
            try:
                return read(await self._fetch_from(upstream, request, has_fallback))
            except UpstreamUnavailable as error:
                if not self._fails_over(upstream, request.path, error, has_fallback):
                    raise
        raise AssertionError("the last upstream's failure is raised")

    # Upstreams.

    def _turn_to(self, upstream: Upstream) -> None:
        """Make this the upstream that is asked. What was changed for another no longer counts."""
        self._upstream = upstream
        self._own_attempts = [each for each in self.attempts if each.upstream is upstream]
        self._changes = ("failover",) if upstream.position else ()
        self._repeats = []
        self._earlier_attempts = len(self.attempts)

    def _fails_over(
        self, upstream: Upstream, path: str, error: UpstreamUnavailable, has_fallback: bool
    ) -> bool:
        """Note an upstream's failure, and return whether the next one is to be asked."""
        # What goes wrong with a caller's own key says nothing of the upstream.
        if not self._has_own_key:
            is_beta = any(attempt.request.beta for attempt in self._own_attempts)
            self._pipeline.failover.note_failure(upstream, path, is_beta, error)
        if has_fallback and not self.response_started:
            return True
        if len(self._own_attempts) < len(self.attempts):
            # Or the SDK would multiply our attempts with its own.
            error.forbid_retry()
        return False

    async def _repair(self, upstream: Upstream, draft: Draft) -> Draft:
        backend = upstream.backend
        steps = self._pipeline.repairer.repair(
            draft, backend.profile, backend.model_names, upstream.translators.get(draft.format)
        )
        repaired = await self._resources.paced(steps)
        image_owner = (self._caller.id, upstream.position)
        repaired = self._pipeline.refused_images.left_out_of(image_owner, repaired)
        if draft.policy.isolates_callers and backend.profile.has_safeguards:
            repaired = with_own_user_id(repaired, account_hash(self._caller))
        return repaired

    async def _ask(
        self,
        upstream: Upstream,
        draft: Draft,
        reply: ReplyBuilder,
        thread: StoredThread,
        has_fallback: bool,
    ) -> Batches:
        """Repair the request for one upstream, and return the events of all its choices."""
        repaired = await self._repair(upstream, draft)
        self._changes += repaired.changes
        choice_count = len(repaired.fan_out)
        reply.begin(repaired.tool_view, choice_count)
        own_thread = Thread(thread.id, repaired.recalled_count) if upstream.keeps(thread) else None
        call = _Call(upstream, has_fallback, draft, reply, own_thread)
        learn = partial(self._pipeline.refused_images.learn, (self._caller.id, upstream.position))
        self._repeats = [Repeats(repaired, choice, learn) for choice in range(choice_count)]
        if choice_count == 1:
            return self._answer_choice(call, self._repeats[0])
        # Each choice sends a copy of its own.
        self._resources.cover(copies=choice_count)
        return merge([self._answer_choice(call, repeats) for repeats in self._repeats])

    # Attempts.

    async def _answer_choice(self, call: _Call, repeats: Repeats) -> Batches:
        """Make attempts at one choice until one gives an answer that can be used."""
        backoff = Backoff(call.upstream.backend.max_retries, call.has_fallback)
        with await self._take_slot(has_waiting_client=not call.reply.is_background):
            if not self.attempts:
                # Again, so that requests that queued for a slot can't all get past.
                await self._quota.check_budgets()
            while True:
                await self._resources.pause_if_large()
                intake = _intake(call, repeats)
                attempt = self._begin_attempt(
                    call.upstream,
                    self._request(call, repeats),
                    (*self._changes, *repeats.changes),
                    repeats.choice,
                    intake,
                )
                try:
                    async with attempt:
                        batches = attempt.response.batches
                        async for batch in batches:
                            events = intake.take(batch)
                            if events:
                                yield events
                            if intake.holds_calls():
                                async with aclosing(read_while_holding(batches, intake)) as held:
                                    async for events in held:
                                        yield events
                        events = intake.finish()
                        if events:
                            yield events
                except GatewayError as error:
                    if not attempt.has_received() and repeats.amend(error):
                        continue
                    if await self._pause_for_retry(attempt, error, backoff, repeats.count > 0):
                        continue
                    raise
                if not await self._asks_again(repeats, intake):
                    break
                backoff = Backoff(call.upstream.backend.max_retries, call.has_fallback)

    def _request(self, call: _Call, repeats: Repeats) -> UpstreamRequest:
        repaired = repeats.draft
        return UpstreamRequest(
            repaired.format.path,
            repeats.body,
            beta=repaired.beta,
            api_key=self._caller.deepseek_key,
            requested_model=call.reply.request["model"],
            thread=call.thread,
            encode_body=repaired.encoder.encode_request,
        )

    async def _asks_again(self, repeats: Repeats, intake: Intake) -> bool:
        if repeats.repeat_if_unusable(intake.repairs):
            return True
        if repeats.draft.answer_schema is None:
            return False
        text = intake.reader.final_text()
        return await self._resources.paced(repeats.repeat_if_off_schema(text))

    async def _fetch_from(
        self, upstream: Upstream, request: UpstreamRequest, has_fallback: bool
    ) -> JSON:
        backoff = Backoff(upstream.backend.max_retries, has_fallback)
        with await self._take_slot(has_waiting_client=True):
            while True:
                attempt = self._begin_attempt(
                    upstream, request, self._changes, choice=0, intake=None
                )
                try:
                    async with attempt:
                        [[reply]] = [batch async for batch in attempt.response.batches]
                    return reply
                except GatewayError as error:
                    if not await self._pause_for_retry(attempt, error, backoff):
                        raise

    def _take_slot(self, *, has_waiting_client: bool) -> Awaitable[AbstractContextManager[object]]:
        """Wait for a slot: for long if tokens have been spent, or if no client is waiting."""
        return self._pipeline.slots.acquire(
            self._caller.id, lambda: not has_waiting_client or bool(self.attempts)
        )

    def _begin_attempt(
        self,
        upstream: Upstream,
        request: UpstreamRequest,
        changes: tuple[str, ...],
        choice: int,
        intake: Intake | None,
    ) -> Attempt:
        attempt = Attempt(
            upstream, request, changes, choice, intake, self._estimator, self._account_for
        )
        self.attempts.append(attempt)
        self._own_attempts.append(attempt)
        return attempt

    async def _account_for(self, record: AttemptRecord) -> None:
        """Report an attempt, and charge the caller for it before the slot is given up."""
        self._observers.attempt_ended(self._run_id, record)
        await self._quota.charge(record)

    async def _pause_for_retry(
        self, attempt: Attempt, error: GatewayError, backoff: Backoff, is_repeat: bool = False
    ) -> bool:
        """Pause if a failed attempt is to be made again, and return whether it is.

        A repeat is made within a stream that has begun, so its retries can be too.
        """
        delay = backoff.next_delay(error)
        if delay is None or attempt.has_received() or (self.response_started and not is_repeat):
            return False
        await attempt.upstream.backend.pause(delay)
        # The stream may have begun during the pause.
        return is_repeat or not self.response_started

    # What there is to report.

    def changes(self) -> list[str]:
        """Return the names of the changes that were made for the upstream that was asked last."""
        names = [*self._earlier_changes, *self._changes]
        for repeats in self._repeats:
            names += repeats.changes
        for attempt in self._own_attempts:
            names += attempt.changes()
        return names

    def main_attempt(self) -> Attempt | None:
        """Return the attempt whose prompt the next turn is to start with.

        That is the first that was answered in the run's last call, since a repeat adds messages.
        """
        attempts = self.attempts[self._earlier_attempts :]
        answered = (attempt for attempt in attempts if attempt.has_received())
        return next(answered, attempts[-1] if attempts else None)

    def usage_is_estimated(self) -> bool:
        """Return whether the reply's `usage` is a backend's estimate, and not a model's count."""
        return any(attempt.response.usage_is_estimated for attempt in self._own_attempts)

    def new_thread(self) -> StoredThread:
        """Return the thread of the answer that is stored, which is the first choice's last."""
        for attempt in reversed(self.attempts):
            if attempt.choice == 0:
                thread_id = attempt.response.thread_id
                if thread_id is not None:
                    return StoredThread(thread_id, attempt.upstream.name)
                break
        return StoredThread()

    def release(self) -> None:
        """Free the attempts, which hold the request and refer back to this object."""
        self.attempts = []
        self._own_attempts = []


def _intake(call: _Call, repeats: Repeats) -> Intake:
    """Make the way by which the answer of a choice's next attempt comes in."""
    repaired = repeats.draft
    repairs = repeats.new_repairs()
    filters = answer_filters(repaired, repairs)
    translator = call.upstream.translators.get(call.draft.format)
    if translator:
        filters.append(translator.answer(call.draft.body))
    reader = call.reply.reader(repeats.choice)
    return Intake(repaired.format, call.reply.is_stream, filters, repairs, reader)
