"""The caps on upstream requests in flight."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext

import anyio

from deepseek_asgi.errors import RETRY_SOON, GatewayError, overloaded


class Slots:
    """Hands out slots: up to `max_total` in the process, and `max_per_caller` to one caller.

    A run waits `queue_timeout` for a slot. One that has already spent tokens, on another of its
    choices, would lose them if it were turned away. So it is patient, as is a background run,
    and waits up to `longest_wait` more.
    """

    def __init__(
        self,
        max_total: int | None = None,
        max_per_caller: int | None = None,
        queue_timeout: float = 0,
        longest_wait: float = 0,
    ) -> None:
        self._max_per_caller = max_per_caller
        self._queue_timeout = queue_timeout
        self._longest_wait = longest_wait
        self._shared = anyio.CapacityLimiter(max_total) if max_total else None
        # Only callers that hold a slot or wait for one are in these.
        self._own: dict[str, anyio.CapacityLimiter] = {}
        self._users: Counter[str] = Counter()

    async def acquire(
        self, caller_id: str, may_wait_long: Callable[[], bool]
    ) -> AbstractContextManager[object]:
        """Wait for a slot. Leaving a `with` block on the result releases it."""
        if not (self._shared or self._max_per_caller):
            return nullcontext()
        deadline = anyio.current_time() + self._queue_timeout

        async def take(limiter: anyio.CapacityLimiter) -> bool:
            if await _take(limiter, deadline, slot):
                return True
            return may_wait_long() and await _take(limiter, deadline + self._longest_wait, slot)

        with ExitStack() as slot:
            # The caller's own cap comes first, so that its excess never queues ahead of others.
            if self._max_per_caller:
                own = self._own.setdefault(caller_id, anyio.CapacityLimiter(self._max_per_caller))
                self._users[caller_id] += 1
                slot.callback(self._forget, caller_id)
                if not await take(own):
                    raise _too_many_in_flight(self._max_per_caller)
            if self._shared and not await take(self._shared):
                raise overloaded("The gateway has too many calls in flight just now.")
            return slot.pop_all()

    def _forget(self, caller_id: str) -> None:
        self._users[caller_id] -= 1
        if not self._users[caller_id]:
            del self._users[caller_id]
            del self._own[caller_id]


async def _take(limiter: anyio.CapacityLimiter, deadline: float, slot: ExitStack) -> bool:
    # Not on behalf of the task: a stream may be closed by another than the one that began it.
    borrower = object()
    with anyio.CancelScope(deadline=deadline):
        await limiter.acquire_on_behalf_of(borrower)
        slot.callback(limiter.release_on_behalf_of, borrower)
        return True
    return False


def _too_many_in_flight(limit: int) -> GatewayError:
    message = f"You already have {limit} calls in flight, which is the most."
    return GatewayError(429, message, code="too_many_in_flight", headers=RETRY_SOON)
