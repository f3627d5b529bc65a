"""The routes that help a client with a long history: to count its tokens, and to compact it."""

from deepseek_asgi.asgi.connection import Connection
from deepseek_asgi.core import Core
from deepseek_asgi.formats.codec import JSON, encode, without, without_nulls
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.responses.compaction import TRIGGER_TYPE
from deepseek_asgi.formats.responses.stored_items import as_resource, with_own_ids
from deepseek_asgi.formats.shapes import Shape
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.repairs.profiles import FLASH


async def compact(core: Core, run: Run, connection: Connection) -> None:
    """Summarise a history, and send the items that the client can use in its place."""
    request = await _read(core, run, connection, RESPONSES.request_shape)
    request["input"] = [*RESPONSES.history(request), {"type": TRIGGER_TYPE}]
    connection.watch_client()
    await run.prepare(RESPONSES, encode(request))
    compaction = run.preparation.compaction
    assert compaction and run.draft, "the request has a trigger"
    retained = with_own_ids(await compaction.retained(run.draft))

    def as_compacted(response: JSON) -> JSON:
        return {
            "id": response["id"],
            "object": "response.compaction",
            "created_at": response["created_at"],
            "output": [*map(as_resource, retained), *response["output"]],
            "usage": response.get("usage"),
        }

    await connection.send_result(as_compacted)


async def count_input_tokens(core: Core, run: Run, connection: Connection) -> None:
    """Send an estimate of a request's tokens."""
    request = await _read(core, run, connection, Shape)
    # The model is optional here. It changes the estimate only through an alias's defaults.
    default_model = run.caller.models[0] if run.caller.models else FLASH
    request.setdefault("model", default_model)
    tokens = await run.preparation.estimate_prompt(run, RESPONSES, encode(request))
    await connection.send_json(
        {"object": "response.input_tokens", "input_tokens": tokens, "estimated": True}
    )


async def _read(core: Core, run: Run, connection: Connection, shape: type[Shape]) -> JSON:
    """Return the request as one for a whole response that is not stored."""
    request = await run.decode(await connection.read_body(core.pipeline.buffers), shape)
    request = without(without_nulls(request), "stream", "stream_options", "background")
    return {**request, "store": False}
