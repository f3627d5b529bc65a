"""Finish reasons: which of them mean that an answer is complete."""

from deepseek_asgi.errors import UpstreamUnavailable, cut_short

# The finish reason of an answer, and the code of an input, that a safety check has refused.
FILTERED = "content_filter"
# Finish reasons that an OpenAI client would take for a normal end, with our status and code.
INTERRUPTIONS = {
    "insufficient_system_resource": (503, "insufficient_system_resource"),
    "aborted": (502, "aborted"),
    # From vLLM and SGLang, and from OpenRouter.
    "abort": (502, "aborted"),
    "error": (502, "upstream_error"),
}


def check_finish_reason(reason: str | None) -> None:
    """Raise unless the model itself, or a limit that the request set, ended the answer."""
    if not reason:
        raise cut_short()
    if reason in INTERRUPTIONS:
        message = f"The upstream broke off its answer ({reason}), so it is incomplete."
        status, code = INTERRUPTIONS[reason]
        raise UpstreamUnavailable(status, message, code=code)
