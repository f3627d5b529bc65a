"""What makes an answer unusable. Each test here is of an answer that the model itself ended."""

from typing import NamedTuple

from deepseek_asgi.repairs.answers.arguments import are_usable
from deepseek_asgi.repairs.answers.question import Question


class Call(NamedTuple):
    """A tool call, by its name at the upstream, with its arguments as JSON text."""

    name: str
    arguments: str


class Ending(NamedTuple):
    """What an answer has come to, once the other repairs have acted."""

    # The calls that the upstream made as calls.
    native_calls: list[Call]
    # Whether it has no words, no call and nothing else, such as a refusal. Reasoning doesn't count.
    is_blank: bool
    has_broken_markup: bool
    has_imitated_markup: bool
    has_stray_closers: bool
    # Whether it has no call, and adds words to those that an earlier attempt has streamed.
    adds_to_sent_text: bool


def has_invalid_arguments(question: Question, ending: Ending) -> bool:
    """Return whether a client would fail to read a call."""
    return not all(are_usable(question, *call) for call in ending.native_calls)


def has_failed_call(question: Question, ending: Ending) -> bool:
    """Return whether markup shows that a call was meant, and none was made."""
    if ending.has_broken_markup:
        return not ending.native_calls
    return ending.has_stray_closers and ending.is_blank


def has_imitated_call(question: Question, ending: Ending) -> bool:
    """Return whether the model copied an earlier answer's markup, and made no call."""
    return ending.has_imitated_markup and not ending.native_calls


def is_blank_json(question: Question, ending: Ending) -> bool:
    """Return whether JSON was asked for, and nothing came."""
    return _lacks_text(question, ending) and question.wants_json


def is_restarted_json(question: Question, ending: Ending) -> bool:
    """Return whether JSON was asked for, and the client has the text of two attempts."""
    return ending.adds_to_sent_text and question.wants_json


def is_empty(question: Question, ending: Ending) -> bool:
    """Return whether nothing came, and no `stop` string can be the reason."""
    if not _lacks_text(question, ending):
        return False
    return not question.wants_json and not question.draft.body.get("stop")


def _lacks_text(question: Question, ending: Ending) -> bool:
    draft = question.draft
    # The check against a schema asks again by itself, and tells the model why.
    if not ending.is_blank or draft.answer_schema is not None:
        return False
    # A prefix may have been all that there was to say.
    return not (draft.history and draft.history[-1].get("prefix"))
