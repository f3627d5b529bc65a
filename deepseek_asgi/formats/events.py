"""What can be told of a stream's event without knowing its route."""

from deepseek_asgi.formats.codec import JSON

# A Responses stream has no `[DONE]`.
ENDINGS = frozenset({"response.completed", "response.incomplete"})

_WAITING = ("response.created", "response.queued", "response.in_progress", "keepalive")


def has_progress(events: list[JSON]) -> bool:
    """Opening and empty events don't count: like keep-alives, they must not put off a deadline."""
    for event in events:
        if "choices" not in event and event.get("type") not in _WAITING:
            return True
        for choice in event.get("choices", ()):
            for field, value in (choice.get("delta") or {}).items():
                if value and field != "role":
                    return True
            if choice.get("text") or choice.get("finish_reason"):
                return True
    return False
