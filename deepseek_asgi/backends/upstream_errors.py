"""Turns an upstream's failures, whatever their form, into errors that OpenAI's clients know."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from deepseek_asgi.errors import (
    GatewayError,
    OutOfCredit,
    Restated,
    RetryableError,
    RouteUnavailable,
    UpstreamUnavailable,
)
from deepseek_asgi.formats.codec import JSON, encode

logger = logging.getLogger("deepseek_asgi")

MAX_MESSAGE_LENGTH = 2000


class _KnownError(NamedTuple):
    """An error that is the request's fault, whatever status the upstream gave it."""

    # Codes don't tell servers' errors apart, so this is sought in the error's message too.
    pattern: re.Pattern[str]
    status: int
    code: str
    param: str | None = None
    # What is added to the upstream's message.
    note: str = ""


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


_KNOWN_ERRORS = (
    _KnownError(
        _any_of("^The supported API model names", "^Model Not Exist"),
        404,
        "model_not_found",
        "model",
    ),
    _KnownError(
        _any_of(
            "context_length_exceeded",
            # DeepSeek, OpenRouter and vLLM.
            "maximum context length",
            # vLLM and SGLang.
            "model's context length",
            "longer than the maximum model length",
            # llama.cpp.
            "exceed_context_size_error",
        ),
        400,
        "context_length_exceeded",
        "messages",
        # LangChain goes by these words: by the code in a reply, and by the phrase in a stream.
        "The request exceeds the context window (context_length_exceeded).",
    ),
    _KnownError(
        _any_of(
            "^Content Exists Risk",
            "^content_filter$",
            # OpenRouter's moderation and guardrails, which answer 403.
            "input was flagged",
            "flagged_input",
            "content_policy_violation",
            "^Request blocked",
        ),
        400,
        "content_filter",
    ),
    # llama.cpp answers 500 to an earlier call that was cut off.
    _KnownError(_any_of("^Failed to parse tool call arguments"), 400, "invalid_value", "messages"),
)
_ACCOUNT_ERRORS = {
    401: ("upstream_key_rejected", "The upstream rejected {whose} API key."),
    402: ("upstream_out_of_credit", "The upstream says that {whose} account is out of credit."),
    403: ("upstream_forbidden", "The upstream refused {whose} account access."),
}
# For an error under HTTP 200 that names no status: one by its code or type, or its message's start.
_STATUS_BY_NAME = {
    "invalid_request_error": 400,
    "BadRequestError": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "insufficient_quota": 402,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "service_unavailable_error": 503,
    "server_is_overloaded": 503,
}
_STATUS_BY_PREFIX = {"Insufficient Balance": 402, "We were unable to start processing": 503}
_NO_SUCH_ROUTE = re.compile(r"((file )?not found|method not allowed)?\.?", re.IGNORECASE)
_RETRY_AFTER = re.compile(r"[\w ,:.]{1,40}", re.ASCII)
_SHAPE_ERROR_PATH = re.compile(r"Failed to deserialize[^:]*: ([\w.\[\]]+): ")


@dataclass(slots=True)
class ErrorReader:
    """Reads the errors of requests that were sent with one key, and keeps that key out of them."""

    api_key: str = field(repr=False)
    is_callers_key: bool

    def from_reply(
        self, path: str, status: int, headers: Mapping[str, str], body: JSON | str
    ) -> GatewayError:
        """Read a reply whose status is not 200. Its body is an object, or else plain text."""
        fields = _error_fields(body)
        # A 404 with any other message is about something in the request, such as the model.
        names_no_cause = _NO_SUCH_ROUTE.fullmatch(str(fields.get("message") or ""))
        if status < 400 or (status in (404, 405, 407) and names_no_cause):
            return _no_such_route(path, status)
        text = body.strip() if isinstance(body, str) else encode(body).decode()
        if not fields and not text.startswith("<"):
            fields = {"message": text}
        error = self._translate(status, fields)
        delay = headers.get("retry-after", "")
        if isinstance(error, RetryableError) and _RETRY_AFTER.fullmatch(delay):
            error.headers["retry-after"] = delay
        return error

    def from_event(self, event: JSON) -> GatewayError:
        """Read an error that came under HTTP 200, in the place of a reply or in a stream."""
        fields = _error_fields(event)
        return self._translate(_implied_status(fields), fields)

    def _translate(self, status: int, fields: JSON) -> GatewayError:
        reason = self._redact(fields.get("message")) or ""
        known = None if status in (401, 402, 429) else _known_error_in(fields)
        if known:
            message = f"{reason} {known.note}".strip()
            return GatewayError(known.status, message, code=known.code, param=known.param)
        if status in _ACCOUNT_ERRORS:
            return self._account_error(status)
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
        # An empty balance is a 429, as at OpenAI. Agents take a 402 or a 502 as transient.
        is_out_of_credit = status == 402
        if self.is_callers_key:
            code = "invalid_api_key" if status == 401 else code
            error = GatewayError(status, message.format(whose="your"), code=code)
            if is_out_of_credit:
                error = Restated(error, 429, "insufficient_quota")
        else:
            problem = message.format(whose="the gateway's")
            logger.error("%s Run `deepseek-asgi doctor` to check its key and balance.", problem)
            message = f"{problem} Only the gateway's owner can fix that."
            if is_out_of_credit:
                error = OutOfCredit(429, message, code=code)
            else:
                # Passing a 401 on would log the host's users out.
                error = UpstreamUnavailable(502, message, code=code)
        return error.forbid_retry()

    def _redact(self, text: object) -> str | None:
        if not isinstance(text, str):
            return None
        # A shorter key is a placeholder, and hiding it would only garble the message.
        if len(self.api_key) >= 8:
            end = self.api_key[-4:]
            # Digits are the key's end only after a mask. Elsewhere they are part of a count.
            quoted_end = rf"(?:(?<=[*…])|(?<=\.\.)){end}" if end.isdecimal() else re.escape(end)
            text = re.sub(quoted_end, "****", text.replace(self.api_key, "****"))
        return text[:MAX_MESSAGE_LENGTH]


def _known_error_in(fields: JSON) -> _KnownError | None:
    # OpenRouter puts its own name for the error, and the provider's words, in `metadata`.
    places = ("message", "code", "type", "metadata")
    texts = [str(fields.get(place))[:MAX_MESSAGE_LENGTH] for place in places]
    for known in _KNOWN_ERRORS:
        if any(map(known.pattern.search, texts)):
            return known
    return None


def _implied_status(fields: JSON) -> int:
    """Return the status that an error would have had, had it come before the headers."""
    for prefix, status in _STATUS_BY_PREFIX.items():
        if str(fields.get("message")).startswith(prefix):
            return status
    code = str(fields.get("code"))
    # vLLM, SGLang, llama.cpp and OpenRouter give the status as the code.
    with suppress(ValueError):
        if 400 <= int(code) < 600:
            return int(code)
    return _STATUS_BY_NAME.get(str(fields.get("type"))) or _STATUS_BY_NAME.get(code, 502)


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
