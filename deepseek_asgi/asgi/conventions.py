"""What a route's clients expect around an answer: its pings, its id and its errors."""

from collections.abc import Callable
from typing import NamedTuple

from starlette.datastructures import Headers

from deepseek_asgi.asgi.client_errors import for_client
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats import sse


class Conventions(NamedTuple):
    """One vendor's conventions."""

    ping: bytes
    # The headers that carry the request's id.
    id_headers: tuple[str, ...]
    # Given an error, the request's headers and its id, returns the error to send.
    restate: Callable[[GatewayError, Headers, str | None], GatewayError]


def _for_openai(error: GatewayError, headers: Headers, request_id: str | None) -> GatewayError:
    return for_client(error, headers)


def _for_anthropic(error: GatewayError, headers: Headers, request_id: str | None) -> GatewayError:
    from deepseek_asgi.formats.messages.errors import AnthropicError

    return AnthropicError(error, request_id)


OPENAI = Conventions(sse.PING, ("x-request-id",), _for_openai)
ANTHROPIC = Conventions(
    sse.frame_named([{"type": "ping"}]), ("x-request-id", "request-id"), _for_anthropic
)
