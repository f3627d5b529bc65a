"""The routes of responses that outlive their request: stored ones, and those in the background."""

import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import TypeAlias

from deepseek_asgi.asgi.connection import Connection
from deepseek_asgi.asgi.shutdown import stop_at_shutdown
from deepseek_asgi.asgi.sse import Frame
from deepseek_asgi.core import Core
from deepseek_asgi.errors import GatewayError, bad_request
from deepseek_asgi.formats import sse
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.responses import stored_items
from deepseek_asgi.formats.responses.endings import error_event
from deepseek_asgi.formats.responses.reply import ResponsesReply
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.pipeline.stored_response import StoredResponse

# Events are numbered from 0.
BEFORE_FIRST_EVENT = -1

# Sends the reply to a request whose run now belongs to a background task. The handler calls it
# with a new run, which only reads.
Continuation: TypeAlias = Callable[[Core, Run, Connection], Awaitable[None]]


async def start_in_background(core: Core, run: Run, reply: ResponsesReply) -> Continuation:
    """Give a prepared run to a task of its own, and return what the connection does next."""
    started = await core.background().start(run, reply)
    stop_at_shutdown(started.task, started.shut_down, core.settings.shutdown_grace)
    if reply.request.get("stream"):
        return partial(_send_events, reply.id, BEFORE_FIRST_EVENT)
    return partial(_send_response, reply.queued())


async def retrieve(core: Core, run: Run, connection: Connection) -> None:
    """Send a response, or a background response's events."""
    [response_id] = connection.path_params
    query = connection.request.query_params
    if query.get("stream", "").lower() != "true":
        async with _stored(core, run, response_id).read() as response:
            await connection.send_json(response)
        return
    after = query.get("starting_after", str(BEFORE_FIRST_EVENT))
    if not re.fullmatch(r"-1|[0-9]{1,9}", after):
        message = "'starting_after' must be the sequence_number of an event."
        raise bad_request(message, "starting_after")
    await _send_events(response_id, int(after), core, run, connection)


async def cancel(core: Core, run: Run, connection: Connection) -> None:
    """Stop a background response, and send it."""
    [response_id] = connection.path_params
    await connection.send_json(await _stored(core, run, response_id).cancel())


async def delete(core: Core, run: Run, connection: Connection) -> None:
    """Remove a response."""
    [response_id] = connection.path_params
    await _stored(core, run, response_id).delete()
    await connection.send_json({"id": response_id, "object": "response.deleted", "deleted": True})


async def list_input_items(core: Core, run: Run, connection: Connection) -> None:
    """Send a page of a stored response's input."""
    [response_id] = connection.path_params
    async with _stored(core, run, response_id).input_items() as items:
        await connection.send_json(stored_items.page(items, connection.request.query_params))


async def _send_response(response: JSON, core: Core, run: Run, connection: Connection) -> None:
    await connection.send_json(response)


async def _send_events(
    response_id: str, after: int, core: Core, run: Run, connection: Connection
) -> None:
    """Stream a background response's events from its log, starting after a sequence number."""

    async def frames() -> AsyncGenerator[Frame, None]:
        nonlocal after
        async with aclosing(_stored(core, run, response_id).follow(after)) as pages:
            async for last_number, page in pages:
                # With nothing to send yet, a ping gets the client its headers.
                yield Frame(page or sse.PING)
                after = last_number

    def ending(error: GatewayError) -> bytes:
        # Only this reader has failed. The event repeats the last number, so that a client which
        # resumes from it misses nothing.
        return sse.frame_named([{**error_event(error), "sequence_number": after}])

    await connection.send_frames(frames(), ending)


def _stored(core: Core, run: Run, response_id: str) -> StoredResponse:
    return StoredResponse(response_id, run.as_owner(), core.responses, core.background)
