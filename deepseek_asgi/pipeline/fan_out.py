"""Runs the attempts for several choices at once, and merges their events."""

import asyncio
from contextlib import aclosing, suppress

import anyio
from anyio.streams.memory import MemoryObjectSendStream

from deepseek_asgi.backends.base import Batches
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.shield import shielded

# Longer than an attempt takes to close its backend and to be charged.
CLOSE_SECONDS = 10.0

_Sender = MemoryObjectSendStream[list[JSON] | Exception]


async def merge(sources: list[Batches]) -> Batches:
    """Yield the sources' batches as they come. The first failure ends them all.

    The channel has no buffer, so each source still waits for the client.
    """
    sender, receiver = anyio.create_memory_object_stream[list[JSON] | Exception]()
    scopes = [anyio.CancelScope() for _ in sources]
    # Plain tasks, since a generator must not yield inside a task group.
    with sender:
        tasks = [
            asyncio.create_task(_forward(source, sender.clone(), scope))
            for source, scope in zip(sources, scopes, strict=True)
        ]
    try:
        async for batch in receiver:
            if isinstance(batch, Exception):
                raise batch
            yield batch
    finally:
        receiver.close()
        for scope in scopes:
            scope.cancel()
        # Their attempts must have ended before the run does, or its usage would lack them.
        running = [task for task in tasks if not task.done()]
        if running:
            await shielded(asyncio.wait(running, timeout=CLOSE_SECONDS))


async def _forward(source: Batches, sender: _Sender, scope: anyio.CancelScope) -> None:
    with sender, scope, suppress(anyio.BrokenResourceError):
        try:
            async with aclosing(source):
                async for batch in source:
                    await sender.send(batch)
        except Exception as error:
            await sender.send(error)
