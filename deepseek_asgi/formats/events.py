"""What can be told of a stream's event without knowing its format or checking its shape."""

from typing import Any

from deepseek_asgi.formats.codec import JSON

# A Responses stream ends with one of these, and has no `[DONE]`.
FINAL_EVENTS = frozenset({"response.completed", "response.incomplete"})

_WAITING = ("response.created", "response.queued", "response.in_progress", "keepalive", "ping")
# Servers repeat these in chunks that hold nothing else.
_LABELS = frozenset({"role", "id", "type", "name", "format"})


def has_progress(events: list[JSON]) -> bool:
    """Return whether any event shows that the upstream is at work on the answer.

    Opening and empty events don't. Like keep-alives, they must not put off a deadline.
    """
    for event in events:
        choices = event.get("choices")
        if isinstance(choices, list):
            for choice in choices:
                if _shows_work(choice):
                    return True
        elif event.get("delta") != "" and event.get("type") not in _WAITING:
            return True
    return False


def _shows_work(choice: Any) -> bool:
    if not isinstance(choice, dict):
        return False
    delta = choice.get("delta")
    if isinstance(delta, dict) and (delta.get("content") or _holds_text(delta)):
        return True
    # DeepSeek's own web search may go on for minutes with nothing but these events.
    return bool(choice.get("text") or choice.get("server_tool_event"))


def _holds_text(value: Any) -> bool:
    if isinstance(value, dict):
        for field, inner in value.items():
            if inner and field not in _LABELS and _holds_text(inner):
                return True
        return False
    if isinstance(value, list):
        return any(map(_holds_text, value))
    return isinstance(value, str) and value != ""
