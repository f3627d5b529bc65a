"""The model list: the upstream's, and the owner's aliases."""

from deepseek_asgi.backends.protocol import Call, fetch
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.exchange import Exchange
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.models import model_entry, read_models
from deepseek_asgi.quotas import may_use
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.responder import Reply
from deepseek_asgi.services import Services


async def answer(services: Services, exchange: Exchange) -> Reply:
    return _retrieve(services, exchange) if exchange.subject else _list(services, exchange)


async def _list(services: Services, exchange: Exchange) -> JSON:
    upstream = await _upstream_models(services, exchange)
    aliases = [name for name in services.policy.aliases if not set(name) & set("*?[")]
    entries = (_entry(services, exchange, upstream, name) for name in [*upstream, *aliases])
    return {"object": "list", "data": list({each["id"]: each for each in entries if each}.values())}


async def _retrieve(services: Services, exchange: Exchange) -> JSON:
    name = exchange.subject
    if entry := _entry(services, exchange, await _upstream_models(services, exchange), name):
        return entry
    message = f"The model {name[:200]!r} does not exist, or you may not use it."
    raise GatewayError(404, message, code="model_not_found", param="model")


async def _upstream_models(services: Services, exchange: Exchange) -> dict[str, JSON]:
    for attempt in services.backend.attempts(exchange.context):
        with attempt as upstream:
            reply = await fetch(
                services.slots.around(upstream), Call("/models", None, exchange.context)
            )
            return {model["id"]: model for model in read_models(reply)}
    raise AssertionError("the last attempt raises")


def _entry(
    services: Services, exchange: Exchange, upstream: dict[str, JSON], name: str
) -> JSON | None:
    draft = Draft(CHAT, {"model": name}, services.policy)
    target = services.repairs.resolve_model(draft, services.backend.naming_profile).body["model"]
    if not may_use(exchange.caller, target) or (target == name and name not in upstream):
        return None
    return {**(upstream.get(target) or upstream.get(name) or model_entry(name)), "id": name}
