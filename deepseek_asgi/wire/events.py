"""What can be told of a stream's event without knowing its route."""

from deepseek_asgi.wire.codec import JSON

# A Responses stream has no `[DONE]`.
ENDINGS = frozenset({"response.completed", "response.incomplete"})

_WAITING = ("response.created", "response.queued", "response.in_progress", "keepalive")


def is_progress(event: JSON) -> bool:
    """False for an opening or empty event, which like a keep-alive must not put off a deadline."""
    if "choices" not in event:
        return event.get("type") not in _WAITING
    for choice in event["choices"]:
        for field, value in (choice.get("delta") or {}).items():
            if value and field != "role":
                return True
        if choice.get("text") or choice.get("finish_reason"):
            return True
    return False
