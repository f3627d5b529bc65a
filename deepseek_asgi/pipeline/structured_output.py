"""Holds an answer to the request's JSON Schema, where the upstream can't."""

from contextlib import closing

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import DECODE_ERRORS, JSON, decode
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.formats.sizes import has_more_values
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.output import schema_param
from deepseek_asgi.repairs.schemas import TooCostly, Validation, blaming
from deepseek_asgi.repairs.schemas.time_budget import SLICE_SECONDS, TimeBudget

MAX_REASON_LENGTH = 500
# Both are above what a model can write in one answer, but a prefix could be longer.
MAX_ANSWER_LENGTH = 4_000_000
MAX_ANSWER_VALUES = 500_000

# The CPU time that a validation gets in all grows with the answer, up to the last of these.
BASE_SECONDS = 0.25
SECONDS_PER_CHARACTER = 4e-6
MAX_SECONDS = 5.0


def validation_error(schema: JSON, text: str) -> Steps[str | None]:
    """Return what is wrong with the text, or None if it is JSON that fits the schema.

    Raise `TooCostly` if that can't be told within the limits.
    """
    if len(text) > MAX_ANSWER_LENGTH:
        raise TooCostly(f"The answer has more than {MAX_ANSWER_LENGTH:,} characters.")
    if (yield from has_more_values(text.encode(), MAX_ANSWER_VALUES)):
        raise TooCostly(f"The answer has more than {MAX_ANSWER_VALUES:,} JSON values.")
    seconds = min(BASE_SECONDS + SECONDS_PER_CHARACTER * len(text), MAX_SECONDS)
    try:
        value = decode(text)
        yield
        with closing(Validation(schema, value)) as validation:
            yield from _run(validation, seconds)
        return str(validation.mismatch)[:MAX_REASON_LENGTH] if validation.mismatch else None
    except (*DECODE_ERRORS, ValueError) as error:
        return f"it is not plain JSON ({error})"[:MAX_REASON_LENGTH]


def _run(validation: Validation, seconds: float) -> Steps[None]:
    budget = TimeBudget(seconds)
    while not budget.is_spent():
        with budget.slice():
            if validation.run(SLICE_SECONDS):
                return
        yield
    raise TooCostly(f"This answer takes too long to validate: the limit is {seconds:.2f} seconds.")


def schema_correction(
    draft: Draft, body: JSON, text: str | None, may_ask_again: bool
) -> Steps[JSON | None]:
    """Return the request to ask again with, or None if the answer to `body` passes.

    `text` is the answer's final text, if it has one. A wrong one that can't be asked for again
    raises.
    """
    if draft.answer_schema is None or text is None:
        return None
    prefix = _prefix(draft)
    with blaming(schema_param(draft)):
        problem = yield from validation_error(draft.answer_schema, (prefix or "") + text)
    if problem is None:
        return None
    # A stream can't take text back, but it can go on after reasoning or blanks.
    is_too_late = body.get("stream") and text.strip()
    if is_too_late or not may_ask_again:
        message = f"The model's answer does not fit the output schema: {problem}"
        raise GatewayError(502, message, code="schema_mismatch").forbid_retry()
    if prefix is not None:
        # A prefix has to stay last, so all that can be done is to ask again.
        return body
    complaint = f"That answer does not fit the JSON Schema: {problem}\nGive the corrected JSON."
    history = [
        *draft.dialect.history(body),
        {"role": "assistant", "content": text},
        {"role": "user", "content": complaint},
    ]
    return {**body, draft.dialect.history_field: history}


def _prefix(draft: Draft) -> str | None:
    """Return the start of the answer, if the request gave one for the model to continue."""
    if draft.history and draft.history[-1].get("prefix"):
        return text_of(draft.history[-1].get("content"))
    return None
