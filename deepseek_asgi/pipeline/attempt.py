"""`Attempt`: one request to one upstream."""

import time
from collections.abc import Awaitable, Callable, Sequence
from types import TracebackType
from typing import Self

from deepseek_asgi.backends.base import UpstreamRequest
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats import estimates
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.endings import FILTERED
from deepseek_asgi.formats.filters import AnswerFilter
from deepseek_asgi.formats.reply import Reader
from deepseek_asgi.formats.shapes import check_answer, check_events
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.formats.tokens import Tokens
from deepseek_asgi.pipeline.failover import Upstream
from deepseek_asgi.repairs.answers.filter import RepairFilter
from deepseek_asgi.repairs.safeguards import asks_for_check
from deepseek_asgi.usage.record import AttemptRecord


class Intake:
    """The one way of a decoded answer: it is checked, filtered, and then gathered by a reader.

    `format` is the upstream's. The filters are the repairs of answers, and then any translation,
    so the reader gets the client's format. `repairs` is the one among them that holds calls back.
    """

    def __init__(
        self,
        format: Format,
        is_stream: bool,
        filters: Sequence[AnswerFilter],
        repairs: RepairFilter | None,
        reader: Reader,
    ) -> None:
        self.filters = filters
        self.repairs = repairs
        self.reader = reader
        # When the first batch came.
        self.received_at: float | None = None
        self.format = format
        self._is_stream = is_stream

    def take(self, batch: list[JSON]) -> list[JSON]:
        """Take the backend's next batch, and return the events that the client can have now."""
        if self.received_at is None:
            self.received_at = time.monotonic()
        if not self._is_stream:
            self._take_whole(batch[0])
            return []
        check_events(batch, self.format.batch_shape)
        for each in self.filters:
            batch = each.events(batch)
        return self.reader.read_events(batch) if batch else []

    def holds_calls(self) -> bool:
        """Return whether there are tool calls that `release_calls` would give."""
        return self.repairs is not None and self.repairs.holds_calls

    def release_calls(self) -> list[JSON]:
        """Return the events of the tool calls that are held back."""
        if not (self.repairs and self.repairs.holds_calls):
            return []
        events = self.repairs.release()
        for each in self.filters[self.filters.index(self.repairs) + 1 :]:
            events = each.events(events)
        return self.reader.read_events(events) if events else []

    def output_size(self) -> int:
        """Return the size of what the model has written, for an estimate of tokens."""
        return self.reader.output_size() + (self.repairs.withheld_size() if self.repairs else 0)

    def finish(self) -> list[JSON]:
        """Return the events that the filters held back, or raise if the answer is incomplete."""
        events: list[JSON] = []
        if self._is_stream:
            for each in self.filters:
                events = each.events(events) + each.flush()
        if events:
            events = self.reader.read_events(events)
        self.reader.end()
        if self.repairs and self.repairs.has_passed_a_bad_answer():
            # A translator has just said that each call is done, on which an agent would run it.
            return []
        return events

    def _take_whole(self, reply: JSON) -> None:
        check_answer(reply, self.format.reply_shape)
        for each in self.filters:
            reply = each.whole(reply)
        self.reader.read_whole(reply)


class PromptEstimator:
    """Estimates the prompts of a run's attempts. Choices that share one have it read only once."""

    def __init__(self) -> None:
        self._latest: tuple[JSON, int] = ({}, 0)

    def estimate(self, format: Format, request: JSON) -> int:
        """Estimate one request's tokens."""
        # Each choice may have a seed of its own. The rest compares by identity, which is quick.
        request = without(request, "seed")
        if request != self._latest[0]:
            self._latest = (request, finish(estimates.prompt_tokens(format, request)))
        return self._latest[1]


