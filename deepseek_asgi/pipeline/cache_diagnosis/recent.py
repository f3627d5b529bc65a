"""Keeps the latest prompts, and compares each request with the turn that it continues."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple, cast
from weakref import WeakKeyDictionary

from deepseek_asgi.formats.base import Dialect
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.ids import conversation_of
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.formats.tokens import Tokens
from deepseek_asgi.pipeline.attempt import Attempt
from deepseek_asgi.pipeline.cache_diagnosis.difference import Difference, first_difference
from deepseek_asgi.pipeline.cache_diagnosis.lineage import Fingerprint, answer_hashes, rank
from deepseek_asgi.pipeline.cache_diagnosis.outline import Section, outline_of
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.usage.observer import Observer
from deepseek_asgi.usage.prices import PriceTable
from deepseek_asgi.usage.record import CacheMiss, Usage

if TYPE_CHECKING:
    from deepseek_asgi.pipeline import Pipeline
    from deepseek_asgi.pipeline.run import Run

logger = logging.getLogger("deepseek_asgi")

MAX_PROMPTS = 200
MAX_CHARACTERS = 64 << 20

_DESCRIPTIONS = {
    "model": "The model or the upstream changed, and each has a cache of its own.",
    "user": "The user id changed, and DeepSeek keeps a cache for each.",
    "effort": "The reasoning effort changed, or thinking was switched on or off.",
    "instructions": "The system prompt changed.",
    "tools": "The tools changed.",
    "format": "The output format changed.",
}


class Comparison(NamedTuple):
    """How a request's prompt compares with that of the turn which it continues."""

    previous_id: str
    # None if it starts with all of that prompt.
    miss: CacheMiss | None = None
    # The text around the first difference, in the previous prompt and in this one.
    before: str = ""
    after: str = ""


class _Turn(NamedTuple):
    """A request that has been answered."""

    run_id: str
    caller_id: str
    started_at: float
    # By which a request can go on from it: its own stored id, and its conversation's.
    ids: tuple[str | None, ...]
    outline: list[Section]
    characters: int
    tokens: int
    fingerprint: Fingerprint
    answer: list[int]


class _Analysis(NamedTuple):
    """An attempt's prompt, and how it differs from the previous turn's. It is worked out once."""

    outline: list[Section]
    fingerprint: Fingerprint
    previous: _Turn | None
    difference: Difference | None


