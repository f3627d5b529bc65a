"""Which paths are ours, and the endpoint for each."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

from starlette.types import Scope

from deepseek_asgi.asgi import endpoints
from deepseek_asgi.asgi.connection import Connection
from deepseek_asgi.asgi.conventions import ANTHROPIC, OPENAI, Conventions
from deepseek_asgi.asgi.endpoints import conversations, files, long_histories, responses
from deepseek_asgi.core import Core
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.completions import COMPLETIONS
from deepseek_asgi.formats.ids import RESPONSE_ID
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.settings import Settings

Endpoint: TypeAlias = Callable[[Core, Run, Connection], Awaitable[responses.Continuation | None]]


class Route(NamedTuple):
    """One method of one path. `name` is the `route` of its usage records."""

    name: str
    endpoint: Endpoint
    # Whether it counts against the caller's quota.
    generates: bool = False
    # Whether it needs a caller.
    is_guarded: bool = True
    # Whether it is logged and counted.
    is_observed: bool = True
    # Whether a host app is asked first. A route that joins one of the default groups must be so.
    yields_to_host: bool = False
    conventions: Conventions = OPENAI


Methods: TypeAlias = Mapping[str, Route]
# A route, and the parameters of its path.
Match: TypeAlias = tuple[Route, tuple[str, ...]]


class Path(NamedTuple):
    """One path under the prefix."""

    # The name under which `routes` picks it.
    group: str
    template: str
    methods: Methods
    # For a path with parameters: a regular expression, whose groups are those parameters.
    pattern: str | None = None
    # A narrower one for use in a host app, which may have the same route for ids of its own.
    guest_pattern: str | None = None


def _generating(format: Format) -> Path:
    route = Route(format.name, partial(endpoints.generate, format), generates=True)
    return Path(format.name, format.path, {"POST": route})


def _stored_response(**methods: Endpoint) -> Methods:
    return {method: Route("stored_response", each) for method, each in methods.items()}


def _conversations(**methods: Endpoint) -> Methods:
    return {method: Route("conversations", each) for method, each in methods.items()}


def _files(**methods: Endpoint) -> Methods:
    return {method: Route("files", each) for method, each in methods.items()}


def _anthropic(template: str, route: Route) -> Path:
    return Path("messages", template, {"POST": route._replace(conventions=ANTHROPIC)})


PATHS = (
    _generating(CHAT),
    _generating(RESPONSES),
    Path(
        "responses",
        "/responses/compact",
        {"POST": Route("compact", long_histories.compact, generates=True, yields_to_host=True)},
    ),
    Path(
        "responses",
        "/responses/input_tokens",
        {"POST": Route("input_tokens", long_histories.count_input_tokens, yields_to_host=True)},
    ),
    Path(
        "responses",
        "/responses/{response_id}",
        _stored_response(GET=responses.retrieve, DELETE=responses.delete),
        r"/responses/(?!compact$|input_tokens$)([^/]+)",
    ),
    Path(
        "responses",
        "/responses/{response_id}/input_items",
        _stored_response(GET=responses.list_input_items),
        r"/responses/([^/]+)/input_items",
    ),
    Path(
        "responses",
        "/responses/{response_id}/cancel",
        _stored_response(POST=responses.cancel),
        r"/responses/([^/]+)/cancel",
        guest_pattern=rf"/responses/({RESPONSE_ID.pattern})/cancel",
    ),
    Path(
        "conversations",
        "/conversations",
        _conversations(GET=conversations.list_recent, POST=conversations.create),
    ),
    Path(
        "conversations",
        "/conversations/{conversation_id}",
        _conversations(
            GET=conversations.retrieve, POST=conversations.update, DELETE=conversations.delete
        ),
        r"/conversations/([^/]+)",
    ),
    Path(
        "conversations",
        "/conversations/{conversation_id}/items",
        _conversations(GET=conversations.list_items, POST=conversations.create_items),
        r"/conversations/([^/]+)/items",
    ),
    Path(
        "conversations",
        "/conversations/{conversation_id}/items/{item_id}",
        _conversations(GET=conversations.retrieve_item, DELETE=conversations.delete_item),
        r"/conversations/([^/]+)/items/([^/]+)",
    ),
    Path(
        "files",
        "/files",
        {**_files(GET=files.list_files), "POST": Route("files", files.upload, generates=True)},
    ),
    Path(
        "files",
        "/files/{file_id}",
        _files(GET=files.retrieve, DELETE=files.delete),
        r"/files/([^/]+)",
    ),
    Path("files", "/files/{file_id}/content", _files(GET=files.content), r"/files/([^/]+)/content"),
    _anthropic("/messages", Route("messages", endpoints.create_message, generates=True)),
    _anthropic("/messages/count_tokens", Route("count_tokens", endpoints.count_message_tokens)),
    _generating(COMPLETIONS),
    Path("models", "/models", {"GET": Route("models", endpoints.list_models)}),
    Path(
        "models",
        "/models/{model:path}",
        {"GET": Route("models", endpoints.retrieve_model)},
        r"/models/(.+)",
    ),
)
# What a host app gets unless `routes` says otherwise. It never grows, or it would shadow the host.
DEFAULT_GROUPS = ("chat", "responses", "completions", "models")

# The group that is WebSocket mode on `/responses`. It has no path for HTTP.
WEBSOCKET = "websocket"


def chosen_paths(routes: Iterable[str] | None, has_host: bool) -> list[Path]:
    """Return the paths that `routes` names."""
    groups = chosen_groups(routes, has_host)
    return [path for path in PATHS if path.group in groups]


def chosen_groups(routes: Iterable[str] | None, has_host: bool) -> set[str]:
    """Return the groups that `routes` names. A group goes by its name, or by its first path."""
    groups = {path.group: path.group for path in PATHS} | {WEBSOCKET: WEBSOCKET}
    if routes is None:
        routes = DEFAULT_GROUPS if has_host else groups
    by_name = groups | {path.template.strip("/"): path.group for path in PATHS if not path.pattern}
    chosen = set()
    for name in routes:
        if name.strip("/") not in by_name:
            raise ConfigurationError(f"routes has {name!r}. Choose from: {', '.join(groups)}.")
        chosen.add(by_name[name.strip("/")])
    return chosen


class RouteTable:
    """Finds the route for a request."""

    def __init__(self, settings: Settings, has_host: bool) -> None:
        if not re.fullmatch(r"(/[^/?#\s]+)*/?", settings.prefix):
            raise ConfigurationError(
                f'prefix must be a path such as "/v1", or "", not {settings.prefix!r}.'
            )
        self._has_host = has_host
        prefix = settings.prefix.rstrip("/")
        self._prefixes = [prefix]
        if prefix.endswith("/v1") and not has_host:
            # DeepSeek serves both, so its clients' base URLs come with and without it.
            self._prefixes.append(prefix.removesuffix("/v1"))
        self._websocket_paths: list[str] = []
        if WEBSOCKET in chosen_groups(settings.routes, has_host):
            self._websocket_paths = [each + RESPONSES.path for each in self._prefixes]
        self._fixed: dict[str, Methods] = {}
        self._patterns: list[tuple[re.Pattern[str], Methods]] = []
        named = {name.strip("/") for name in settings.routes or ()}
        for path in chosen_paths(settings.routes, has_host):
            if not has_host or path.template.strip("/") in named:
                path = _taken_outright(path)
            if path.pattern:
                pattern = path.guest_pattern if has_host and path.guest_pattern else path.pattern
                self._patterns.append((re.compile(pattern), path.methods))
            else:
                self._fixed |= {each + path.template: path.methods for each in self._prefixes}
        if settings.healthz:
            health = Route("healthz", endpoints.health, is_guarded=False, is_observed=False)
            self._fixed["/healthz"] = {"GET": health, "HEAD": health}
        if settings.metrics:
            metrics = Route("metrics", endpoints.metrics, is_observed=False)
            self._fixed["/metrics"] = {"GET": metrics}

    def match(self, scope: Scope) -> Match | None:
        """Return the route and the path's parameters, or None if the request is the host's."""
        path = _path_below_root(scope)
        method = scope["method"]
        if path in self._fixed:
            return _route_for(method, self._fixed[path]), ()
        prefix = next(filter(path.startswith, self._prefixes), None)
        if prefix is None:
            return None
        for pattern, methods in self._patterns:
            found = pattern.fullmatch(path, len(prefix))
            # With another method this may be the host's own, such as /v1/models/NAME/predict.
            if found and (method in methods or not self._has_host):
                return _route_for(method, methods), found.groups()
        return None

    def takes_websocket(self, scope: Scope) -> bool:
        """Return whether a WebSocket is ours, and not the host's."""
        return _path_below_root(scope) in self._websocket_paths


def _taken_outright(path: Path) -> Path:
    routes = {method: each._replace(yields_to_host=False) for method, each in path.methods.items()}
    return path._replace(methods=routes)


def _path_below_root(scope: Scope) -> str:
    path: str = scope["path"]
    root = scope.get("root_path", "").rstrip("/")
    # Most servers, but not all, have the root in the path.
    if root and path.startswith(root + "/"):
        return path.removeprefix(root)
    return path


def _route_for(method: str, methods: Methods) -> Route:
    if method in methods:
        return methods[method]
    refuse = partial(endpoints.method_not_allowed, list(methods))
    yields_to_host = all(route.yields_to_host for route in methods.values())
    return Route(
        "wrong_method",
        refuse,
        is_guarded=False,
        yields_to_host=yields_to_host,
        conventions=next(iter(methods.values())).conventions,
    )
