"""What can be told of a stream's event without knowing its format or checking its shape."""

from typing import Any

from deepseek_asgi.formats.codec import JSON

# A Responses stream ends with one of these, and has no `[DONE]`.
FINAL_EVENTS = frozenset({"response.completed", "response.incomplete"})

_WAITING = ("response.created", "response.queued", "response.in_progress", "keepalive")


def has_progress(events: list[JSON]) -> bool:
    """Return whether any event holds output.

    Opening and empty events don't count. Like keep-alives, they must not put off a deadline.
    """
    for event in events:
        choices = event.get("choices")
        if isinstance(choices, list):
            for choice in choices:
                if _holds_output(choice):
                    return True
        elif event.get("type") not in _WAITING:
            return True
    return False


def _holds_output(choice: Any) -> bool:
    if not isinstance(choice, dict):
        return False
    delta = choice.get("delta")
    if isinstance(delta, dict):
        for field, value in delta.items():
            if value and field != "role":
                return True
    return bool(choice.get("text") or choice.get("finish_reason"))
