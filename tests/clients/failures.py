"""An upstream that fails or is slow every time, and what each client must then do."""

from dataclasses import dataclass, field, replace

from deepseek_asgi.testing import Reply
from tests.clients.processes import UPSTREAM_KEY, Failure, Raised
from tests.support.samples import chunk, exactly

# Longer than the drivers' `impatient` waits for a byte.
SLOW_SECONDS = 5
# Longer than it takes the first blank line to go out.
LATE_SECONDS = 2


@dataclass(frozen=True)
class FailureScenario:
    name: str
    reply: Reply
    # The most upstream calls that one turn may make.
    max_calls: int
    # Words that the client must show: in its error, or as its answer if `is_answered`.
    shows: str = ""
    # A class that the error must have, if it matters which.
    error_class: str | None = None
    is_answered: bool = False
    # The driver's function.
    action: str = "stream"
    # The gateway's environment.
    settings: dict[str, str] = field(default_factory=dict)


def check(scenario: FailureScenario, calls: int, result: object) -> None:
    if not 1 <= calls <= scenario.max_calls:
        raise Failure(f"Expected 1 to {scenario.max_calls} upstream calls. The client: {result}")
    if scenario.is_answered:
        if result != scenario.shows:
            raise Failure(f"Expected the answer {scenario.shows!r}, got {result}")
        return
    if not isinstance(result, Raised):
        raise Failure(f"The client took the failure for an answer: {result!r}")
    if scenario.shows not in result.message:
        raise Failure(f"Expected the reason {scenario.shows!r}, got {result}")
    if scenario.error_class and scenario.error_class not in result.classes:
        raise Failure(f"Expected {scenario.error_class}, got {result}")


def _envelope(message: str, kind: str, code: str = "invalid_request_error") -> dict[str, object]:
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


# DeepSeek's own words.
_NO_BALANCE = _envelope("Insufficient Balance", "unknown_error")
_WRONG_KEY = _envelope(
    f"Authentication Fails, Your api key: ****{UPSTREAM_KEY[-4:]} is invalid",
    "authentication_error",
)
_TOO_BUSY = _envelope(
    "Service is too busy. We advise users to temporarily switch to alternative LLM API service "
    "providers.",
    "service_unavailable_error",
    "service_unavailable_error",
)
_TOO_LONG = _envelope(
    "This model's maximum context length is 1048576 tokens. However, you requested 1100000 tokens "
    "(1100000 in the messages, 0 in the completion). Please reduce the length of the messages or "
    "completion.",
    "invalid_request_error",
)

EMPTY_BALANCE = FailureScenario(
    "empty-balance", exactly(_NO_BALANCE, status=402), 2, "the gateway's account is out of credit"
)
REJECTED_KEY = FailureScenario(
    "rejected-key", exactly(_WRONG_KEY, status=401), 6, "rejected the gateway's API key"
)
OVERLOAD = FailureScenario("overload", exactly(_TOO_BUSY, status=503), 15, "Service is too busy")
REFUSALS = (EMPTY_BALANCE, REJECTED_KEY, OVERLOAD)
# Codex has its own words for two of them.
CODEX_EMPTY_BALANCE = replace(EMPTY_BALANCE, shows="Quota exceeded")
CODEX_REFUSALS = (CODEX_EMPTY_BALANCE, REJECTED_KEY, replace(OVERLOAD, shows="at capacity"))
# The AI SDK ignores `x-should-retry`, so it asks twice more.
VERCEL_REFUSALS = (replace(EMPTY_BALANCE, max_calls=3), REJECTED_KEY, OVERLOAD)

# Twelve events of a Responses stream end after the answer's first word.
CUT_STREAM = FailureScenario(
    "cut-stream", Reply("It snows in Zürich", fault="cut", after=12), 1, "cut off before its end"
)
# Codex asks again five times for any stream that fails.
CODEX_CUT_STREAM = replace(CUT_STREAM, max_calls=6)

# The Messages route is sent chat, where four events end in the answer's text, with thinking or not.
MESSAGES_CUT_STREAM = replace(CUT_STREAM, reply=replace(CUT_STREAM.reply, after=4))
CLAUDE_CODE_FAILURES = (
    *REFUSALS,
    # It has its own words for a cut stream, and asks again.
    replace(MESSAGES_CUT_STREAM, max_calls=3, shows="mid-response", action="two_retries"),
)

TOO_LONG = exactly(_TOO_LONG, status=400)
_OVERFLOW = FailureScenario(
    "overflow-stream", TOO_LONG, 1, "maximum context length", "ContextOverflowError"
)
MESSAGES_OVERFLOW = replace(
    _OVERFLOW,
    shows="prompt is too long: 1100000 tokens > 1048576 maximum",
    error_class="BadRequestError",
)
OVERFLOWS = (
    replace(_OVERFLOW, name="overflow-whole", action="whole"),
    _OVERFLOW,
    replace(
        _OVERFLOW,
        name="overflow-midway",
        reply=exactly(chunk(role="assistant", content="It"), _TOO_LONG, stream=True),
    ),
)

_EARLY_KEEPALIVE = {"DEEPSEEK_ASGI_KEEPALIVE_AFTER": "0.1"}


def slow_replies(
    *, cut_body_error: str, cut_body_words: str, bad_json_error: str
) -> tuple[FailureScenario, ...]:
    """Whole replies that come after blank lines, for an SDK that has these two errors."""
    slow = FailureScenario(
        "slow-reply",
        Reply("At last.", queue=SLOW_SECONDS),
        max_calls=1,
        shows="At last.",
        is_answered=True,
        action="impatient",
        settings=_EARLY_KEEPALIVE,
    )
    late_overload = FailureScenario(
        "late-503",
        replace(OVERLOAD.reply, delay=LATE_SECONDS),
        max_calls=3,
        shows=cut_body_words,
        error_class=cut_body_error,
        action="whole",
        # After retries of its own, the gateway would call the failure final, like the 400.
        settings=_EARLY_KEEPALIVE | {"DEEPSEEK_ASGI_MAX_RETRIES": "0"},
    )
    late_overflow = FailureScenario(
        "late-400",
        replace(_OVERFLOW.reply, delay=LATE_SECONDS),
        max_calls=1,
        error_class=bad_json_error,
        action="whole",
        settings=_EARLY_KEEPALIVE,
    )
    return slow, late_overload, late_overflow
