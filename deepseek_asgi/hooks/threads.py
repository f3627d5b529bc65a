"""`HookThreads`, which runs a sync hook in a thread, and an async one in place."""

import asyncio
import inspect
import logging
from collections.abc import Callable

import anyio

logger = logging.getLogger("deepseek_asgi")

MAX_THREADS = 64
MAX_WAITING = 10_000


class HookThreads:
    """Calls one hook's functions. They have threads of their own, apart from the host's routes.

    A thread can't be stopped, so one whose call is cancelled keeps its place until it ends. A
    cancelled call that is still waiting for a thread is dropped, unless `makes_every_call`.
    """

    def __init__(self, *, makes_every_call: bool) -> None:
        self.tasks: set[asyncio.Task[object]] = set()
        self._makes_every_call = makes_every_call
        self._limiter = anyio.CapacityLimiter(MAX_THREADS)

    async def call(self, function: Callable[..., object], *arguments: object) -> object:
        """Return what a sync or async function gives."""
        if _is_async(function):
            result = function(*arguments)
        else:
            result = await self._in_thread(function, arguments)
        return await result if inspect.isawaitable(result) else result

    async def _in_thread(
        self, function: Callable[..., object], arguments: tuple[object, ...]
    ) -> object:
        waiting = anyio.CancelScope()

        async def run() -> object:
            # Cancelling this scope ends the wait for a thread, but not the wait for the function.
            with waiting:
                try:
                    return await anyio.to_thread.run_sync(
                        function, *arguments, limiter=self._limiter
                    )
                except SystemExit as error:
                    # A task would let it end the server.
                    raise RuntimeError("The hook tried to exit.") from error
            return None

        task = asyncio.create_task(run())
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.add_done_callback(_log_late_failure)
            if not self._makes_every_call:
                waiting.cancel()
            elif len(self.tasks) > MAX_WAITING:
                logger.error("A hook is too far behind, and may miss a call.")
                waiting.cancel()
            raise
        return task.result()


def _is_async(function: Callable[..., object]) -> bool:
    """Return whether it is an async function, or an object whose `__call__` is one."""
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _log_late_failure(task: "asyncio.Task[object]") -> None:
    if not task.cancelled() and task.exception():
        logger.warning("A hook raised after its request had ended.", exc_info=task.exception())
