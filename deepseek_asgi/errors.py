"""The two errors: a mistake in the set-up, and a request that can't be answered."""

from collections.abc import Mapping
from typing import Any

# The status in our records of a request whose client left or stalled. It is never sent.
CLIENT_GONE = 499

_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}


class ConfigurationError(ValueError):
    """A wrong setting. The message says how to mend it."""


class GatewayError(Exception):
    """A failed request, with the status and fields of OpenAI's error envelope."""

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
        if self.status >= 500:
            return "server_error"
        return _TYPES.get(self.status, "invalid_request_error")

    def envelope(self) -> dict[str, Any]:
        fields = {"message": self.message, "type": self.type, "param": self.param}
        return {"error": {**fields, "code": self.code}}

    def forbid_retry(self) -> "GatewayError":
        """Tell the OpenAI SDKs that trying again is of no use, whatever the status."""
        self.headers["x-should-retry"] = "false"
        return self


class UpstreamUnavailable(GatewayError):
    """The upstream can't serve anyone just now, but another upstream might."""


class RetryableError(UpstreamUnavailable):
    """The upstream may well answer if it is asked again in a moment."""


def bad_request(message: str, param: str | None, code: str = "invalid_value") -> GatewayError:
    return GatewayError(400, message, code=code, param=param)


def unsupported(message: str, param: str | None) -> GatewayError:
    return bad_request(message, param, "unsupported_value")


def cut_short() -> GatewayError:
    message = "The upstream's answer was cut off before its end, so it is incomplete."
    return RetryableError(502, message, code="upstream_cut_short")


def malformed_answer(detail: str) -> GatewayError:
    message = f"The upstream's answer is not in OpenAI's format: {detail}."
    return UpstreamUnavailable(502, message, code="upstream_malformed")


def timed_out(seconds: float) -> GatewayError:
    message = f"The upstream made no progress for {seconds:g} seconds, so the answer is incomplete."
    return UpstreamUnavailable(504, message, code="upstream_timeout")
