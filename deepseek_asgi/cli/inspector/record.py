"""`Record`: what is kept of one request. It is taken from a run, which then releases its text."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from deepseek_asgi.cli.inspector.capture import Head
from deepseek_asgi.cli.inspector.stages import Packer, Stage, TooLarge, steps_of_attempts
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.pipeline.attempt import Attempt
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.repairs.profiles import PROMPT

MAX_STAGE_BYTES = 16 << 20

# After these errors, the request may or may not have arrived.
_WITHOUT_A_REPLY = (
    None,
    "cancelled",
    "client_left",
    "client_stalled",
    "internal_error",
    "shutting_down",
    "upstream_timeout",
    "upstream_unreachable",
)


class Texts(NamedTuple):
    """A request's body and what became of it."""

    # None if the body was an upload, too large or not whole.
    sent: bytes | None
    # For each attempt, the stages up to its request. Without any, those as far as the run came.
    stages: Sequence[list[Stage]] = ()
    # Each distinct message, tool and field in them.
    pieces: Collection[bytes] = ()
    size: int = 0
    is_too_large: bool = False


class Record(NamedTuple):
    """One request. `progress` is all that changes while it is answered."""

    head: Head
    progress: JSON
    texts: Texts


def texts_of(run: Run, sent: bytes | None) -> Texts:
    """Pack what a run's request has become so far."""
    trail = run.preparation.trail
    if sent is None or trail is None:
        return Texts(sent)
    last_steps = steps_of_attempts(trail, run.attempts) or [trail.latest()]
    packer = Packer(MAX_STAGE_BYTES)
    try:
        stages = [packer.stages(step) if step else [] for step in last_steps]
    except (TooLarge, RecursionError):
        return Texts(sent, size=len(sent), is_too_large=True)
    return Texts(sent, stages, packer.texts, len(sent) + packer.size)


def describe_attempt(attempt: Attempt) -> JSON:
    """Return where an attempt went, and what came of it."""
    record = attempt.record()
    return {
        "upstream": record.upstream,
        "path": record.path,
        "choice": attempt.choice,
        "error": record.error,
        "delivery": _delivery(attempt),
        "is_single_prompt": record.provider == PROMPT.name,
    }


def _delivery(attempt: Attempt) -> str:
    """Return what is known of a request's arrival: got, unreached or unconfirmed."""
    record = attempt.record()
    if attempt.has_received() or record.trace_id:
        return "got"
    if record.error in ("upstream_unreachable", "gateway_overloaded") and not record.is_billed:
        return "unreached"
    return "unconfirmed" if record.error in _WITHOUT_A_REPLY else "got"
