"""The routes of responses that outlive their request: stored ones, and those in the background."""

import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from deepseek_asgi.asgi.connection import Connection
from deepseek_asgi.asgi.shutdown import give_grace
from deepseek_asgi.core import Core
from deepseek_asgi.errors import GatewayError, bad_request, unsupported
from deepseek_asgi.formats import sse
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.ids import RESPONSE_ID
from deepseek_asgi.formats.responses import stored_items
from deepseek_asgi.formats.responses.endings import error_event, unfinished
from deepseek_asgi.formats.responses.reply import ResponsesReply
from deepseek_asgi.pipeline.reading import ReadBuffer
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.state.store import NoLog

if TYPE_CHECKING:
    from deepseek_asgi.pipeline.background.reader import Reader

# What is left to do for a client whose run has been given away. It gets a run of its own.
Sequel: TypeAlias = Callable[[Core, Run, Connection], Awaitable[None]]


async def start_in_background(
    core: Core, run: Run, connection: Connection, reply: ResponsesReply
) -> Sequel:
    """Give a prepared run to a task of its own, and return what the connection does next."""
    task = await core.background.start(run, reply)
    give_grace(task, run.cancel, core.settings.shutdown_grace)
    if reply.request.get("stream"):
        return partial(_send_events, reply.id, -1)
    return partial(_send_response, reply.queued())


async def retrieve(core: Core, run: Run, connection: Connection) -> None:
    """Send a response, or a background response's events."""
    [response_id] = connection.path_params
    query = connection.request.query_params
    if query.get("stream", "").lower() == "true":
        after = query.get("starting_after", "-1")
        if not re.fullmatch(r"-1|[0-9]{1,9}", after):
            message = "'starting_after' must be the sequence_number of an event."
            raise bad_request(message, "starting_after")
        await _send_events(response_id, int(after), core, run, connection)
        return
    async with core.responses.read(run.as_owner(), response_id) as stored:
        if stored:
            await connection.send_json(stored.as_response())
            return
    await connection.send_json(await _unstored(core, run, response_id))


async def cancel(core: Core, run: Run, connection: Connection) -> None:
    """Stop a background response, wherever it is being made, and send it."""
    [response_id] = connection.path_params
    try:
        reader = await _reader(core, run, response_id)
        response = await reader.cancel()
    except NoLog:
        response = await _ended(core, run, response_id)
    if not response.get("background"):
        message = "Only a background response can be cancelled. Close the connection of any other."
        raise unsupported(message, None)
    if response["status"] != "cancelled":
        message = f"The response has ended as {response['status']}, so it can't be cancelled."
        raise GatewayError(409, message, code="response_has_ended").forbid_retry()
    await connection.send_json(response)


async def delete(core: Core, run: Run, connection: Connection) -> None:
    """Remove a response. One that is being made in the background stops."""
    [response_id] = connection.path_params
    had_log = False
    with suppress(NoLog):
        reader = await _reader(core, run, response_id)
        had_log = await reader.delete()
    if not (await core.responses.delete(run.as_owner(), response_id) or had_log):
        raise _not_found(core)
    await connection.send_json({"id": response_id, "object": "response.deleted", "deleted": True})


async def list_input_items(core: Core, run: Run, connection: Connection) -> None:
    """Send a page of a stored response's input."""
    [response_id] = connection.path_params
    query = connection.request.query_params
    async with core.responses.read(run.as_owner(), response_id, may_be_queued=True) as stored:
        if stored is None:
            raise _not_found(core)
        items = stored_items.with_unique_ids(response_id, stored.input)
        await connection.send_json(stored_items.page(items, query))


async def _send_response(response: JSON, core: Core, run: Run, connection: Connection) -> None:
    await connection.send_json(response)


async def _send_events(
    response_id: str, after: int, core: Core, run: Run, connection: Connection
) -> None:
    async def frames() -> AsyncGenerator[bytes, None]:
        nonlocal after
        reader = await _reader(core, run, response_id)
        async with aclosing(reader.follow(after)) as pages:
            async for last_number, page in pages:
                with ReadBuffer(core.pipeline.buffers, run.caller.id) as buffer:
                    buffer.reserve(len(page))
                    # With nothing to send yet, a ping gets the client its headers.
                    yield page or sse.PING
                after = last_number

    def ending(error: GatewayError) -> bytes:
        # Only this reader has failed, so the event takes no number from the response.
        return sse.frame_named([{**error_event(error), "sequence_number": max(after, 0)}])

    try:
        await connection.send_frames(frames(), ending)
    except NoLog:
        if connection.has_started:
            raise
        response = await _ended(core, run, response_id)
        message = (
            "The response's events are no longer kept (background_ttl). Retrieve it without stream."
            if response.get("background")
            else "Only a background response can be streamed again."
        )
        raise unsupported(message, "stream") from None


async def _unstored(core: Core, run: Run, response_id: str) -> JSON:
    """Return a background response that is running, was lost, or has `store: false`."""
    try:
        reader = await _reader(core, run, response_id)
        return await reader.response()
    except NoLog:
        return await _ended(core, run, response_id)


async def _ended(core: Core, run: Run, response_id: str) -> JSON:
    """Return a response that has no log."""
    async with core.responses.read(run.as_owner(), response_id, may_be_queued=True) as stored:
        if stored is None:
            raise _not_found(core)
        if not stored.is_queued:
            return stored.as_response()
        cause = GatewayError(503, "The response did not finish, and the reason is no longer kept.")
        return unfinished(stored.as_response(), cause, [])


async def _reader(core: Core, run: Run, response_id: str) -> "Reader":
    if not (core.responses.has_logs and RESPONSE_ID.fullmatch(response_id)):
        raise NoLog()
    return await core.background.reader(run.as_owner(), response_id)


def _not_found(core: Core) -> GatewayError:
    return core.responses.not_found("response", None, "response_not_found")
