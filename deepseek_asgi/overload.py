"""Bounds on what the process takes on at once: request bodies, and upstream calls."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

import anyio

from deepseek_asgi.backends.protocol import Backend, Batches, Call, Context
from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.settings import Settings

RETRY_AFTER = {"retry-after": "1"}


class BodyBudget:
    """Counts the bytes of all bodies and recalled histories, until their request's end."""

    def __init__(self, settings: Settings) -> None:
        self._most = settings.max_buffered_bytes
        if self._most < settings.max_body_bytes:
            raise ConfigurationError("Raise max_buffered_bytes to at least max_body_bytes.")
        self._most_per_caller = max(self._most // 2, settings.max_body_bytes)
        self.most_per_request = settings.max_body_bytes
        self.total = 0
        self._by_caller: Counter[str] = Counter()

    def take(self, caller_id: str, size: int) -> None:
        if (
            self.total + size > self._most
            or self._by_caller[caller_id] + size > self._most_per_caller
        ):
            message = "The gateway holds too many large requests just now. Try again shortly."
            raise GatewayError(503, message, code="gateway_overloaded", headers=RETRY_AFTER)
        self.total += size
        self._by_caller[caller_id] += size

    def give_back(self, caller_id: str, size: int) -> None:
        self.total -= size
        self._by_caller[caller_id] -= size
        if not self._by_caller[caller_id]:
            del self._by_caller[caller_id]


class BodyShare:
    """One request's part of the budget."""

    def __init__(self, budget: BodyBudget, caller_id: str) -> None:
        self._budget = budget
        self._caller_id = caller_id
        self.size = 0

    def __enter__(self) -> "BodyShare":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._budget.give_back(self._caller_id, self.size)

    def check_limit(self, size: int) -> None:
        if size > (limit := self._budget.most_per_request):
            message = (
                "The request, with any history that it resumes, is over the gateway's limit of "
                f"{limit} bytes (max_body_bytes)."
            )
            raise GatewayError(413, message, code="request_too_large")

    def take(self, size: int) -> None:
        self.check_limit(self.size + size)
        self._budget.take(self._caller_id, size)
        self.size += size


class Slots:
    """The caps on upstream calls in flight."""

    def __init__(self, settings: Settings) -> None:
        self._timeout = settings.queue_timeout
        self._longest = settings.total_timeout
        self._per_caller = settings.max_in_flight_per_caller
        self._shared = (
            anyio.CapacityLimiter(settings.max_in_flight) if settings.max_in_flight else None
        )
        # Only callers with a call in flight or waiting are in these.
        self._own: dict[str, anyio.CapacityLimiter] = {}
        self._users: Counter[str] = Counter()

    def around(self, backend: Backend) -> Backend:
        return _Capped(backend, self) if self._shared or self._per_caller else backend

    @asynccontextmanager
    async def hold(self, context: Context) -> AsyncIterator[None]:
        caller_id, deadline = context.caller_id, anyio.current_time() + self._timeout

        async def acquire(limiter: anyio.CapacityLimiter) -> bool:
            if await _acquire(limiter, deadline, stack):
                return True
            # A request that has begun to spend, on another of `n` choices, is not turned away.
            return bool(context.attempts) and await _acquire(
                limiter, deadline + self._longest, stack
            )

        async with AsyncExitStack() as stack:
            # The caller's own cap comes first, so that its excess never queues ahead of others.
            if self._per_caller:
                self._users[caller_id] += 1
                stack.callback(self._forget, caller_id)
                own = self._own.setdefault(caller_id, anyio.CapacityLimiter(self._per_caller))
                if not await acquire(own):
                    message = (
                        f"You already have {self._per_caller} calls in flight, which is the most."
                    )
                    raise GatewayError(429, message, code="too_many_in_flight", headers=RETRY_AFTER)
            if self._shared and not await acquire(self._shared):
                message = "The gateway has too many calls in flight just now. Try again shortly."
                raise GatewayError(503, message, code="gateway_overloaded", headers=RETRY_AFTER)
            yield

    def _forget(self, caller_id: str) -> None:
        self._users[caller_id] -= 1
        if not self._users[caller_id]:
            del self._users[caller_id], self._own[caller_id]


async def _acquire(limiter: anyio.CapacityLimiter, deadline: float, stack: AsyncExitStack) -> bool:
    # Not on behalf of the task: a stream is closed by another than the one that began it.
    borrower = object()
    with anyio.CancelScope(deadline=deadline):
        await limiter.acquire_on_behalf_of(borrower)
        stack.callback(limiter.release_on_behalf_of, borrower)
        return True
    return False


class _Capped:
    def __init__(self, backend: Backend, slots: Slots) -> None:
        self.profile = backend.profile
        self.aclose = backend.aclose
        self._backend = backend
        self._slots = slots

    async def send(self, call: Call) -> Batches:
        slot = self._slots.hold(call.context)
        async with slot, aclosing(self._backend.send(call)) as batches:
            async for batch in batches:
                yield batch
