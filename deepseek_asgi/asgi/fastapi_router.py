"""The gateway's routes as a FastAPI `APIRouter`. It is imported only by `Gateway.router`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from deepseek_asgi.asgi import openapi
from deepseek_asgi.asgi.access import Admission, is_fastapi_marker
from deepseek_asgi.asgi.conventions import ANTHROPIC, OPENAI
from deepseek_asgi.asgi.handler import Handler
from deepseek_asgi.asgi.lifespan import check_store
from deepseek_asgi.asgi.routing import WEBSOCKET, Path, Route, chosen_groups, chosen_paths
from deepseek_asgi.caller import Caller
from deepseek_asgi.core import Core
from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.settings import Settings


def make_router(core: Core, settings: Settings, dependency: Any) -> APIRouter:
    """Return a router whose callers are the results of a dependency, bare or in `Depends`."""
    depends = dependency if is_fastapi_marker(dependency) else Depends(dependency)
    function = getattr(depends, "dependency", None)
    if not callable(function):
        raise ConfigurationError(
            "caller must be a FastAPI dependency that returns a Caller, a caller's id or None."
        )
    if WEBSOCKET in chosen_groups(settings.routes, has_host=True):
        # FastAPI gives a WebSocket's dependencies no `Request`, which its own security ones need.
        raise ConfigurationError(
            "The router can't serve websocket. Give it routes= without that, and add "
            'DeepSeekMiddleware with gateway=gateway, an auth and routes=["websocket"].'
        )
    admission = Admission(function, settings.allowed_origins)
    handler = Handler(core, settings)

    @asynccontextmanager
    async def lifespan(app: object) -> AsyncIterator[None]:
        await check_store(core)
        try:
            yield
            await core.finish_background()
        finally:
            await core.aclose()

    def endpoint_for(path: Path, route: Route) -> Callable[..., Awaitable[Response]]:
        async def endpoint(
            request: Request, response: Response, identity: Annotated[object, depends]
        ) -> Response:
            async def identify(request: Request) -> Caller:
                admission.check_origin(request)
                return admission.caller_for(identity)

            path_params = tuple(request.path_params[each] for each in openapi.parameters_of(path))
            serve = partial(handler.handle, (route, path_params), identify)
            return _GatewayResponse(serve, request, response)

        return endpoint

    router = APIRouter(tags=[openapi.TAG], lifespan=lifespan)
    for path in chosen_paths(settings.routes, has_host=True):
        for method, route in path.methods.items():
            route_class = _AnthropicRoute if route.conventions is ANTHROPIC else _Route
            router.add_api_route(
                path.template,
                endpoint_for(path, route),
                methods=[method],
                route_class_override=route_class,
                **openapi.operation(method, path),
            )
    return router


class _Route(APIRoute):
    """A route on which a dependency can refuse with `GatewayError`, as `auth` can."""

    conventions = OPENAI

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        solve_and_call = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                return await solve_and_call(request)
            except GatewayError as raised:
                error = self.conventions.restate(raised, request.headers, None)
                return JSONResponse(error.envelope(), error.status, error.headers)

        return handle


class _AnthropicRoute(_Route):
    conventions = ANTHROPIC


class _GatewayResponse(Response):
    """A response that serves the whole request when FastAPI sends it.

    That gives the run the ASGI connection from start to end, as under the middleware.
    `shared` is the response on which dependencies have set their headers and cookies.
    """

    def __init__(
        self,
        serve: Callable[[Scope, Receive, Send], Awaitable[None]],
        request: Request,
        shared: Response,
    ) -> None:
        super().__init__()
        self.raw_headers = list(shared.headers.raw)
        self._serve = serve
        self._request = request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Through the request, which has kept the body if a dependency has read it.
        body = self._request.stream()
        has_more = True

        async def receive_body_first() -> Message:
            nonlocal has_more
            if not has_more:
                return await receive()
            try:
                piece = await anext(body)
            except ClientDisconnect:
                has_more = False
                return {"type": "http.disconnect"}
            # The stream ends with an empty piece.
            has_more = bool(piece)
            return {"type": "http.request", "body": piece, "more_body": has_more}

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], *self.raw_headers]}
            await send(message)

        await self._serve(scope, receive_body_first, send_with_headers)
        if self.background is not None:
            await self.background()
