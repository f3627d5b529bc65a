"""Who gets a socket, and where."""

import asyncio
import logging

import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.routing import Mount, WebSocketRoute

from deepseek_asgi import (
    ConfigurationError,
    DeepSeekMiddleware,
    Gateway,
    allow_anyone,
    api_keys,
    create_app,
    local_only,
    own_keys,
)
from tests.support.servers import eventually

UNAVAILABLE = (426, "websocket_unavailable")


def test_a_key_is_taken_from_the_headers_and_never_the_url(serve, connect, refusal, caplog):
    caplog.set_level(logging.INFO, "deepseek_asgi")
    gateway = serve(auth=api_keys({"web": "s3cret"}))
    assert refusal(gateway, "/v1/responses?api-key=s3cret") == (401, "invalid_api_key")
    eventually(lambda: "401 refused websocket error=invalid_api_key" in caplog.text)
    connect(gateway, headers={"authorization": "Bearer s3cret"}).response()
    [record] = eventually(lambda: gateway.records)
    assert record.caller == "web"


def test_a_callers_own_key_goes_upstream(serve, upstream, connect):
    connect(serve(auth=own_keys), headers={"x-api-key": "sk-mine"}).response()
    assert upstream.requests[0].headers["authorization"] == "Bearer sk-mine"


def test_other_sites_pages_are_refused(serve, connect, refusal):
    gateway = serve(auth=local_only, allowed_origins=["https://app.example.com"])
    assert refusal(gateway, origin="https://other.example") == (403, "origin_not_allowed")
    assert refusal(gateway, headers={"x-forwarded-for": "192.0.2.1"}) == (403, "access_denied")
    for origin in (gateway.origin, "https://app.example.com"):
        connect(gateway, origin=origin).response()


@pytest.mark.parametrize("later", [None, "bob"])
def test_an_owners_function_gets_a_request_at_each_turn(serve, connect, refusal, later):
    sessions = {"abc": "ann"}

    def auth(request):
        assert isinstance(request, Request)
        assert (request.method, request.url.scheme) == ("GET", "http")
        if "session" not in request.cookies:
            raise HTTPException(402, "Pay first.")
        return sessions[request.cookies["session"]]

    gateway = serve(auth=auth)
    assert refusal(gateway) == (402, None)
    socket = connect(gateway, headers={"cookie": "session=abc"})
    socket.response()
    sessions["abc"] = later
    assert socket.error() == (401, "access_denied")
    assert socket.close_code() == 1008


def test_erasing_a_caller_reaches_what_its_socket_keeps(host, connect):
    gateway = Gateway()
    socket = connect(host(create_app(auth=allow_anyone, gateway=gateway)))
    earlier = socket.response(store=False)["id"]
    asyncio.run(gateway.erase("anyone"))
    assert socket.error(previous_response_id=earlier) == (404, "previous_response_not_found")
    socket.response(previous_response_id=socket.response(store=False)["id"])


def test_a_hosts_own_socket_is_shadowed_only_if_routes_says_so(host, connect):
    async def greet(websocket):
        await websocket.accept()
        await websocket.send_json({"from": "host"})

    own = Starlette(
        routes=[WebSocketRoute(path, greet) for path in ("/v1/responses", "/responses")]
    )
    for routes in (None, ["responses"]):
        client = host(DeepSeekMiddleware(own, auth=allow_anyone, routes=routes))
        assert connect(client).receive() == {"from": "host"}
    client = host(DeepSeekMiddleware(own, auth=allow_anyone, routes=["websocket"]))
    connect(client).response()
    assert connect(client, "/responses").receive() == {"from": "host"}


def test_an_app_of_its_own_serves_with_and_without_v1(host, connect):
    client = host(Starlette(routes=[Mount("/ai", create_app(auth=allow_anyone))]))
    for path in ("/ai/v1/responses", "/ai/responses"):
        connect(client, path).response()


def test_an_upgrade_that_has_no_route_gets_426(serve, refusal):
    assert refusal(serve(routes=["responses"])) == UNAVAILABLE
    assert refusal(serve(), "/v1/realtime") == UNAVAILABLE


@pytest.mark.parametrize("library", ["none"], indirect=True)
def test_a_server_or_proxy_without_websockets_gets_426(host, refusal):
    client = host(DeepSeekMiddleware(Starlette(), auth=allow_anyone))
    assert refusal(client) == UNAVAILABLE
    through_proxy = client.http.get("/v1/responses", headers={"sec-websocket-key": "AAAA"})
    assert through_proxy.status_code == 426
    assert client.http.get("/v1/responses").status_code == 405


def test_a_server_that_cannot_send_a_refusals_body_still_refuses(host, refusal):
    gateway = create_app(auth=api_keys({"web": "s3cret"}))

    async def without_extensions(scope, receive, send):
        await gateway({**scope, "extensions": None}, receive, send)

    assert refusal(host(without_extensions)) == (403, None)


def test_the_router_leaves_the_socket_to_a_middleware(host, connect):
    gateway = Gateway()
    with pytest.raises(ConfigurationError, match="DeepSeekMiddleware"):
        gateway.router(caller=lambda: "ann", routes=["responses", "websocket"])

    app = FastAPI()
    app.include_router(gateway.router(caller=lambda: "ann"), prefix="/v1")
    app.add_middleware(
        DeepSeekMiddleware, gateway=gateway, auth=lambda request: "ann", routes=["websocket"]
    )
    client = host(app)
    connect(client).response(previous_response_id=client.respond().json()["id"])
