"""The tests for an unusable answer. They apply only if the model ended it, and not a limit."""

from typing import NamedTuple

from deepseek_asgi.repairs.answers.arguments import are_usable
from deepseek_asgi.repairs.answers.request_info import RequestInfo


class Call(NamedTuple):
    """A tool call, by its name at the upstream, with its arguments as JSON text."""

    name: str
    arguments: str


class Findings(NamedTuple):
    """What is known of a finished answer, once the other repairs have acted."""

    # The calls that the upstream made as calls.
    native_calls: list[Call]
    # Whether it has no words, no call and nothing else, such as a refusal. Reasoning doesn't count.
    is_blank: bool
    has_broken_markup: bool
    has_imitated_markup: bool
    has_stray_closers: bool
    # Whether it has no call, and adds words to those that an earlier attempt has streamed.
    adds_to_sent_text: bool


def has_invalid_arguments(request: RequestInfo, findings: Findings) -> bool:
    """Return whether a client would fail to read a call."""
    return not all(are_usable(request, *call) for call in findings.native_calls)


def has_failed_call(request: RequestInfo, findings: Findings) -> bool:
    """Return whether markup shows that a call was meant, and none was made."""
    if findings.has_broken_markup:
        return not findings.native_calls
    return findings.has_stray_closers and findings.is_blank


def has_imitated_call(request: RequestInfo, findings: Findings) -> bool:
    """Return whether the model copied an earlier answer's markup, and made no call."""
    return findings.has_imitated_markup and not findings.native_calls


def is_blank_json(request: RequestInfo, findings: Findings) -> bool:
    """Return whether JSON was asked for, and nothing came."""
    return _lacks_text(request, findings) and request.wants_json


def is_restarted_json(request: RequestInfo, findings: Findings) -> bool:
    """Return whether JSON was asked for, and the client has the text of two attempts."""
    return findings.adds_to_sent_text and request.wants_json


def is_empty(request: RequestInfo, findings: Findings) -> bool:
    """Return whether nothing came, and no `stop` string can be the reason."""
    if not _lacks_text(request, findings):
        return False
    return not request.wants_json and not request.draft.body.get("stop")


def _lacks_text(request: RequestInfo, findings: Findings) -> bool:
    draft = request.draft
    # The check against a schema asks again by itself, and tells the model why.
    if not findings.is_blank or draft.answer_schema is not None:
        return False
    # A prefix may have been all that there was to say.
    return not (draft.history and draft.history[-1].get("prefix"))
