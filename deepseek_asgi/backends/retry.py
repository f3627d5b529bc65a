"""The one place that tries a call again."""

import random
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from email.utils import parsedate_to_datetime

import anyio

from deepseek_asgi.backends.protocol import Batches, Call
from deepseek_asgi.errors import GatewayError, RetryableError

FIRST_DELAY = 0.5
# All pauses together stay within the time for which a stream's status line is held. A longer
# `Retry-After` goes to the client, which knows how long it can wait.
MAX_TOTAL_DELAY = 8.0


async def with_retries(attempt: Callable[[Call], Batches], call: Call, retries: int) -> Batches:
    context, delayed, has_yielded = call.context, 0.0, False
    for retried in range(retries + 1):
        context.attempts += 1
        try:
            async with aclosing(attempt(call)) as batches:
                async for batch in batches:
                    has_yielded = True
                    yield batch
            return
        except GatewayError as error:
            if retried:
                error.forbid_retry()
            delay = _delay(error, retried)
            delayed += delay
            is_too_late = has_yielded or context.has_answered or delayed > MAX_TOTAL_DELAY
            is_worth_it = isinstance(error, RetryableError) and not context.has_fallback
            if is_too_late or not is_worth_it or retried == retries:
                raise
            await anyio.sleep(delay)
            if context.has_answered:
                raise


def _delay(error: GatewayError, retried: int) -> float:
    jittered = FIRST_DELAY * 2.0**retried * random.uniform(0.5, 1)
    return max(jittered, requested_delay(error) + random.uniform(0, 0.1))


def requested_delay(error: GatewayError) -> float:
    """`Retry-After`, given in seconds or as a date, in seconds."""
    value = error.headers.get("retry-after", "0")
    with suppress(ValueError):
        return float(value)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return 0
