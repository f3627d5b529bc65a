"""When a failed attempt is made again on the same upstream, and after how long."""

import random
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

from deepseek_asgi.errors import GatewayError, RetryableError

FIRST_DELAY = 0.5
# All pauses together stay within the time for which a stream's status line is held. A longer
# `Retry-After` goes to the client, which knows how long it can wait.
MAX_TOTAL_DELAY = 8.0


class Backoff:
    """The retries of one upstream request: exponential, with jitter."""

    def __init__(self, max_retries: int, has_fallback: bool) -> None:
        # Another upstream is a better bet than a retry.
        self._max_retries = 0 if has_fallback else max_retries
        self._retries = 0
        self._total_delay = 0.0

    def next_delay(self, error: GatewayError) -> float | None:
        """Return how long to pause before a retry, or None if there is to be none."""
        if self._retries:
            # Or the SDK would multiply our attempts with its own.
            error.forbid_retry()
        if not isinstance(error, RetryableError) or self._retries == self._max_retries:
            return None
        jittered = FIRST_DELAY * 2.0**self._retries * random.uniform(0.5, 1)
        delay = max(jittered, _retry_after(error) + random.uniform(0, 0.1))
        self._retries += 1
        self._total_delay += delay
        if self._total_delay > MAX_TOTAL_DELAY:
            return None
        return delay


def _retry_after(error: GatewayError) -> float:
    """Return the error's `Retry-After` in seconds. The header may also be a date."""
    value = error.headers.get("retry-after", "0")
    with suppress(ValueError):
        return float(value)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return 0
