"""Health and metrics."""

from deepseek_asgi.exchange import Exchange
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.responder import Document
from deepseek_asgi.services import Services


async def health(services: Services, exchange: Exchange) -> JSON:
    # Neither the upstream nor the store is asked: restarting us would mend neither.
    return {"status": "ok"}


async def metrics(services: Services, exchange: Exchange) -> Document:
    collected = services.reporter.metrics
    assert collected, "this route exists only with the setting that makes them"
    return Document(collected.content_type, collected.render())
