"""The gateway's start-up and shutdown, which share the lifespan protocol with the host's."""

import logging

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.gateway import Gateway
from deepseek_asgi.state.store import StoreError

logger = logging.getLogger("deepseek_asgi")


async def share_lifespan(
    host: ASGIApp, gateway: Gateway, scope: Scope, receive: Receive, send: Send
) -> None:
    """Pass the lifespan to the host, and answer it ourselves if the host has none, as in Django."""
    try:
        for warning in await gateway.store.check() or ():
            logger.warning("%s", warning)
    except StoreError as error:
        logger.warning("Starting without the store, which may come up later: %s", error)
    except ConfigurationError as error:
        await fail_startup(error, receive, send)
    has_received = False
    has_sent = False

    async def host_receive() -> Message:
        nonlocal has_received
        has_received = True
        return await receive()

    async def host_send(message: Message) -> None:
        nonlocal has_sent
        if message["type"].startswith("lifespan.shutdown"):
            await gateway.aclose()
        await send(message)
        has_sent = True

    try:
        await host(scope, host_receive, host_send)
    except Exception:
        if has_received or has_sent:
            raise
    if not (has_received or has_sent):
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await host_send({"type": "lifespan.shutdown.complete"})


async def fail_startup(error: Exception, receive: Receive, send: Send) -> None:
    """Stop the server from starting."""
    # A server takes a bare exception for "no lifespan here", and starts all the same.
    await receive()
    await send({"type": "lifespan.startup.failed", "message": f"deepseek-asgi: {error}"})
    raise error
