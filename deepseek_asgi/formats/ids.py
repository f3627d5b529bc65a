"""The ids of requests, responses and conversations. None can be guessed, and each has its form.

Chat's `conversation_id` and a conversation of the Conversations API both begin with `conv_`, and
differ in length.
"""

import re
import secrets

from deepseek_asgi.errors import GatewayError, bad_request
from deepseek_asgi.formats.codec import JSON

RESPONSE_ID = re.compile(r"resp_[0-9a-f]{48}")
CHAT_ID = re.compile(r"conv_[0-9a-f]{48}")
CONVERSATION_ID = re.compile(r"conv_[0-9a-f]{40}")


def new_request_id() -> str:
    """Make the id that a request has in its reply and in the log."""
    return "req_" + secrets.token_hex(16)


def new_response_id() -> str:
    """Make the id of a response."""
    return "resp_" + secrets.token_hex(24)


def new_chat_id() -> str:
    """Make a chat's `conversation_id`."""
    return "conv_" + secrets.token_hex(24)


def new_conversation_id() -> str:
    """Make the id of a conversation of the Conversations API."""
    return "conv_" + secrets.token_hex(20)


def conversation_of(request_or_response: JSON) -> str:
    """Return the id in `conversation`, which may stand alone or in an object. It may be empty."""
    conversation = request_or_response.get("conversation") or ""
    return conversation if isinstance(conversation, str) else str(conversation["id"])


def refuse_misplaced(value: object, param: str | None, *forms: re.Pattern[str]) -> None:
    """Raise if a value is an id of one of these forms, which don't belong where it was given."""
    if isinstance(value, dict):
        value = value.get("id")
    for form in forms:
        if isinstance(value, str) and form.fullmatch(value):
            raise _mixed_up(form, param)


def _mixed_up(form: re.Pattern[str], param: str | None) -> GatewayError:
    origin = "a chat completion" if form is CHAT_ID else "the Conversations API"
    message = (
        f"This id comes from {origin}, and doesn't work here. There are two kinds. A chat "
        "completion's `conversation_id` names the history up to one reply, and goes back to "
        "/chat/completions as `conversation_id`. An id from POST /conversations names a "
        "conversation that grows, and goes to /responses as `conversation`."
    )
    return bad_request(message, param, "wrong_kind_of_id")
