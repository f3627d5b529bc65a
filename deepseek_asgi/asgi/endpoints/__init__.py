"""What each route does. An endpoint sends the reply, or raises."""

from deepseek_asgi.asgi.client_errors import with_alias_hint
from deepseek_asgi.asgi.connection import Connection
from deepseek_asgi.asgi.endpoints.responses import Continuation, start_in_background
from deepseek_asgi.asgi.handshake import is_handshake, no_websocket
from deepseek_asgi.core import Core
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.responses.reply import ResponsesReply
from deepseek_asgi.pipeline.models import ModelList
from deepseek_asgi.pipeline.run import Run


async def generate(
    format: Format, core: Core, run: Run, connection: Connection
) -> Continuation | None:
    """Answer a chat completion, a response or a text completion."""
    body = await connection.read_body(core.pipeline.buffers)
    if core.pipeline.hooks:
        # A hook may take long, and no upstream is to be called for a client that leaves meanwhile.
        connection.watch_client()
    await run.prepare(format, body)
    # The run keeps what it needs of the body. This frame would keep all of it until the end.
    del body
    if isinstance(run.reply, ResponsesReply) and run.reply.is_background:
        return await start_in_background(core, run, run.reply)
    if run.preparation.request.get("stream"):
        await connection.send_stream(format)
    else:
        await connection.send_result()
    return None


async def create_message(core: Core, run: Run, connection: Connection) -> None:
    """Answer a request in Anthropic's format, whose code is imported only if one comes."""
    from deepseek_asgi.asgi.endpoints import messages

    await messages.create(core, run, connection)


async def count_message_tokens(core: Core, run: Run, connection: Connection) -> None:
    """Estimate the tokens of such a request."""
    from deepseek_asgi.asgi.endpoints import messages

    await messages.count_tokens(core, run, connection)


async def list_models(core: Core, run: Run, connection: Connection) -> None:
    """List the models and aliases that the caller may use."""
    connection.watch_client()
    models = await ModelList.fetch(core.pipeline, run)
    if _is_from_anthropic_client(connection):
        from deepseek_asgi.formats.messages.models import model_page

        await connection.send_json(model_page(models.entries()))
    else:
        await connection.send_json({"object": "list", "data": models.entries()})


async def retrieve_model(core: Core, run: Run, connection: Connection) -> None:
    """Describe one model or alias."""
    connection.watch_client()
    models = await ModelList.fetch(core.pipeline, run)
    [name] = connection.path_params
    if _is_from_anthropic_client(connection):
        from deepseek_asgi.formats.messages.models import model_info

        entry = models.entry(name, translated_from="messages")
        entry = entry and model_info(entry)
    else:
        entry = models.entry(name)
    if entry is None:
        message = f"The model {name[:200]!r} does not exist, or you may not use it."
        error = GatewayError(404, message, code="model_not_found", param="model")
        raise with_alias_hint(error, name)
    await connection.send_json(entry)


def _is_from_anthropic_client(connection: Connection) -> bool:
    return "anthropic-version" in connection.request.headers


async def health(core: Core, run: Run, connection: Connection) -> None:
    """Say that the process serves."""
    # Neither the upstream nor the store is asked: restarting us would fix neither.
    await connection.send_json({"status": "ok"})


async def metrics(core: Core, run: Run, connection: Connection) -> None:
    """Send the Prometheus metrics."""
    assert core.metrics, "this route exists only with the setting that makes them"
    await connection.send_body(core.metrics.content_type, core.metrics.render())


async def method_not_allowed(
    methods: list[str], core: Core, run: Run, connection: Connection
) -> None:
    """Refuse a method that the path doesn't take."""
    if is_handshake(connection.request):
        raise no_websocket("The server, or a proxy in front of it, does not take WebSockets.")
    allowed = ", ".join(methods)
    message = f"This route takes {allowed}, not {connection.request.method}."
    raise GatewayError(405, message, code="method_not_allowed", headers={"allow": allowed})
