"""`Finding`, the result of a probe."""

from typing import Literal

from msgspec import Struct

from deepseek_asgi.errors import GatewayError


class Finding(Struct):
    """What one probe showed."""

    name: str
    # holds: the upstream behaves as the gateway assumes.
    # gone: it now accepts the example without the repair.
    # broken: it refuses even what the gateway sends.
    # unknown: the probe failed for another reason.
    # untested: no probe was sent.
    result: Literal["holds", "gone", "broken", "unknown", "untested"]
    detail: str


def is_refusal(error: GatewayError) -> bool:
    """Return whether the upstream refused the request itself, and was not just down or busy."""
    return error.status in (400, 404)
