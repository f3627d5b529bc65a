"""`shielded`, for work that a cancellation must not leave half done."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import anyio

Result = TypeVar("Result")


async def shielded(work: Coroutine[Any, Any, Result]) -> Result:
    """Await work to its end, and only then be cancelled. The work must bound its own time.

    anyio's shield keeps out only anyio's cancellations. A host's `asyncio.timeout` cancels the task
    itself, so the work gets a task of its own.
    """
    task = asyncio.create_task(work)
    cancellation = None
    with anyio.CancelScope(shield=True):
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as raised:
                cancellation = raised
    if cancellation:
        raise cancellation from task.exception()
    return task.result()
