"""The events that only a WebSocket has: the client's, and the errors that answer them."""

from typing import Annotated

from msgspec import Meta

from deepseek_asgi.errors import GatewayError, bad_request, unsupported
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.shapes import Shape

CREATE = "response.create"
STEER = "response.steer"


class ClientEvent(Shape):
    """The fields of a client's message that are read before it is known to be a request."""

    type: str
    stream_id: Annotated[str, Meta(min_length=1, max_length=256)] | None = None
    previous_response_id: str | None = None
    generate: bool | None = None
    background: bool | None = None


def check_supported(event: JSON) -> None:
    """Raise unless an event is a request that a socket can serve."""
    if event["type"] == STEER:
        message = f"DeepSeek can't be steered. Send this input in the next {CREATE}."
        raise bad_request(message, "type", "steering_not_supported")
    if event["type"] != CREATE:
        raise unsupported(f"This gateway takes only {CREATE}, not {event['type'][:100]!r}.", "type")
    if event.get("background"):
        raise unsupported("A background response must be asked for over HTTP.", "background")


def error_event(error: GatewayError, request_id: str | None = None) -> JSON:
    """Make the `error` event, which carries the status and headers of an HTTP error."""
    headers = dict(error.headers)
    if request_id:
        headers["x-request-id"] = request_id
    # OpenAI's SDKs look for the headers in the error, and Codex beside it.
    fields = {**error.envelope()["error"], "headers": headers}
    return {"type": "error", "status": error.status, "error": fields, "headers": headers}


def steer_failed_event(steer: JSON, error: GatewayError) -> JSON:
    """Make the event that hands a client its steering input back."""
    return {
        "type": f"{STEER}.failed",
        "sequence_number": 0,
        "steer": {field: steer.get(field) for field in ("previous_response_id", "input")},
        "error": {"type": error.type, "code": error.code, "message": error.message},
    }
