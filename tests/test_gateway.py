"""One `Gateway` behind a middleware, a router and the app's own calls."""

import subprocess
import sys

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from deepseek_asgi import (
    Caller,
    ConfigurationError,
    DeepSeekMiddleware,
    Gateway,
    allow_anyone,
    api_keys,
    create_app,
)
from tests.support.servers import eventually

FLASH = "deepseek-flash"


def test_all_three_share_the_store_the_limits_the_hooks_and_the_record(host, upstream):
    records, turns = [], []
    limits = {"*": {"requests_per_minute": 3}, "not-in-api-keys": {}}
    gateway = Gateway(on_usage=records.append, before=turns.append, callers=limits)
    app = FastAPI()
    app.add_middleware(DeepSeekMiddleware, auth=api_keys({"ann": "unused"}), gateway=gateway)
    app.include_router(gateway.router(caller=lambda: "ann"), prefix="/routed")

    @app.post("/own")
    async def own(previous: str):
        responses = gateway.openai("ann").responses
        return (
            await responses.create(model=FLASH, input="Three", previous_response_id=previous)
        ).id

    client = host(app)
    first = client.respond("One").json()["id"]
    body = {"model": FLASH, "input": "Two", "previous_response_id": first}
    second = client.http.post("/routed/responses", json=body).json()["id"]
    third = client.http.post("/own", params={"previous": second}).json()
    items = client.openai.responses.input_items.list(third, order="asc").data
    texts = [item.content[0].text for item in items if getattr(item, "role", "") == "user"]
    assert texts == [turn.user_text for turn in turns] == ["One", "Two", "Three"]
    assert client.respond().status_code == 429
    eventually(lambda: [record.route for record in records].count("responses") == 3)


def test_mounts_of_one_gateway_can_differ_in_where_and_what_they_serve(upstream):
    gateway = Gateway(prefix="/ai", routes=["models"])
    plain = TestClient(create_app(auth=allow_anyone, gateway=gateway))
    other = TestClient(create_app(auth=allow_anyone, gateway=gateway, prefix="", routes=["chat"]))
    assert [plain.get(path).status_code for path in ("/ai/models", "/ai/chat/completions")] == [
        200,
        404,
    ]
    assert [other.get(path).status_code for path in ("/models", "/chat/completions")] == [404, 405]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Gateway(auth=allow_anyone), "takes no auth"),
        (lambda: Gateway(send_timout=1), "Did you mean send_timeout"),
        (lambda: Gateway(isolate_callers=True, callers={"*": {"account": "all"}}), "the same one"),
        (lambda: Gateway(prefix="v1"), "prefix must be"),
        (lambda: Gateway(allowed_origins=["example.com"]), "allowed_origins"),
        (
            lambda: Gateway(routes=["embeddings"]),
            "Choose from: chat, responses, conversations, files, messages, completions, models",
        ),
        (lambda: Gateway().router(caller=Caller("ann")), "must be a FastAPI dependency"),
        (lambda: Gateway().openai(7), r"str\(user.id\)"),
        (lambda: create_app(gateway=Gateway()), "Say who may spend"),
        (lambda: create_app(auth=allow_anyone, gateway=Gateway), "must be a Gateway"),
        (
            lambda: create_app(auth=allow_anyone, gateway=Gateway(), before=print),
            "Give before to Gateway",
        ),
    ],
)
def test_a_wrong_set_up_is_named_at_once(build, message, upstream):
    with pytest.raises(ConfigurationError, match=message):
        build()


@pytest.mark.parametrize("name", ["chat", "chat/completions", "/chat/completions"])
def test_routes_that_are_left_out_stay_the_hosts(name, host):
    app = FastAPI()
    app.get("/v1/models")(lambda: "the host's")
    app.add_middleware(DeepSeekMiddleware, auth=allow_anyone, routes=[name])
    client = host(app)
    assert client.chat().status_code == 200
    assert client.http.get("/v1/models").json() == "the host's"
    for reply in (client.respond(), client.http.get("/v1/responses/a")):
        assert reply.json() == {"detail": "Not Found"}


def test_a_gateway_needs_none_of_the_optional_packages(upstream):
    program = (
        "import sys\n"
        "sys.modules.update(openai=None, fastapi=None, httpx2=None, opentelemetry=None)\n"
        "from deepseek_asgi import Gateway\n"
        "Gateway().openai('ann')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].endswith('pip install "deepseek-asgi[openai]".')
