"""Tells which earlier turn a request continues. Most clients send a whole history, and no id."""

from collections import Counter
from collections.abc import Sequence
from os.path import commonprefix
from typing import NamedTuple

from deepseek_asgi.formats.base import Dialect
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.pipeline.cache_diagnosis.outline import Section

# How much of each end of two system prompts is looked at, to tell an edit from another task.
_END_LENGTH = 2000


class Fingerprint(NamedTuple):
    """What a request is recognised by. Texts are kept as their hashes."""

    # The sections ahead of the history.
    head: list[Section]
    messages: list[int]
    message_counts: Counter[int]
    # The `answer_hashes` of the model's answers in the history.
    answers: Counter[int]

    @classmethod
    def of(cls, outline: list[Section], dialect: Dialect, history: list[JSON]) -> "Fingerprint":
        """Read a request, from its outline and from the history as the client has it."""
        head = [each for each in outline if each.part != "message"]
        messages = [
            hash(each.text) for each in outline if each.part == "message" and not each.is_reasoning
        ]
        return cls(head, messages, Counter(messages), Counter(answer_hashes(dialect, history)))

    @property
    def instructions(self) -> str:
        """The system prompt."""
        return next(each.text for each in self.head if each.part == "instructions")


class Rank(NamedTuple):
    """How well a request fits as the continuation of a turn. The fields compare in this order."""

    # Whether it is the very same request, and whether it goes on from the turn's question.
    is_retry: bool
    continues: bool
    # How many messages they share, with the turn's answer.
    shared: int
    has_answer: bool
    equal_settings: int


def answer_hashes(dialect: Dialect, items: list[JSON]) -> list[int]:
    """Return the hashes of what tells the model's answers apart: call ids, texts and summaries."""
    found: list[str] = []
    for item in items:
        found += dialect.call_ids(item)
        if item.get("type") == "compaction":
            found.append(str(item.get("encrypted_content")))
        elif item.get("role") == "assistant" and not dialect.call_ids(item):
            found.append(text_of(item.get("content")).strip())
    return [hash(each) for each in found if each]


def rank(request: Fingerprint, turn: Fingerprint, answer: Sequence[int]) -> Rank | None:
    """Return how well a request fits a turn that had this answer, or None if it is unrelated."""
    shared = (request.message_counts & turn.message_counts).total()
    # The request must have the answer once more than the turn did, since an example in a prompt
    # can read the same.
    has_answer = any(request.answers[mark] > turn.answers[mark] for mark in answer)
    if has_answer and not shared:
        has_answer = _are_alike(request.instructions, turn.instructions)
    length = len(turn.messages)
    starts_alike = request.messages[:length] == turn.messages
    # One shared message is too little, since a word such as "hi" turns up in any conversation.
    is_mostly_kept = starts_alike or shared >= max(2, length / 2)
    ends_alike = request.messages[-1:] == turn.messages[-1:]
    repeats = is_mostly_kept and ends_alike and len(request.messages) <= length
    # The client may have rewritten the answer.
    follows_question = bool(length) and turn.messages[-1] in request.messages[:-1]
    continues = has_answer or (is_mostly_kept and follows_question and not repeats)
    if not (continues or (repeats and _are_alike(request.instructions, turn.instructions))):
        return None
    equal_settings = sum(old == new for old, new in zip(turn.head, request.head, strict=False))
    is_retry = request.messages == turn.messages and request.head == turn.head
    return Rank(is_retry, continues, shared + has_answer, has_answer, equal_settings)


def _are_alike(old: str, new: str) -> bool:
    """Return whether two system prompts have the same start and end, but for an edit."""
    start = len(commonprefix([old[:_END_LENGTH], new[:_END_LENGTH]]))
    end = len(commonprefix([old[-_END_LENGTH:][::-1], new[-_END_LENGTH:][::-1]]))
    return 2 * (start + end) >= min(len(old), len(new), 2 * _END_LENGTH)
