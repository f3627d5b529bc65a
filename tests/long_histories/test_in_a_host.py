"""The two routes in a host app, which may have had them before we did."""

import pytest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

from deepseek_asgi import DeepSeekMiddleware, allow_anyone

PATHS = ["/responses/compact", "/responses/input_tokens"]


async def echo(request):
    return PlainTextResponse(b"the host got " + await request.body())


async def reads_and_declines(scope, receive, send):
    """As Django does."""
    assert scope["type"] == "http"
    await Request(scope, receive).body()
    await PlainTextResponse("Not Found", 404)(scope, receive, send)


@pytest.mark.parametrize("path", PATHS)
def test_the_hosts_own_route_is_not_shadowed(path, host, upstream):
    app = Starlette(routes=[Route(f"/v1{path}", echo, methods=["POST", "PUT"])])
    client = host(DeepSeekMiddleware(app, auth=allow_anyone))
    for method in ("POST", "PUT"):
        assert client.http.request(method, f"/v1{path}", content="this").text == "the host got this"


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "app", [Starlette(), Starlette(routes=[Route("/{page:path}", echo)]), reads_and_declines]
)
def test_a_host_that_lacks_the_route_gets_ours(app, path, host, upstream):
    client = host(DeepSeekMiddleware(app, auth=allow_anyone, max_body_bytes=500_000))
    assert client.post(path, input="a" * 300_000).json()["object"].startswith("response.")
    assert client.post(path, input="a" * 900_000).status_code == 413


def test_a_route_that_is_named_is_not_offered_to_a_host_that_answers_everything(host, upstream):
    app = Starlette(routes=[Route("/{page:path}", echo, methods=["POST"])])
    client = host(DeepSeekMiddleware(app, auth=allow_anyone, routes=["responses/compact"]))
    assert client.post(PATHS[0], input="Hi").json()["object"] == "response.compaction"
    assert client.post(PATHS[1], input="Hi").text.startswith("the host")


def test_the_404_of_a_hosts_own_route_is_its_answer(host, upstream):
    async def no_such_thread(request):
        raise HTTPException(404, "No such thread")

    app = Starlette(routes=[Route(f"/v1{PATHS[0]}", no_such_thread, methods=["POST"])])
    client = host(DeepSeekMiddleware(app, auth=allow_anyone))
    assert client.post(PATHS[0], input="Hi").text == "No such thread"


def test_a_mounted_router_that_lacks_the_route_gets_ours(host, upstream):
    ours = Middleware(DeepSeekMiddleware, auth=allow_anyone)
    client = host(Starlette(routes=[Mount("", routes=[Route("/a", echo)], middleware=[ours])]))
    assert client.post(PATHS[0], input="Hi").json()["object"] == "response.compaction"