class Attempt:
    """One request to one upstream. Its response is read inside `async with`.

    However that block ends, it closes the response and hands its record to `on_end`. A request
    that generates nothing, such as for the model list, has no `intake`. `request_changes` names
    what was changed in the request on its way here.
    """

    def __init__(
        self,
        upstream: Upstream,
        request: UpstreamRequest,
        request_changes: Sequence[str],
        choice: int,
        intake: Intake | None,
        estimator: PromptEstimator,
        on_end: Callable[[AttemptRecord], Awaitable[None]],
    ) -> None:
        self.upstream = upstream
        self.request = request
        self.choice = choice
        self.response = upstream.backend.send(request)
        self.request_changes = request_changes
        self.started_at = time.monotonic()
        self._intake = intake
        self._estimator = estimator
        self._on_end = on_end
        self._final_record: AttemptRecord | None = None

    @property
    def path(self) -> str:
        """The path at the upstream."""
        return f"/beta{self.request.path}" if self.request.beta else self.request.path

    def changes(self) -> tuple[str, ...]:
        """Return the names of the changes that the backend and the filters have made."""
        return self.response.changes + self.answer_changes()

    def answer_changes(self) -> tuple[str, ...]:
        """Return the names of the filters' changes."""
        names: tuple[str, ...] = ()
        for each in self._intake.filters if self._intake else ():
            names += each.changes
        return names

    def record(self) -> AttemptRecord:
        """Return the attempt's record, which is final once the attempt has ended."""
        return self._final_record or self._make_record(error=None)

    def has_received(self) -> bool:
        """Return whether any of the answer has come."""
        return self._intake is not None and self._intake.received_at is not None

    def output_size(self) -> int:
        """Return the size of what the model has written, for an estimate of tokens."""
        return self._intake.output_size() if self._intake else 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            await self.response.batches.aclose()
        finally:
            record = self._final_record = self._make_record(error)
            if isinstance(error, GatewayError) and any(record.tokens) and not record.is_estimated:
                # The upstream has said what it bills, and an SDK would pay that twice more.
                error.forbid_retry()
            await self._on_end(record)

    def _make_record(self, error: BaseException | None) -> AttemptRecord:
        counted, is_estimated = self._tokens()
        is_billed = self.response.is_billed
        if not any(counted) and self._is_refused_input(error):
            # DeepSeek bills it at the price of a cache hit, and doesn't say for how many tokens.
            prompt = self._estimate_prompt()
            counted = Tokens(prompt, cache_hit=prompt)
            is_estimated = is_billed = True
        reasons = self._intake.reader.finish_reasons() if self._intake else ()
        return AttemptRecord(
            upstream=self.upstream.position,
            provider=self.upstream.backend.profile.name,
            base_url=self.upstream.backend.base_url,
            path=self.path,
            is_stream=self.request.is_stream,
            changes=(*self.request_changes, *self.changes()),
            model=(self.request.body or {}).get("model"),
            error=_error_code(error),
            is_billed=is_billed,
            tokens=counted,
            is_estimated=is_estimated,
            trace_id=self.response.trace_id,
            thread_id=self.response.thread_id,
            finish_reasons=tuple(filter(None, reasons)),
            time_to_first_chunk=self._time_to_first_chunk(),
            duration=time.monotonic() - self.started_at,
        )

    def _estimate_prompt(self) -> int:
        assert self._intake and self.request.body, "only a request for an answer has a prompt"
        return self._estimator.estimate(self._intake.format, self.request.body)

    def _is_refused_input(self, error: BaseException | None) -> bool:
        if not (self._intake and isinstance(error, GatewayError) and error.code == FILTERED):
            return False
        has_check = self.upstream.backend.profile.has_safeguards
        return has_check and asks_for_check(self.request.body or {})

    def _time_to_first_chunk(self) -> float | None:
        if not (self.request.is_stream and self._intake and self._intake.received_at):
            return None
        return self._intake.received_at - self.started_at

    def _tokens(self) -> tuple[Tokens, bool]:
        """Return the tokens used, and whether they are an estimate."""
        if self._intake is None:
            return Tokens(), False
        counted = Tokens.read(self.response.usage or self._intake.reader.usage)
        output_size = 0 if counted.completion else self.output_size()
        if not self.response.is_billed or (counted.prompt and not output_size):
            return counted, self.response.usage_is_estimated
        # The upstream has worked, and has not said how much.
        if not counted.prompt:
            counted = counted._replace(prompt=self._estimate_prompt())
        if output_size:
            counted = counted._replace(completion=estimates.tokens_in(output_size))
        return counted, True


def _error_code(error: BaseException | None) -> str | None:
    if error is None:
        return None
    if isinstance(error, GatewayError):
        return error.code or error.type
    if isinstance(error, Exception):
        return "internal_error"
    return "cancelled"
