"""Which paths are ours, and the endpoint for each."""

import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

from starlette.types import Scope

from deepseek_asgi.asgi import endpoints
from deepseek_asgi.asgi.connection import Connection
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.completions import COMPLETIONS
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.gateway import Gateway
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.settings import Settings


class Route(NamedTuple):
    """One method of one path. `name` is the `route` of its usage records."""

    name: str
    endpoint: Callable[[Gateway, Run, Connection], Awaitable[None]]
    # Whether it counts against the caller's quota.
    generates: bool = False
    # Whether it needs a caller.
    is_guarded: bool = True
    # Whether it is logged and counted.
    is_observed: bool = True


Methods: TypeAlias = Mapping[str, Route]


def _generating(format: Format) -> Methods:
    return {"POST": Route(format.name, partial(endpoints.generate, format), generates=True)}


_FIXED_PATHS: Mapping[str, Methods] = {
    CHAT.path: _generating(CHAT),
    RESPONSES.path: _generating(RESPONSES),
    COMPLETIONS.path: _generating(COMPLETIONS),
    "/models": {"GET": Route("models", endpoints.list_models)},
}
_PATH_PATTERNS: Mapping[str, Methods] = {
    r"/models/(.+)": {"GET": Route("models", endpoints.retrieve_model)},
    r"/responses/(?!compact$|input_tokens$)([^/]+)": {
        "GET": Route("stored_response", endpoints.retrieve_response),
        "DELETE": Route("stored_response", endpoints.delete_response),
    },
    r"/responses/([^/]+)/input_items": {
        "GET": Route("stored_response", endpoints.list_input_items)
    },
}


class Router:
    """Finds the route for a request."""

    def __init__(self, settings: Settings, has_host: bool) -> None:
        if not re.fullmatch(r"(/[^/?#\s]+)*/?", settings.prefix):
            raise ConfigurationError(
                f'prefix must be a path such as "/v1", or "", not {settings.prefix!r}.'
            )
        self._has_host = has_host
        self._prefix = settings.prefix.rstrip("/")
        self._fixed = {self._prefix + path: methods for path, methods in _FIXED_PATHS.items()}
        self._patterns = [(re.compile(path), methods) for path, methods in _PATH_PATTERNS.items()]
        if settings.healthz:
            health = Route("healthz", endpoints.health, is_guarded=False, is_observed=False)
            self._fixed["/healthz"] = {"GET": health, "HEAD": health}
        if settings.metrics:
            metrics = Route("metrics", endpoints.metrics, is_observed=False)
            self._fixed["/metrics"] = {"GET": metrics}

    def match(self, scope: Scope) -> tuple[Route, str] | None:
        """Return the route and the path's parameter, or None if the request is the host's."""
        path = scope["path"]
        root = scope.get("root_path", "").rstrip("/")
        # Most servers, but not all, have the root in the path.
        if root and path.startswith(root + "/"):
            path = path.removeprefix(root)
        method = scope["method"]
        if path in self._fixed:
            return _route_for(method, self._fixed[path]), ""
        if not path.startswith(self._prefix):
            return None
        for pattern, methods in self._patterns:
            found = pattern.fullmatch(path, len(self._prefix))
            # With another method this may be the host's own, such as /v1/models/NAME/predict.
            if found and (method in methods or not self._has_host):
                return _route_for(method, methods), found[1]
        return None


def _route_for(method: str, methods: Methods) -> Route:
    if method in methods:
        return methods[method]
    refuse = partial(endpoints.method_not_allowed, list(methods))
    return Route("wrong_method", refuse, is_guarded=False)
