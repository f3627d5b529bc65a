"""The step that has an answer wait for the `after` hook: its end, or all of it if it is held."""

from collections import deque
from contextlib import aclosing
from typing import TYPE_CHECKING

import anyio

from deepseek_asgi.backends.base import Batches
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import decode, encode
from deepseek_asgi.formats.endings import FILTERED
from deepseek_asgi.pipeline.resources import Resources

if TYPE_CHECKING:
    from deepseek_asgi.hooks.runner import RunHooks
    from deepseek_asgi.pipeline.run import Run


async def reviewed(
    batches: Batches, run: "Run", hooks: "RunHooks", resources: Resources
) -> Batches:
    """Yield a run's batches, and end only once `after` has passed the answer."""
    # Encoded, since decoded events take several times the memory.
    held: deque[bytes] = deque()
    async with aclosing(batches):
        async for events in batches:
            if not hooks.holds_stream:
                yield events
                continue
            # As in any stream, a second upstream can't carry on the first one's answer.
            run.mark_headers_sent()
            held.append(encode(events))
            resources.reserve_for_answer(len(held[-1]))

    reply = run.reply
    assert reply, "a run is prepared before it is read"
    hooks.start_after(reply, run.usage, None)
    objection = await hooks.finish()
    if objection:
        raise objection
    if hooks.holds_stream and reply.is_stream and FILTERED in reply.finish_reasons():
        raise GatewayError(400, "The upstream's safety check refused the answer.", code=FILTERED)

    while held:
        yield decode(held.popleft())
        # A send seldom waits, so a long answer would have the event loop to itself.
        await anyio.lowlevel.checkpoint()
