"""Turns an upstream's failures, whatever their form, into errors that OpenAI's clients know."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from deepseek_asgi.errors import GatewayError, RetryableError, RouteUnavailable, UpstreamUnavailable
from deepseek_asgi.formats.codec import JSON, decode

logger = logging.getLogger("deepseek_asgi")

MAX_MESSAGE_LENGTH = 2000

# DeepSeek's `code` doesn't tell its errors apart, so they are known by how they begin.
_KNOWN_REFUSALS = (
    ("The supported API model names", 404, "model_not_found", "model"),
    ("Model Not Exist", 404, "model_not_found", "model"),
    ("This model's maximum context length", 400, "context_length_exceeded", "messages"),
    ("Content Exists Risk", 400, "content_filter", None),
)
_ACCOUNT_ERRORS = {
    401: ("upstream_key_rejected", "The upstream rejected {whose} API key."),
    402: ("upstream_out_of_credit", "The upstream says that {whose} account is out of credit."),
    403: ("upstream_forbidden", "The upstream refused {whose} account access."),
}
_STATUS_BY_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "rate_limit_error": 429,
    "service_unavailable_error": 503,
}
_STATUS_BY_OPENING = (
    ("Insufficient Balance", 402),
    ("We were unable to start processing", 503),
    *((opening, 400) for opening, *_ in _KNOWN_REFUSALS),
)
_NO_SUCH_ROUTE = re.compile(r"((file )?not found|method not allowed)?\.?", re.IGNORECASE)
_RETRY_AFTER = re.compile(r"[\w ,:.]{1,40}", re.ASCII)
_SHAPE_ERROR_PATH = re.compile(r"Failed to deserialize[^:]*: ([\w.\[\]]+): ")


@dataclass(slots=True)
class ErrorReader:
    """Reads the errors of requests that were sent with one key, and keeps that key out of them."""

    api_key: str = field(repr=False)
    is_callers_key: bool

    def from_reply(
        self, path: str, status: int, headers: Mapping[str, str], body: bytes
    ) -> GatewayError:
        """Read a reply whose status is not 200."""
        fields: JSON = {}
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            fields = _error_fields(decode(body))
        # A 404 with any other message is about something in the request, such as the model.
        names_no_cause = _NO_SUCH_ROUTE.fullmatch(str(fields.get("message") or ""))
        if status < 400 or (status in (404, 405, 407) and names_no_cause):
            return _no_such_route(path, status)
        text = body.decode(errors="replace").strip()
        if not fields and not text.startswith("<"):
            fields = {"message": text}
        error = self._translate(status, fields)
        delay = headers.get("retry-after", "")
        if isinstance(error, RetryableError) and _RETRY_AFTER.fullmatch(delay):
            error.headers["retry-after"] = delay
        return error

    def from_event(self, event: JSON) -> GatewayError:
        """Read an error that came under HTTP 200, in the place of a reply or in a stream."""
        fields = _error_fields(event.get("response") or event)
        status = _STATUS_BY_TYPE.get(str(fields.get("type")), 502)
        for opening, known_status in _STATUS_BY_OPENING:
            if str(fields.get("message")).startswith(opening):
                status = known_status
        return self._translate(status, fields)

    def _translate(self, status: int, fields: JSON) -> GatewayError:
        if status in _ACCOUNT_ERRORS:
            return self._account_error(status)
        reason = self._redact(fields.get("message")) or ""
        for opening, known_status, code, param in _KNOWN_REFUSALS:
            if reason.startswith(opening):
                return GatewayError(known_status, reason, code=code, param=param)
        message = reason or f"The upstream answered HTTP {status} and gave no reason."
        if status == 429:
            return RetryableError(429, message, code="rate_limit_exceeded")
        if status == 501:
            return RouteUnavailable(501, message, code="upstream_error")
        if status >= 500:
            code = "upstream_overloaded" if status == 503 else "upstream_error"
            return RetryableError(status if status <= 504 else 502, message, code=code)
        param = self._redact(fields.get("param"))
        shape_error = _SHAPE_ERROR_PATH.match(reason)
        if shape_error:
            param = shape_error[1]
        if status == 422:
            status = 400
        return GatewayError(status, message, code=self._redact(fields.get("code")), param=param)

    def _account_error(self, status: int) -> GatewayError:
        # Never the upstream's own words, which quote the end of the key.
        code, message = _ACCOUNT_ERRORS[status]
        if self.is_callers_key:
            code = {401: "invalid_api_key", 402: "insufficient_quota"}.get(status, code)
            return GatewayError(status, message.format(whose="your"), code=code)
        # Passing a 401 on would log the host's users out.
        problem = message.format(whose="the gateway's")
        message = f"{problem} Only the gateway's owner can fix that."
        logger.error("%s Run `deepseek-asgi doctor` to check its key and balance.", problem)
        return UpstreamUnavailable(502, message, code=code).forbid_retry()

    def _redact(self, text: object) -> str | None:
        if not isinstance(text, str):
            return None
        # A shorter key is a placeholder, and hiding it would only garble the message.
        if len(self.api_key) >= 8:
            text = text.replace(self.api_key, "****").replace(self.api_key[-4:], "****")
        return text[:MAX_MESSAGE_LENGTH]


def _no_such_route(path: str, status: int) -> GatewayError:
    message = f"The upstream answered HTTP {status}. Check the gateway's base_url and proxy."
    if path == "/responses":
        message += " If the upstream has only chat completions, set responses_via_chat."
    # A proxy that wants a login blocks every route.
    error_type = UpstreamUnavailable if status == 407 else RouteUnavailable
    return error_type(502, message, code="upstream_wrong_url").forbid_retry()


def _error_fields(body: Any) -> JSON:
    """Return the fields of an error, which may stand alone or under `error`."""
    if not isinstance(body, dict):
        return {}
    error = body.get("error") or body
    if isinstance(error, str):
        return {"message": error}
    if isinstance(error, dict) and "message" in error:
        return error
    return {}
