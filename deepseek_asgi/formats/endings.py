"""Whether the way in which an answer ended makes it complete."""

from deepseek_asgi.errors import UpstreamUnavailable, cut_short

# DeepSeek's own finish reasons, which an OpenAI client would take for a normal end.
INTERRUPTIONS = {"insufficient_system_resource": 503, "aborted": 502}


def check_finish_reason(reason: str | None) -> None:
    """Raise unless the model itself, or a limit that the request set, ended the answer."""
    if not reason:
        raise cut_short()
    if reason in INTERRUPTIONS:
        message = f"The upstream broke off its answer ({reason}), so it is incomplete."
        raise UpstreamUnavailable(INTERRUPTIONS[reason], message, code=reason)
