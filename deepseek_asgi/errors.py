"""The errors: `ConfigurationError` for a wrong set-up, and `GatewayError` for a failed request.

The subclasses of `GatewayError` tell the pipeline what to do next:

    GatewayError                  the request fails
      Restated                    it fails, even if the original error allowed another try
      Refusal                     it fails, and is recorded as refused
      UnreadablePart              it fails because of one content part
      UpstreamUnavailable         try the next upstream, and give this one a cooldown
        OutOfCredit               likewise, with the type `insufficient_quota`
        RouteUnavailable          likewise, but the cooldown is for this route only
        RetryableError            likewise, and retry this one if no other is left
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

# The status in our records of a request whose client left or stalled.
CLIENT_GONE = 499
RETRY_SOON = MappingProxyType({"retry-after": "1"})

_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}


class ConfigurationError(ValueError):
    """A setting or an argument is wrong. The message says how to fix it."""


class GatewayError(Exception):
    """A failed request: an HTTP status, and the fields of OpenAI's error body.

    `code` is for programs, `param` names the request's field at fault, and `headers` go into the
    reply. A `before` hook raises one to refuse a turn.
    """

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.headers = dict(headers or {})

    @property
    def type(self) -> str:
        """The kind of error, as OpenAI names it."""
        if self.status >= 500:
            return "server_error"
        return _TYPES.get(self.status, "invalid_request_error")

    def envelope(self) -> dict[str, Any]:
        """Return the error as the JSON body of a reply."""
        fields = {"message": self.message, "type": self.type, "param": self.param}
        return {"error": {**fields, "code": self.code}}

    def forbid_retry(self) -> "GatewayError":
        """Tell the OpenAI SDKs that trying again is of no use, whatever the status."""
        self.headers["x-should-retry"] = "false"
        return self

    def invites_retry(self) -> bool:
        """Return whether the OpenAI SDKs would try again on this error."""
        is_transient = self.status in (408, 409, 429) or self.status >= 500
        return is_transient and self.headers.get("x-should-retry") != "false"

    def is_cancellation(self) -> bool:
        """Return whether the client stopped the request, by leaving or by a cancellation."""
        return self.status == CLIENT_GONE or self.code == "cancelled"

    def as_final(self) -> "GatewayError":
        """Return the same error as one that neither the pipeline nor an SDK will try again."""
        return Restated(self, self.status, self.code).forbid_retry()


class Restated(GatewayError):
    """A copy of an error with a new status and code. It keeps the original's `type`."""

    def __init__(self, error: GatewayError, status: int, code: str | None) -> None:
        super().__init__(status, error.message, code=code, param=error.param, headers=error.headers)
        self._type = error.type

    @property
    def type(self) -> str:
        return self._type


class Refusal(GatewayError):
    """The caller's own limits, or the host's hook, forbid the request."""


class UnreadablePart(GatewayError):
    """The model can't read a content part of this type."""

    def __init__(self, message: str, param: str, part_type: str) -> None:
        super().__init__(400, message, code="unsupported_value", param=param)
        self.part_type = part_type


class UpstreamUnavailable(GatewayError):
    """The upstream can't serve anyone just now, but another upstream might."""


class RouteUnavailable(UpstreamUnavailable):
    """The upstream lacks this route or answers it wrongly. Its other routes may well work."""


class OutOfCredit(UpstreamUnavailable):
    """The gateway's balance at the upstream is empty."""

    @property
    def type(self) -> str:
        return "insufficient_quota"


class RetryableError(UpstreamUnavailable):
    """The upstream may well answer if it is asked again in a moment."""


def bad_request(message: str, param: str | None, code: str = "invalid_value") -> GatewayError:
    """Make the error for a request that is wrong."""
    return GatewayError(400, message, code=code, param=param)


def unsupported(message: str, param: str | None) -> GatewayError:
    """Make the error for a valid request that can't be served."""
    return bad_request(message, param, "unsupported_value")


def nested_too_deeply() -> GatewayError:
    """Make the error for JSON that is too deep for Python's stack."""
    return bad_request("The request body is nested too deeply.", None, "invalid_json")


def overloaded(cause: str) -> GatewayError:
    """Make the error for a gateway that is at one of its own bounds."""
    message = f"{cause} Try again shortly."
    return GatewayError(503, message, code="gateway_overloaded", headers=RETRY_SOON)


def client_left() -> GatewayError:
    """Make the error that records a client's leaving."""
    return GatewayError(CLIENT_GONE, "The client left before the answer's end.", code="client_left")


def closed() -> GatewayError:
    """Make the error for a request that was in flight when `aclose()` was called."""
    message = "The connection to the upstream was closed on our side before the answer's end."
    return GatewayError(503, message, code="shutting_down")


def cut_short() -> GatewayError:
    """Make the error for an answer that just stopped."""
    message = "The upstream's answer was cut off before its end, so it is incomplete."
    return RetryableError(502, message, code="upstream_cut_short")


def malformed_answer(detail: str) -> GatewayError:
    """Make the error for an answer that breaks its format."""
    message = f"The upstream's answer is not in OpenAI's format: {detail}."
    return RouteUnavailable(502, message, code="upstream_malformed")


def timed_out(seconds: float) -> GatewayError:
    """Make the error for an upstream that missed a deadline."""
    message = f"The upstream made no progress for {seconds:g} seconds, so the answer is incomplete."
    return UpstreamUnavailable(504, message, code="upstream_timeout")
