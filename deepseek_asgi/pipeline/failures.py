"""Turns what a run's steps raise into the error that the client is to get."""

import logging

from deepseek_asgi.errors import RETRY_SOON, GatewayError, nested_too_deeply
from deepseek_asgi.state.store import StoreError, StoreFull

logger = logging.getLogger("deepseek_asgi")


def as_gateway_error(run_id: str, error: Exception) -> GatewayError:
    """Return the error for an exception that is not a `GatewayError`. A bug is logged."""
    if isinstance(error, RecursionError):
        # JSON that could just be decoded may be too deep for a later step.
        return nested_too_deeply()
    if isinstance(error, StoreFull):
        message = (
            "The gateway's store has no room for more of your conversations and background "
            "responses. Delete some, or ask the gateway's owner for more room."
        )
        return GatewayError(507, message, code="store_full").forbid_retry()
    if isinstance(error, StoreError):
        logger.error("%s: the store failed: %s", run_id, error)
        message = "This request needs the gateway's store, which is down, full or damaged."
        return GatewayError(503, message, code="store_unavailable", headers=RETRY_SOON)
    logger.error("%s: unexpected error", run_id, exc_info=error)
    message = f"The gateway failed. Its log has the cause, under {run_id}."
    return GatewayError(500, message, code="internal_error")
