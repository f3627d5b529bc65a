"""Our start and end, alongside the host's."""

import logging

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.services import Services
from deepseek_asgi.state.store import StoreError

logger = logging.getLogger("deepseek_asgi")


async def share_lifespan(
    host: ASGIApp, services: Services, scope: Scope, receive: Receive, send: Send
) -> None:
    """Pass the lifespan to the host, and answer it ourselves if the host has none, as in Django."""
    try:
        await services.store.check()
    except StoreError as error:
        logger.warning("Starting without the store, which may come up later: %s", error)
    except ConfigurationError as error:
        await fail_startup(error, receive, send)
    has_received = has_answered = False

    async def noting_receive() -> Message:
        nonlocal has_received
        has_received = True
        return await receive()

    async def closing_send(message: Message) -> None:
        nonlocal has_answered
        if message["type"].startswith("lifespan.shutdown"):
            await services.aclose()
        await send(message)
        has_answered = True

    try:
        await host(scope, noting_receive, closing_send)
    except Exception:
        if has_received or has_answered:
            raise
    if not (has_received or has_answered):
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await closing_send({"type": "lifespan.shutdown.complete"})


async def fail_startup(error: Exception, receive: Receive, send: Send) -> None:
    # A server takes a bare exception for "no lifespan here", and starts all the same.
    await receive()
    await send({"type": "lifespan.startup.failed", "message": f"deepseek-asgi: {error}"})
    raise error