class RecentPrompts(Observer):
    """The prompts of a pipeline's latest answered requests, text included."""

    def __init__(self, pipeline: "Pipeline") -> None:
        self._pipeline = pipeline
        # Oldest first.
        self._turns: list[_Turn] = []
        self._analyses: WeakKeyDictionary[Attempt, _Analysis | None] = WeakKeyDictionary()

    @classmethod
    def attach(cls, pipeline: "Pipeline") -> None:
        """Have a pipeline keep its prompts, and compare each run with them."""
        pipeline.recent_prompts = cls(pipeline)
        pipeline.observers.append(pipeline.recent_prompts)

    def compare(self, run: "Run") -> Comparison | None:
        """Return a run's comparison as it stands, or None if it continues no turn."""
        attempt = run.main_attempt
        if attempt is None:
            return None
        analysis = self._analysis(run, attempt)
        if analysis is None or analysis.previous is None:
            return None
        previous = analysis.previous
        difference = analysis.difference
        # A prompt that no model has read has lost nothing.
        if difference is None or not attempt.record().tokens.prompt:
            return Comparison(previous.run_id)
        miss = _miss(difference, previous, attempt, self._pipeline.prices)
        return Comparison(previous.run_id, miss, difference.before, difference.after)

    def run_ended(self, usage: Usage) -> None:
        """Keep the run's prompt, if a model has read it."""
        run = self._pipeline.runs[usage.request_id]
        attempt = run.main_attempt
        if attempt is None or not attempt.has_received():
            return
        analysis = self._analysis(run, attempt)
        if not (analysis and run.draft and run.reply):
            return
        with _logging_failure(run):
            outputs = run.reply.outputs() or run.reply.written()
            items = [item for output in outputs for item in output]
            turn = _Turn(
                run.id,
                run.caller.id,
                run.started_at,
                ids=(run.reply.resume_id, _conversation_id(run.draft, run.reply.request)),
                outline=analysis.outline,
                characters=sum(len(section.text) for section in analysis.outline),
                tokens=attempt.record().tokens.prompt,
                fingerprint=analysis.fingerprint,
                answer=answer_hashes(run.draft.dialect, items),
            )
            self._turns.append(turn)
        characters = sum(turn.characters for turn in self._turns)
        while len(self._turns) > MAX_PROMPTS or characters > MAX_CHARACTERS:
            characters -= self._turns.pop(0).characters

    def _analysis(self, run: "Run", attempt: Attempt) -> _Analysis | None:
        if attempt not in self._analyses:
            self._analyses[attempt] = None
            with _logging_failure(run):
                self._analyses[attempt] = self._analyse(run, attempt)
        return self._analyses[attempt]

    def _analyse(self, run: "Run", attempt: Attempt) -> _Analysis | None:
        draft, body = run.draft, attempt.request.body
        if not (draft and body and draft.format.history_field):
            return None
        dialect = cast(Dialect, attempt.upstream.format_for(draft.format))
        outline = finish(outline_of(dialect, body, attempt.upstream.position))
        fingerprint = Fingerprint.of(outline, draft.dialect, draft.history)
        previous = self._previous_turn(run, draft, fingerprint)
        difference = first_difference(previous.outline, outline) if previous else None
        return _Analysis(outline, fingerprint, previous, difference)

    def _previous_turn(self, run: "Run", draft: Draft, fingerprint: Fingerprint) -> _Turn | None:
        newest_first = [
            turn
            for turn in reversed(self._turns)
            if turn.caller_id == run.caller.id and turn.started_at < run.started_at
        ]
        if draft.recalled_count:
            named = _resumed_id(draft, run.preparation.request)
            return next((turn for turn in newest_first if named in turn.ids), None)
        ranked = [
            (fit, turn)
            for turn in newest_first
            if (fit := rank(fingerprint, turn.fingerprint, turn.answer))
        ]
        return max(ranked, key=itemgetter(0))[1] if ranked else None


@contextmanager
def _logging_failure(run: "Run") -> Iterator[None]:
    """Keep a fault of ours from costing a request its ending and its record."""
    try:
        yield
    except Exception:
        logger.exception("%s: the prompt could not be compared", run.id)


def _conversation_id(draft: Draft, request: JSON) -> str | None:
    return conversation_of(request) if draft.is_in_conversation else None


def _resumed_id(draft: Draft, request: JSON) -> object:
    if draft.format is RESPONSES:
        return request.get("previous_response_id") or conversation_of(request)
    return request["conversation_id"]


def _miss(
    difference: Difference, previous: _Turn, attempt: Attempt, prices: PriceTable
) -> CacheMiss:
    record = attempt.record()
    lost = difference.lost_tokens(previous.tokens, record.tokens.prompt)
    # The upstream may have hit a still earlier prompt, as when a setting is changed back.
    reusable = min(previous.tokens, record.tokens.prompt)
    lost = min(lost, max(0, reusable - record.tokens.cache_hit))
    now = datetime.now(UTC)
    as_miss = prices.cost(record.model or "", Tokens(prompt=lost), now)
    as_hit = prices.cost(record.model or "", Tokens(prompt=lost, cache_hit=lost), now)
    return CacheMiss(
        changed=difference.part,
        index=difference.position,
        description=_describe(difference),
        tokens=lost,
        cost=None if as_miss is None or as_hit is None else as_miss - as_hit,
    )


def _describe(difference: Difference) -> str:
    if difference.part != "message":
        return _DESCRIPTIONS[difference.part]
    what = "reasoning of the answer" if difference.is_reasoning else "message"
    return f"The {what} at index {difference.position} is not the one that was sent before."
