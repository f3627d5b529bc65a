"""Errors in Anthropic's envelope, with its statuses and the words that its clients act on."""

import math
import re
from contextlib import suppress
from typing import Any

from deepseek_asgi.errors import GatewayError, UnreadablePart
from deepseek_asgi.formats.overflow import overflow_in

OVERLOADED = 529

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    OVERLOADED: "overloaded_error",
}
_NO_CREDIT = ("insufficient_quota", "upstream_out_of_credit")
# DeepSeek's error for an image that it can't decode.
_REFUSED_IMAGE = re.compile(r"\.messages\[\d+\]\S*: .*image")


class AnthropicError(GatewayError):
    """An error as Anthropic would send it. Its envelope is also a stream's `error` event."""

    def __init__(self, error: GatewayError, request_id: str | None = None) -> None:
        super().__init__(
            _status(error),
            _message(error),
            code=error.code,
            param=error.param,
            headers=error.headers,
        )
        self._request_id = request_id
        # Claude Code reads only whole seconds. A date stays as it is.
        with suppress(KeyError, ValueError, OverflowError):
            self.headers["retry-after"] = str(math.ceil(float(self.headers["retry-after"])))

    @property
    def type(self) -> str:
        return _TYPES.get(self.status, "invalid_request_error")

    def envelope(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"type": self.type, "message": self.message}
        if (self.code, self.param) == ("unsupported_value", "thread"):
            # On this, the SDK's tool runner sends the whole history instead.
            fields["details"] = {"error_code": "thread_unsupported_request"}
        return {"type": "error", "error": fields, "request_id": self._request_id}


def _status(error: GatewayError) -> int:
    if error.code in _NO_CREDIT:
        return 402
    if error.status == 503:
        return OVERLOADED
    if error.status >= 500 and error.status not in _TYPES:
        return 500
    return error.status


def _message(error: GatewayError) -> str:
    if error.code == "context_length_exceeded":
        return _overflow_message(error)
    # On these words Claude Code drops the attachment. On any others it sends it with every turn.
    part_type = error.part_type if isinstance(error, UnreadablePart) else None
    if part_type == "image_url" or _REFUSED_IMAGE.match(error.message):
        return f"Could not process image. {error.message}"
    if part_type == "file" or error.code == "invalid_file":
        return f"Could not process PDF. {error.message}"
    return error.message


def _overflow_message(error: GatewayError) -> str:
    overflow = overflow_in(error)
    if overflow and overflow.prompt >= overflow.limit:
        # Claude Code compacts on exactly these words, and leaves out as much as the figures say.
        return f"prompt is too long: {overflow.prompt} tokens > {overflow.limit} maximum"
    return f"prompt is too long. {error.message}"
