"""Calls the owner's functions, which may be sync or async."""

import inspect
from collections.abc import Callable

import anyio


async def call(
    function: Callable[..., object],
    *arguments: object,
    threads: anyio.CapacityLimiter | None = None,
) -> object:
    """Return what the function gives. A plain one runs in a thread, since it may block.

    A thread can't be cancelled, so it is left to finish by itself.
    """
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    result = await anyio.to_thread.run_sync(
        function, *arguments, abandon_on_cancel=True, limiter=threads
    )
    if inspect.isawaitable(result):
        return await result
    return result
