"""The observer that calls the owner's `on_usage`."""

import asyncio
import inspect
import logging
from collections.abc import Callable

import anyio

from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.usage.observer import Observer
from deepseek_asgi.usage.record import Usage

logger = logging.getLogger("deepseek_asgi")

HOOK_SECONDS = 30.0
MAX_THREADS = 64
MAX_PENDING = 10_000
# Long enough for a quick hook to have run when a test client's request returns.
QUICK_HOOK_SECONDS = 0.05
SHUTDOWN_SECONDS = 3.0

OnUsage = Callable[[Usage], object]


class UsageHook(Observer):
    """Calls `on_usage` for each admitted request, in a task where it can harm none."""

    def __init__(self, on_usage: OnUsage) -> None:
        if not callable(on_usage):
            raise ConfigurationError("on_usage must be a function that takes one Usage record.")
        self._on_usage = on_usage
        self._is_async = inspect.iscoroutinefunction(on_usage)
        self._pending: dict[str, asyncio.Task[None]] = {}
        # Not the default limiter, whose threads the host's own routes need.
        self._threads = anyio.CapacityLimiter(MAX_THREADS)

    def run_ended(self, usage: Usage) -> None:
        if usage.outcome == "refused":
            return
        if len(self._pending) >= MAX_PENDING:
            logger.error("%s: on_usage is too far behind, and misses this one", usage.request_id)
            return
        run_id = usage.request_id
        self._pending[run_id] = asyncio.create_task(self._run(usage))
        self._pending[run_id].add_done_callback(lambda task: self._pending.pop(run_id))

    async def settle(self, run_id: str) -> None:
        if run_id in self._pending:
            await asyncio.wait([self._pending[run_id]], timeout=QUICK_HOOK_SECONDS)

    async def aclose(self) -> None:
        loop = asyncio.get_running_loop()
        pending = [task for task in list(self._pending.values()) if task.get_loop() is loop]
        if pending:
            await asyncio.wait(pending, timeout=SHUTDOWN_SECONDS)

    async def _run(self, usage: Usage) -> None:
        try:
            if self._is_async:
                result = self._on_usage(usage)
            else:
                result = await anyio.to_thread.run_sync(
                    self._on_usage, usage, abandon_on_cancel=True, limiter=self._threads
                )
            if inspect.isawaitable(result):
                with anyio.fail_after(HOOK_SECONDS):
                    await result
        except Exception:
            logger.exception("%s: on_usage failed", usage.request_id)
