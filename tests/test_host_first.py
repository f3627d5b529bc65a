"""A route that the host app is offered first."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount, Router

from deepseek_asgi import DeepSeekMiddleware, allow_anyone


def test_the_refusal_of_a_mounted_routers_own_route_reaches_the_client(host):
    async def refuse(scope, receive, send):
        raise HTTPException(403, "Not for you.")

    router = Router([Mount("/v1/responses", refuse)])
    app = Starlette(routes=[Mount("", DeepSeekMiddleware(router, auth=allow_anyone))])
    reply = host(app).post("/responses/compact", input="Hello")
    assert (reply.status_code, reply.text) == (403, "Not for you.")
