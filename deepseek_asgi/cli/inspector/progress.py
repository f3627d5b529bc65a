"""What the page shows of a request without a diff: its row in the list, and its answer so far."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from deepseek_asgi.cli.inspector import exact_json
from deepseek_asgi.cli.inspector.capture import Capture
from deepseek_asgi.cli.inspector.messages import Message, history_of, read_message
from deepseek_asgi.cli.inspector.record import describe_attempt
from deepseek_asgi.cli.inspector.text_diff import compare_excerpts
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.ids import new_request_id
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.repairs.content import lone_surrogate
from deepseek_asgi.repairs.notes import explain
from deepseek_asgi.usage.record import Usage

MAX_PART_CHARACTERS = 200_000
# How far from the end a row's question, and the call that it answers, are looked for.
_SEARCHED_MESSAGES = 50


class Question(NamedTuple):
    """What is new in a request, which tells the turns of an agent's loop apart."""

    preview: str = ""
    # The calls whose results it brings.
    answers_to: str = ""
    messages: int = 0


def question_of(run: Run, sent: bytes | None) -> Question | None:
    """Return the client's own newest words, or None if the request has not been decoded."""
    trail = run.preparation.trail
    step = trail and trail.latest()
    if not step:
        return None
    while step.previous:
        step = step.previous
    request = step.body
    if sent and lone_surrogate.name in run.changes():
        request = exact_json.parse_object(sent) or request
    history = history_of(request)
    messages = [read_message(item) for item in history[-_SEARCHED_MESSAGES:]]
    asked = [each for each in messages if each.role == "user" or each.of_kind("result")]
    if not asked:
        return Question(messages[-1].gist() if messages else "", "", len(history))
    recalled = []
    if run.draft and run.draft.recalled_count:
        recalled = run.draft.history[-_SEARCHED_MESSAGES:]
    earlier = [*map(read_message, recalled), *messages]
    calls = {call.call_id: call for message in earlier for call in message.of_kind("call")}
    answered = [calls.get(part.call_id) for part in asked[-1].of_kind("result")]
    answers_to = ", ".join(call.call_gist() if call else "a call" for call in answered[:3])
    return Question(asked[-1].gist(), answers_to, len(history))


def summary_of(run: Run, usage: Usage, question: Question, size: int) -> JSON:
    """Return a run's row."""
    comparison = run.cache_comparison
    answers = _answers(run)
    parts = [part for message in answers[0] for part in message.parts] if answers else []
    return {
        **msgspec.to_builtins(usage),
        **question._asdict(),
        "size": size,
        "answer": Message("assistant", parts).gist(),
        "finish_reasons": run.reply.finish_reasons() if run.reply else [],
        "previous_id": comparison and comparison.previous_id,
    }


def progress_of(run: Run, summary: JSON) -> JSON:
    """Return a run's row with its answers, attempts, changes and error."""
    later_changes = {name for attempt in run.attempts for name in attempt.answer_changes()}
    comparison = run.cache_comparison
    cache_change = None
    if comparison and comparison.miss:
        cache_change = compare_excerpts(comparison.before, comparison.after)
    return {
        "summary": summary,
        "error": run.error and _error_fields(run.error),
        "changes": [
            {"name": name, "description": explain(name), "is_in_answer": name in later_changes}
            for name in run.changes()
        ],
        "attempts": [describe_attempt(attempt) for attempt in run.attempts],
        "answers": [
            [part for message in answer for part in shown_parts(message)]
            for answer in _answers(run)
        ],
        "cache_change": cache_change,
    }


def progress_without_run(capture: Capture) -> JSON:
    """Return what `progress_of` does, for a request that was refused before it had a run."""
    reply = exact_json.parse_object(capture.reply) or {}
    code = reply.get("error", {}).get("code") or "refused"
    message = reply.get("error", {}).get("message") or capture.reply.decode(errors="replace")
    if "REDACTED" in capture.head.target.partition("?")[0]:
        # The reply's own words quote the path, with its key.
        message = "There is no route at this path."
    usage = Usage(
        request_id=capture.request_id or new_request_id(),
        trace_id=None,
        ended_at=datetime.now(UTC),
        caller="-",
        route="unknown",
        model=None,
        outcome="refused",
        status=capture.status,
        error=code,
        attempts=0,
        changes=(),
        time_to_first_token=None,
        duration=0,
        prompt_tokens=0,
        cache_hit_tokens=0,
        completion_tokens=0,
        reasoning_tokens=0,
        estimated=False,
        cost=None,
        currency="",
    )
    summary = {
        **msgspec.to_builtins(usage),
        **Question()._asdict(),
        "size": capture.size,
        "answer": "",
        "finish_reasons": [],
        "previous_id": None,
    }
    error = {"message": message, "code": code, "param": None}
    return {
        "summary": summary,
        "error": error,
        "changes": [],
        "attempts": [],
        "answers": [],
        "cache_change": None,
    }


def shown_parts(message: Message) -> list[JSON]:
    """Return a message's parts for the page, each cut to a length that it can lay out."""
    return [
        {
            **part._asdict(),
            "text": part.text[:MAX_PART_CHARACTERS],
            "cut": max(0, len(part.text) - MAX_PART_CHARACTERS),
        }
        for part in message.parts
    ]


def _answers(run: Run) -> list[list[Message]]:
    """Return each choice's items, or what a stream has sent of them."""
    outputs: list[list[Any]] = []
    if run.reply:
        outputs = run.reply.outputs()
        if not any(outputs):
            outputs = run.reply.written()
    return [[read_message(item) for item in items] for items in outputs]


def _error_fields(error: GatewayError) -> JSON:
    return {"message": error.message, "code": error.code, "param": error.param}
