"""The gateway's start-up and shutdown, which share the lifespan protocol with the host's."""

import logging

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deepseek_asgi.core import Core
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.state.store import StoreError

logger = logging.getLogger("deepseek_asgi")


async def check_store(core: Core) -> None:
    """Log what is amiss with the store, and raise `ConfigurationError` if it can never work."""
    try:
        for warning in await core.store.check() or ():
            logger.warning("%s", warning)
    except StoreError as error:
        logger.warning("Starting without the store, which may come up later: %s", error)


async def share_lifespan(
    host: ASGIApp, core: Core, scope: Scope, receive: Receive, send: Send
) -> None:
    """Pass the lifespan to the host, and answer it ourselves if the host has none, as in Django."""
    try:
        await check_store(core)
    except ConfigurationError as error:
        await fail_startup(error, receive, send)
    has_received = False
    has_sent = False

    async def receive_when_ready() -> Message:
        message = await receive()
        if message["type"] == "lifespan.shutdown":
            # Ahead of the host's shutdown, which may close what the hooks use.
            await core.finish_background()
        return message

    async def host_receive() -> Message:
        nonlocal has_received
        has_received = True
        return await receive_when_ready()

    async def host_send(message: Message) -> None:
        nonlocal has_sent
        if message["type"].startswith("lifespan.shutdown"):
            await core.aclose()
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
        await receive_when_ready()
        await host_send({"type": "lifespan.shutdown.complete"})


async def fail_startup(error: Exception, receive: Receive, send: Send) -> None:
    """Stop the server from starting."""
    # A server takes a bare exception for "no lifespan here", and starts all the same.
    await receive()
    await send({"type": "lifespan.startup.failed", "message": f"deepseek-asgi: {error}"})
    raise error
