"""`gateway.router`."""

from typing import Annotated

import openai
import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.security import HTTPBearer
from starlette.middleware.base import BaseHTTPMiddleware

from deepseek_asgi import Caller, Gateway, GatewayError, api_keys
from deepseek_asgi.testing import Reply
from tests.support.servers import ASK, eventually, read_until


@pytest.fixture(params=["plain", "wrapped"])
def routed(request, host):
    """Serve a router in a FastAPI app, which may have a `BaseHTTPMiddleware` around it."""

    def start(caller=lambda: "ann", prefix="/v1", routes=None, **keywords):
        records = []
        gateway = Gateway(on_usage=records.append, max_retries=0, **keywords)
        app = FastAPI()
        app.include_router(gateway.router(caller=caller, routes=routes), prefix=prefix)
        if request.param == "wrapped":
            app.add_middleware(BaseHTTPMiddleware, dispatch=lambda request, then: then(request))
        client = host(app)
        client.app, client.records = app, records
        return client

    return start


def test_it_serves_every_route(routed, upstream, stream):
    client = routed(aliases={"org/name": "deepseek-flash"})
    upstream.script("Chat.", "Response.", "Text.")
    assert client.turn(stream)[0].content == "Chat."
    response_id = client.respond().json()["id"]
    assert client.openai.responses.retrieve(response_id).output_text == "Response."
    assert len(client.openai.responses.input_items.list(response_id).data) == 1
    assert client.http.delete(f"/v1/responses/{response_id}").json()["deleted"]
    assert client.post("/completions", prompt="1,").json()["choices"][0]["text"] == "Text."
    assert client.openai.models.retrieve("org/name").id == "org/name"
    assert "org/name" in [model.id for model in client.openai.models.list()]


def test_dependencies_and_their_overrides_decide_the_caller(routed, upstream):
    def user(x_user: Annotated[str | None, Header()] = None):
        if x_user is None:
            raise HTTPException(401, "Log in.")
        return x_user

    async def caller(tenant: str, name: Annotated[str, Depends(user)]):
        return Caller(f"{tenant}/{name}")

    client = routed(caller, prefix="/{tenant}/v1")
    assert client.http.get("/acme/v1/models").json() == {"detail": "Log in."}
    client.http.get("/acme/v1/models/deepseek-flash", headers={"x-user": "ann"})
    client.app.dependency_overrides[user] = lambda: "test"
    client.http.get("/other/v1/models")
    eventually(lambda: {record.caller for record in client.records} == {"acme/ann", "other/test"})


def unpaid():
    raise GatewayError(402, "Pay first.")


@pytest.mark.parametrize(
    ("caller", "status"),
    [
        (lambda: None, 401),
        (lambda: 7, 401),
        (unpaid, 402),
        (Depends(lambda: "ann"), 200),
        (api_keys({"ann": "unused"}), 200),
        (api_keys({"ann": "other"}), 401),
    ],
)
def test_what_a_dependency_can_be_and_give(caller, status, routed):
    assert routed(caller).chat().status_code == status


def test_other_sites_pages_are_kept_out(routed):
    client = routed(allowed_origins=["https://*.example.com"])
    statuses = [
        client.http.get("/v1/models", headers={"origin": origin}).status_code
        for origin in ("https://app.example.com", "https://example.org")
    ]
    assert statuses == [200, 403]


def test_a_dependency_can_do_all_that_it_can_elsewhere(routed, stream):
    steps = []

    async def caller(request: Request, response: Response, tasks: BackgroundTasks):
        steps.append((await request.json())["model"])
        response.set_cookie("session", "renewed")
        tasks.add_task(steps.append, "background")
        yield "ann"
        steps.append("closed")

    reply = routed(caller, after=lambda turn, answer: steps.append("after")).chat(stream=stream)
    assert (reply.status_code, reply.cookies["session"]) == (200, "renewed")
    eventually(lambda: steps == ["deepseek-flash", "after", "background", "closed"])


def test_errors_are_ours_and_not_fastapis(routed, upstream, stream):
    client = routed(max_body_bytes=1000)
    assert client.http.post("/v1/responses", content=b"").json()["error"]["code"] == "invalid_json"
    assert client.chat(messages=5).json()["error"]["param"] == "messages"
    chunks = iter([b"x" * 600] * 3)
    assert client.http.post("/v1/responses", content=chunks).status_code == 413
    upstream.script(Reply("Busy.", status=503))
    assert client.chat(stream=stream).status_code == 503


def test_a_cut_stream_raises(routed, upstream):
    upstream.script(Reply("One two three", fault="cut", after=4))
    with pytest.raises(openai.APIError, match="cut off"):
        routed().streamed_text()


def test_a_client_that_leaves_closes_the_upstream_call(routed, upstream, stream):
    client = routed()
    upstream.script(Reply("One two three", reasoning="", fault="stall", after=2))
    with client.open_socket(stream=stream) as connection:
        eventually(lambda: upstream.requests)
        if stream:
            read_until(connection, b"One")
    eventually(lambda: upstream.requests[0].disconnected)
    assert eventually(lambda: client.records)[0].outcome == "cancelled"


@pytest.mark.parametrize("length", [None, 10_000], ids=["waiting", "uploading"])
def test_a_client_that_leaves_before_the_reply_logs_no_error(length, routed, upstream, caplog):
    client = routed()
    upstream.script(Reply(delay=600))
    with client.open_socket(length=length):
        eventually(lambda: length or upstream.requests)
    assert eventually(lambda: client.records)[0].error == "client_left"
    # By the next request's end, the first has left the host's middleware too.
    client.http.get("/v1/models")
    assert [each.message for each in caplog.records if each.levelname == "ERROR"] == []


def test_a_client_that_stops_reading_stops_the_upstream_and_is_dropped(routed, upstream):
    client = routed(send_timeout=0.5)
    upstream.script(Reply("word " * 300_000, reasoning=""))
    with client.open_socket(stream=True):
        assert eventually(lambda: client.records)[0].error == "client_stalled"
        eventually(lambda: upstream.requests[0].disconnected)


def test_the_docs_list_the_chosen_routes_with_examples_that_work(routed):
    def caller(token: Annotated[object, Depends(HTTPBearer())]):
        return "ann"

    client = routed(caller)
    paths = client.http.get("/openapi.json").json()["paths"]
    assert len(paths) == 10
    assert paths["/v1/models/{model}"]["get"]["parameters"][0]["name"] == "model"
    for name in ("chat/completions", "responses", "responses/compact", "completions"):
        path = f"/v1/{name}"
        operation = paths[path]["post"]
        assert operation["security"] == [{"HTTPBearer": []}]
        example = operation["requestBody"]["content"]["application/json"]["example"]
        assert client.http.post(path, json=example).status_code == 200
    with_conversations = routed(routes=["conversations"])
    path = "/v1/conversations/{conversation_id}/items"
    operation = with_conversations.http.get("/openapi.json").json()["paths"][path]["post"]
    path = path.format(conversation_id=with_conversations.openai.conversations.create().id)
    example = operation["requestBody"]["content"]["application/json"]["example"]
    item_id = with_conversations.http.post(path, json=example).json()["first_id"]
    assert with_conversations.http.get(f"{path}/{item_id}").json()["role"] == "user"
    only_chat = routed(routes=["chat"])
    assert list(only_chat.http.get("/openapi.json").json()["paths"]) == ["/v1/chat/completions"]
    assert (only_chat.chat(ASK).status_code, only_chat.respond().status_code) == (200, 404)
