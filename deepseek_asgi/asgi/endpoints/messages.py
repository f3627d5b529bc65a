"""Anthropic's routes. Each request is translated here, and is a chat request from then on."""

from collections.abc import AsyncGenerator

from deepseek_asgi.asgi.connection import Connection
from deepseek_asgi.asgi.sse import Frame
from deepseek_asgi.core import Core
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.messages.reply import MessageWriter
from deepseek_asgi.formats.messages.request import to_chat
from deepseek_asgi.formats.messages.shapes import MessagesRequest
from deepseek_asgi.formats.messages.stream import EventWriter
from deepseek_asgi.formats.sse import frame_named
from deepseek_asgi.pipeline.run import Run


async def create(core: Core, run: Run, connection: Connection) -> None:
    """Answer with a message, whole or streamed."""
    writer, body = await _read(core, run, connection)
    if core.pipeline.hooks:
        # A hook may take long, and the client may leave meanwhile.
        connection.watch_client()
    await run.prepare(CHAT, body)
    # The run keeps what it needs of the body. This frame would keep all of it until the end.
    del body
    if run.preparation.request.get("stream"):
        await connection.send_frames(_frames(run, EventWriter(writer)), _error_frame)
    else:
        await connection.send_result(lambda completion: writer.whole(completion, _usage(run)))


async def count_tokens(core: Core, run: Run, connection: Connection) -> None:
    """Send an estimate of a request's tokens."""
    _, body = await _read(core, run, connection)
    tokens = await run.preparation.estimate_prompt(run, CHAT, body)
    await connection.send_json({"input_tokens": tokens, "estimated": True})


async def _read(core: Core, run: Run, connection: Connection) -> tuple[MessageWriter, bytes]:
    """Return the writer of the request's answer, and the body of its chat request."""
    request = await run.decode(await connection.read_body(core.pipeline.buffers), MessagesRequest)
    body = await run.preparation.translate("messages", to_chat(request))
    return MessageWriter(request), body


async def _frames(run: Run, writer: EventWriter) -> AsyncGenerator[Frame, None]:
    async for chunks in run.events():
        events = writer.write(chunks)
        if run.is_complete:
            events += writer.end(_usage(run))
        if events:
            yield Frame(frame_named(events))


def _error_frame(error: GatewayError) -> bytes:
    return frame_named([error.envelope()])


def _usage(run: Run) -> JSON:
    """Return the answer's `usage`. A message must have one, even if the upstream counts nothing."""
    assert run.reply, "the run has answered"
    if usage := run.reply.usage():
        return usage
    record = run.usage()
    return {
        "prompt_tokens": record.prompt_tokens,
        "completion_tokens": record.completion_tokens,
        "estimated": True,
    }
