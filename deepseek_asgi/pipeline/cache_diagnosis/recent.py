"""Keeps the latest prompts, and compares each request with the turn that it continues."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from deepseek_asgi.formats.base import Dialect
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.formats.tokens import Tokens
from deepseek_asgi.pipeline.attempt import Attempt
from deepseek_asgi.pipeline.cache_diagnosis.difference import Difference, first_difference
from deepseek_asgi.pipeline.cache_diagnosis.outline import Section, outline_of
from deepseek_asgi.usage.prices import PriceTable
from deepseek_asgi.usage.record import CacheMiss

if TYPE_CHECKING:
    from deepseek_asgi.pipeline.run import Run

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
    outline: list[Section]
    characters: int
    tokens: int
    # The hashes of its messages, and the marks of its answer.
    messages: frozenset[int]
    last_message: int | None
    answer: frozenset[int]


class _Finding(NamedTuple):
    """What an attempt's prompt has been found to be. It holds while the attempt goes on."""

    outline: list[Section]
    previous: _Turn | None
    difference: Difference | None


class RecentPrompts:
    """The prompts of the latest answered requests, text included."""

    def __init__(self) -> None:
        # Oldest first.
        self._turns: list[_Turn] = []
        self._findings: WeakKeyDictionary[Attempt, _Finding] = WeakKeyDictionary()

    def compare(self, run: "Run", prices: PriceTable) -> Comparison | None:
        """Return a run's comparison as it stands, or None if it continues no turn."""
        attempt = run.main_attempt
        finding = attempt and self._finding(run, attempt)
        if not (attempt and finding and finding.previous):
            return None
        previous, difference = finding.previous, finding.difference
        if difference is None:
            return Comparison(previous.run_id)
        miss = _miss(difference, previous, attempt, prices)
        return Comparison(previous.run_id, miss, difference.before, difference.after)

    def remember(self, run: "Run") -> None:
        """Keep the prompt of a run that is ending, if a model has read it."""
        attempt = run.main_attempt
        finding = attempt and attempt.has_received() and self._finding(run, attempt)
        if not (attempt and finding and run.draft and run.reply):
            return
        messages = _message_hashes(finding.outline)
        outputs = run.reply.outputs() or run.reply.written()
        self._turns.append(
            _Turn(
                run.id,
                run.caller.id,
                run.started_at,
                finding.outline,
                characters=sum(len(section.text) for section in finding.outline),
                tokens=attempt.record().tokens.prompt,
                messages=frozenset(messages),
                last_message=messages[-1] if messages else None,
                answer=_marks(run.draft.dialect, [item for items in outputs for item in items]),
            )
        )
        characters = sum(turn.characters for turn in self._turns)
        while len(self._turns) > MAX_PROMPTS or characters > MAX_CHARACTERS:
            characters -= self._turns.pop(0).characters

    def _finding(self, run: "Run", attempt: Attempt) -> _Finding | None:
        assert run.draft
        dialect, body = attempt.upstream.format_for(run.draft.format), attempt.request.body
        if not (isinstance(dialect, Dialect) and body):
            return None
        if attempt not in self._findings:
            outline = finish(outline_of(dialect, body, attempt.upstream.position))
            previous = self._previous_turn(run, outline)
            difference = previous and first_difference(previous.outline, outline)
            self._findings[attempt] = _Finding(outline, previous, difference or None)
        return self._findings[attempt]

    def _previous_turn(self, run: "Run", outline: list[Section]) -> _Turn | None:
        """Return the caller's turn of which a request holds the most, or None if it begins anew.

        It must hold that turn's answer, or else its question and most of what came before.
        """
        assert run.draft
        messages = set(_message_hashes(outline))
        answers = _marks(run.draft.dialect, run.draft.history)
        best, best_score = None, (0, False)
        for turn in self._turns:
            if turn.caller_id != run.caller.id or turn.started_at > run.started_at:
                continue
            shared = len(turn.messages & messages)
            has_answer = not answers.isdisjoint(turn.answer)
            has_question = turn.last_message in messages and 2 * shared >= len(turn.messages)
            score = (shared + has_answer, has_answer)
            if (has_answer or has_question) and score >= best_score:
                best, best_score = turn, score
        return best


def _message_hashes(outline: list[Section]) -> list[int]:
    return [hash(each.text) for each in outline if each.part == "message" and not each.is_reasoning]


def _marks(dialect: Dialect, items: list[JSON]) -> frozenset[int]:
    """Return the hashes of what tells the model's answers apart: call ids, texts and summaries."""
    marks: list[str] = []
    for item in items:
        marks += dialect.call_ids(item)
        if item.get("type") == "compaction":
            marks.append(str(item.get("encrypted_content")))
        elif item.get("role") == "assistant" and not dialect.call_ids(item):
            marks.append(text_of(item.get("content")).strip())
    return frozenset(map(hash, filter(None, marks)))


def _miss(
    difference: Difference, previous: _Turn, attempt: Attempt, prices: PriceTable
) -> CacheMiss:
    record = attempt.record()
    lost = difference.lost_tokens(previous.tokens, record.tokens.prompt)
    # The upstream may have hit a still earlier prompt, as when a setting is changed back.
    lost = min(lost, max(0, previous.tokens - record.tokens.cache_hit))
    now = datetime.now(UTC)
    as_miss, as_hit = (
        prices.cost(record.model or "", Tokens(lost, cache_hit=hits), now) for hits in (0, lost)
    )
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
