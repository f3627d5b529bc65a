"""The middleware in a host app, with keys. The host sets up no logging."""

from starlette.applications import Starlette
from starlette.middleware import Middleware

from benchmarks.speed import KEY
from deepseek_asgi import DeepSeekMiddleware, api_keys


def create_app() -> Starlette:
    return Starlette(middleware=[Middleware(DeepSeekMiddleware, auth=api_keys({"bench": KEY}))])
