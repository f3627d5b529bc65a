"""Whether the differences that the repairs assume still hold, by sending each rule's example."""

import json
from typing import Literal

import msgspec
from msgspec import Struct

from deepseek_asgi.backends.protocol import Call, Context, fetch
from deepseek_asgi.client import DeepSeekClient
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.profiles import DEEPSEEK
from deepseek_asgi.repairs.rule import ASK, Rule
from deepseek_asgi.repairs.table import TABLE, Repairs

TOKEN_CAP = 64


class Finding(Struct):
    name: str
    # `gone`: the upstream now takes the example. `broken`: it refuses even the repaired one.
    result: Literal["holds", "gone", "broken", "unknown", "untested"]
    detail: str


async def run(client: DeepSeekClient, model: str) -> list[Finding]:
    """Raises if even a plain request fails, since every refusal would then mean nothing."""
    await client.chat(model=model, messages=[ASK], max_tokens=1)
    return [await _probe(client, rule, model) for rule in TABLE]


async def _probe(client: DeepSeekClient, rule: Rule, model: str) -> Finding:
    if not (rule.refusal or rule.understood):
        return Finding(rule.name, "untested", "one reply can't show this")
    wire_format = rule.formats[0]
    request = {wire_format.token_cap_field: TOKEN_CAP, **rule.example_request(model)}
    # The standard library can write half a surrogate pair, which one example needs.
    as_given: JSON = {field: msgspec.Raw(json.dumps(value)) for field, value in request.items()}
    as_given["model"] = request["model"]
    repairs = Repairs(Policy())
    draft = repairs.read(wire_format, json.dumps(request).encode())
    repaired = repairs.repair(repairs.resolve_model(draft, DEEPSEEK), DEEPSEEK)
    beta = repaired.beta and not rule.name.endswith("-beta")

    outcome = await _send(client, Call(wire_format.path, as_given, Context(), beta))
    if isinstance(outcome, GatewayError):
        if outcome.status not in (400, 404):
            return Finding(rule.name, "unknown", outcome.message)
        detail = f"refused: {outcome.message[:100]}"
    elif rule.understood is None or _shows_understanding(rule, outcome):
        return Finding(rule.name, "gone", "the upstream takes the example as it is")
    else:
        detail = "answered, but not as asked"

    outcome = await _send(client, Call(wire_format.path, repaired.body, Context(), repaired.beta))
    if isinstance(outcome, GatewayError):
        result: Literal["broken", "unknown"] = (
            "broken" if outcome.status in (400, 404) else "unknown"
        )
        return Finding(rule.name, result, f"after the repair: {outcome.message[:200]}")
    return Finding(rule.name, "holds", detail)


async def _send(client: DeepSeekClient, call: Call) -> JSON | GatewayError:
    try:
        return await fetch(client, call)
    except GatewayError as error:
        return error


def _shows_understanding(rule: Rule, reply: JSON) -> bool:
    try:
        return bool(rule.understood and rule.understood(reply))
    except (LookupError, TypeError, AttributeError):
        return False
