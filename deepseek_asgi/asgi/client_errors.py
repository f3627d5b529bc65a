"""Adapts an error's status, code or message to the client, so that it doesn't retry in vain.

The log, the metrics and usage records keep the error as it was raised.
"""

import re

from starlette.datastructures import Headers

from deepseek_asgi.errors import GatewayError, Restated

FAILED_DEPENDENCY = 424

# Clients stop at once on OpenAI's own code for an empty balance.
_CODES = {"upstream_out_of_credit": "insufficient_quota"}
# Codex ignores `x-should-retry`. It makes 30 requests on a 5xx, but 5 on a 503 with this code, and
# 6 on a 424.
_CODEX_CODES = _CODES | {
    "upstream_overloaded": "server_is_overloaded",
    "insufficient_system_resource": "server_is_overloaded",
}
# OpenAI's models, which many clients ask for unless they are told otherwise.
_OPENAI_MODEL = re.compile(r"(openai/)?(gpt-|chatgpt-|codex-|o\d+(-|$))", re.IGNORECASE)


def with_alias_hint(error: GatewayError, model: str) -> GatewayError:
    """Add a hint about aliases to a `model_not_found` error for one of OpenAI's models."""
    if error.code != "model_not_found" or not _OPENAI_MODEL.match(model):
        return error
    hinted = Restated(error, error.status, error.code)
    hinted.message = (
        f"{error.message} That is one of OpenAI's models. Name one of DeepSeek's, or have the "
        'gateway\'s owner map it in the aliases setting, as in {"gpt-*": "deepseek-flash"}.'
    )
    return hinted


def for_client(error: GatewayError, request_headers: Headers) -> GatewayError:
    """Return an error with the status and code that the request's client acts on."""
    # Every program that is built on Codex names itself in this header.
    is_codex = "originator" in request_headers
    codes = _CODEX_CODES if is_codex else _CODES
    status = error.status
    if is_codex and status >= 500 and status != 503:
        status = FAILED_DEPENDENCY
    code = codes.get(error.code or "", error.code)
    if (status, code) == (error.status, error.code):
        return error
    return Restated(error, status, code)
