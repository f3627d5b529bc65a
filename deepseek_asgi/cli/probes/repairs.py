"""The probe of a repair, which shows whether its difference still holds."""

import json

import msgspec

from deepseek_asgi.backends.base import UpstreamRequest
from deepseek_asgi.cli.probes.finding import Finding, is_refusal
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.pipeline import Pipeline
from deepseek_asgi.repairs.profiles import DEEPSEEK
from deepseek_asgi.repairs.rule import Rule

TOKEN_CAP = 64


async def probe(pipeline: Pipeline, rule: Rule, model: str) -> Finding:
    """Send a rule's example as it is, and then repaired."""
    if not (rule.refusal or rule.understood):
        return Finding(rule.name, "untested", "one reply can't show this")
    format = rule.formats[0]
    request = {format.token_cap_field: TOKEN_CAP, **rule.example_request(model)}
    # The standard library can write half a surrogate pair, which one example needs.
    as_given: JSON = {field: msgspec.Raw(json.dumps(value)) for field, value in request.items()}
    as_given["model"] = request["model"]
    draft = finish(pipeline.repairer.read(format, json.dumps(request).encode()))
    repaired = finish(pipeline.repairer.repair(draft, DEEPSEEK))
    # If the repair is the move to `/beta` itself, the example goes without it.
    beta = repaired.beta and not rule.name.endswith("-beta")

    outcome = await _send(pipeline, UpstreamRequest(format.path, as_given, beta))
    if isinstance(outcome, GatewayError):
        if not is_refusal(outcome):
            return Finding(rule.name, "unknown", outcome.message)
        detail = f"refused: {outcome.message[:100]}"
    elif rule.understood is None or _shows_understanding(rule, outcome):
        return Finding(rule.name, "gone", "the upstream takes the example as it is")
    else:
        detail = "answered, but not as asked"

    outcome = await _send(pipeline, UpstreamRequest(format.path, repaired.body, repaired.beta))
    if isinstance(outcome, GatewayError):
        detail = f"after the repair: {outcome.message[:200]}"
        return Finding(rule.name, "broken" if is_refusal(outcome) else "unknown", detail)
    return Finding(rule.name, "holds", detail)


async def _send(pipeline: Pipeline, request: UpstreamRequest) -> JSON | GatewayError:
    try:
        return await pipeline.fetch(request)
    except GatewayError as error:
        return error


def _shows_understanding(rule: Rule, reply: JSON) -> bool:
    try:
        return bool(rule.understood and rule.understood(reply))
    except (LookupError, TypeError, AttributeError):
        return False
