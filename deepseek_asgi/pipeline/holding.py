"""The time limit on tool calls that a stream holds back, which must hold while nothing comes."""

import asyncio

import anyio

from deepseek_asgi.backends.base import Batches
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.pipeline.attempt import Intake
from deepseek_asgi.pipeline.fan_out import CLOSE_SECONDS
from deepseek_asgi.shield import shielded

HOLD_SECONDS = 2.0


async def read_while_holding(batches: Batches, intake: Intake) -> Batches:
    """Yield the intake's events until it holds no calls, and make it let go of them in time."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + HOLD_SECONDS
    while intake.holds_calls():
        scope = anyio.CancelScope()
        # A read that is cancelled ends the attempt, so it goes on in a task of its own.
        reading = loop.create_task(_next_events(batches, intake, deadline, scope))
        try:
            await asyncio.wait([reading], timeout=deadline - loop.time())
            is_overdue = not reading.done()
            if is_overdue and (released := intake.release_calls()):
                yield released
            events = await asyncio.shield(reading)
        finally:
            await _stop(reading, scope)
        if events is None:
            return
        if loop.time() >= deadline:
            if not is_overdue:
                events += intake.release_calls()
            # Any call that is held from here on is a new one.
            deadline = loop.time() + HOLD_SECONDS
        if events:
            yield events


async def _next_events(
    batches: Batches, intake: Intake, deadline: float, scope: anyio.CancelScope
) -> list[JSON] | None:
    """Read until there are events to send, or the holding is over. None is the stream's end."""
    clock = asyncio.get_running_loop().time
    with scope:
        async for batch in batches:
            events = intake.take(batch)
            if events or not intake.holds_calls() or clock() >= deadline:
                return events
    return None


async def _stop(reading: asyncio.Task[list[JSON] | None], scope: anyio.CancelScope) -> None:
    """Wait for a read's end, since the upstream's batches can't be closed before that."""
    if not reading.done():
        scope.cancel()
        await shielded(asyncio.wait([reading], timeout=CLOSE_SECONDS))
    if reading.done() and not reading.cancelled():
        # Its failure is of no interest to a run that is ending anyway.
        reading.exception()
