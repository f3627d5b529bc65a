"""The events that end a response's stream when it has not finished."""

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON

# The codes that agents act on in a failed response. OpenAI sends them, though its specification
# lists only the last.
_FAILURE_CODES = (
    "context_length_exceeded",
    "insufficient_quota",
    "server_is_overloaded",
    "rate_limit_exceeded",
)


def unfinished(response: JSON, error: GatewayError, output: list[JSON]) -> JSON:
    """Return a response as one that was cancelled or has failed, with the output that it has."""
    output = [
        _as_ended(item)
        for item in output
        # A compaction item with no summary yet is dropped, or a client might keep it in place of
        # its history.
        if item["type"] != "compaction" or item.get("encrypted_content")
    ]
    if error.is_cancellation():
        return {**response, "status": "cancelled", "output": output}
    failure = {"code": _failure_code(error), "message": error.message}
    return {**response, "status": "failed", "error": failure, "output": output}


def _as_ended(item: JSON) -> JSON:
    if item.get("status") != "in_progress":
        return item
    # The specification has no incomplete search.
    return {**item, "status": "failed" if item["type"] == "web_search_call" else "incomplete"}


def error_event(error: GatewayError) -> JSON:
    """Make an `error` event. The specification has its fields flat, and the SDK under `error`."""
    envelope = error.envelope()
    return {**envelope["error"], "type": "error", **envelope}


def ending_events(response: JSON, error: GatewayError | None = None) -> list[JSON]:
    """Return a stream's last events, not yet numbered, for a response that has ended."""
    status = response["status"]
    # The specification has no event for a cancelled response.
    kind = "response.incomplete" if status == "cancelled" else f"response.{status}"
    last = {"type": kind, "response": response}
    if error and status == "failed":
        # Both, since Codex ignores an `error` event, and shows the reason from the response.
        return [error_event(error), last]
    return [last]


def _failure_code(error: GatewayError) -> str:
    if error.code and error.code in _FAILURE_CODES:
        return error.code
    return "invalid_prompt" if error.type == "invalid_request_error" else "server_error"
