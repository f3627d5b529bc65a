"""Which paths are ours."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from starlette.types import Scope

from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.exchange import Exchange
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.responder import Reply
from deepseek_asgi.routes import models, operations, responses
from deepseek_asgi.routes.chat import ChatGeneration
from deepseek_asgi.routes.generation import Generation
from deepseek_asgi.services import Services
from deepseek_asgi.settings import Settings


class Route(NamedTuple):
    name: str
    answer: Callable[[Services, Exchange], Awaitable[Reply]]
    # Whether it has a body, and counts against the caller's limits.
    generates: bool = False
    is_guarded: bool = True
    is_reported: bool = True


Methods = Mapping[str, Route]

_FIXED: Mapping[str, Methods] = {
    "/chat/completions": {"POST": Route("chat", ChatGeneration.answer, generates=True)},
    "/responses": {"POST": Route("responses", responses.ResponseGeneration.answer, generates=True)},
    "/completions": {"POST": Route("completions", Generation.answer, generates=True)},
    "/models": {"GET": Route("models", models.answer)},
}
_WITH_SUBJECT: Mapping[str, Methods] = {
    r"/models/(.+)": {"GET": Route("models", models.answer)},
    r"/responses/(?!compact$|input_tokens$)([^/]+)": {
        "GET": Route("stored_response", responses.retrieve),
        "DELETE": Route("stored_response", responses.delete),
    },
    r"/responses/([^/]+)/input_items": {"GET": Route("stored_response", responses.input_items)},
}


class Match(NamedTuple):
    methods: Methods
    subject: str = ""

    def route(self, method: str) -> Route:
        return self.methods.get(method) or Route("wrong_method", self._refuse, is_guarded=False)

    async def _refuse(self, services: Services, exchange: Exchange) -> JSON:
        allowed = ", ".join(self.methods)
        message = f"This route takes {allowed}, not {exchange.http.method}."
        raise GatewayError(405, message, code="method_not_allowed", headers={"allow": allowed})


class Router:
    def __init__(self, settings: Settings, is_alone: bool) -> None:
        self._is_alone = is_alone
        prefix = self._prefix = checked_prefix(settings.prefix)
        self._fixed = {prefix + path: Match(methods) for path, methods in _FIXED.items()}
        self._patterns = [(re.compile(path), methods) for path, methods in _WITH_SUBJECT.items()]
        if settings.healthz:
            health = Route("healthz", operations.health, is_guarded=False, is_reported=False)
            self._fixed["/healthz"] = Match({"GET": health, "HEAD": health})
        if settings.metrics:
            metrics = Route("metrics", operations.metrics, is_reported=False)
            self._fixed["/metrics"] = Match({"GET": metrics})

    def match(self, scope: Scope) -> Match | None:
        path, root = scope["path"], scope.get("root_path", "").rstrip("/")
        # Most servers, but not all, have the root in the path.
        if root and path.startswith(root + "/"):
            path = path[len(root) :]
        if fixed := self._fixed.get(path):
            return fixed
        if path.startswith(self._prefix):
            for pattern, methods in self._patterns:
                found = pattern.fullmatch(path, len(self._prefix))
                # With another method this may be the host's own, such as /v1/models/NAME/predict.
                if found and (self._is_alone or scope["method"] in methods):
                    return Match(methods, found[1])
        return None


def checked_prefix(prefix: str) -> str:
    if not re.fullmatch(r"(/[^/?#\s]+)*/?", prefix):
        raise ConfigurationError(f'prefix must be a path such as "/v1", or "", not {prefix!r}.')
    return prefix.rstrip("/")
