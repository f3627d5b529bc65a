"""A guest in any host."""

import itertools
import sys
from contextlib import asynccontextmanager

import anyio
import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.testclient import TestClient

from deepseek_asgi import (
    ConfigurationError,
    DeepSeekMiddleware,
    PromptBackend,
    allow_anyone,
    api_keys,
    create_app,
)
from deepseek_asgi.testing import Reply
from tests.support.servers import ASK, events_of, eventually

BODY = {"model": "deepseek-flash", "messages": ASK}
OURS = Middleware(DeepSeekMiddleware, auth=allow_anyone)


class Silent:
    def stream(self, prompt, conversation_id=None):
        return []


async def host_page(request):
    return PlainTextResponse("the host")


def starlette_app(*outer, **keywords):
    routes = [Route("/{path:path}", host_page, methods=["GET", "POST"])]
    return Starlette(routes=routes, middleware=[*outer, OURS], **keywords)


def fastapi_app():
    app = FastAPI()
    app.add_route("/{path:path}", host_page, methods=["GET", "POST"])
    app.add_middleware(DeepSeekMiddleware, auth=allow_anyone)
    return app


def django_app():
    from django.conf import settings
    from django.core.asgi import get_asgi_application
    from django.http import HttpResponse
    from django.urls import re_path

    class Urls:
        urlpatterns = (re_path("", lambda request: HttpResponse("the host")),)

    if not settings.configured:
        settings.configure(ROOT_URLCONF=Urls, ALLOWED_HOSTS=["*"], LOGGING_CONFIG=None)
    return DeepSeekMiddleware(get_asgi_application(), auth=allow_anyone)


def bare_app():
    async def app(scope, receive, send):
        assert scope["type"] == "http"
        await PlainTextResponse("the host")(scope, receive, send)

    return DeepSeekMiddleware(app, auth=allow_anyone)


async def pass_on(request, call_next):
    return await call_next(request)


HOSTS = {
    "starlette": starlette_app,
    "fastapi": fastapi_app,
    "django": django_app,
    "bare": bare_app,
    "cors": lambda: starlette_app(Middleware(CORSMiddleware, allow_origins=["https://a.example"])),
    "gzip": lambda: starlette_app(Middleware(GZipMiddleware, minimum_size=1)),
    "base-http": lambda: starlette_app(Middleware(BaseHTTPMiddleware, dispatch=pass_on)),
}


@pytest.mark.parametrize("name", HOSTS)
def test_serves_its_routes_and_leaves_the_rest_to_the_host(name, host, upstream):
    # With the lifespan on, a host that has none would stop uvicorn unless we answered for it.
    client = host(HOSTS[name](), lifespan="on")
    upstream.script("Whole.", "In a stream.", Reply("Cut off here", fault="reset", after=4))

    assert client.sdk_chat().choices[0].message.content == "Whole."
    assert client.streamed_text() == "In a stream."
    assert events_of(client.chat(stream=True))[-1]["error"]["code"] == "upstream_cut_short"
    for path in ("/", "/v1/users", "/healthz", "/metrics", "/v1/models/", "/v10/models"):
        assert client.http.get(path).text == "the host"
    assert client.http.post("/v1/models/resnet/predict").text == "the host"


@pytest.mark.parametrize("name", HOSTS)
def test_a_client_that_leaves_closes_the_upstream_call_in_any_host(name, host, upstream, stream):
    upstream.script(Reply(fault="stall", after=1))
    with host(HOSTS[name]()).open_socket(stream=stream):
        eventually(lambda: upstream.requests)
    eventually(lambda: upstream.requests[0].disconnected)


def test_cors_outside_adds_its_headers_to_our_replies(host, stream):
    cors = Middleware(CORSMiddleware, allow_origins=["https://a.example"])
    ours = Middleware(DeepSeekMiddleware, auth=allow_anyone, allowed_origins=["https://a.example"])
    reply = host(Starlette(middleware=[cors, ours])).http.post(
        "/v1/chat/completions",
        json={**BODY, "stream": stream},
        headers={"origin": "https://a.example"},
    )
    assert reply.status_code == 200
    assert reply.headers["access-control-allow-origin"] == "https://a.example"


@pytest.mark.parametrize(
    ("mount", "prefix", "base"), [("/ai", "/v1", "/ai/v1"), ("/v1", "", "/v1")]
)
def test_works_under_a_mount(mount, prefix, base, host):
    client = host(Starlette(routes=[Mount(mount, create_app(auth=allow_anyone, prefix=prefix))]))
    assert (
        events_of(client.http.post(f"{base}/chat/completions", json={**BODY, "stream": True}))[-1]
        == "[DONE]"
    )
    assert client.http.get(f"{base}/models/deepseek-flash").json()["id"] == "deepseek-flash"
    assert client.http.get(f"{base}/embeddings").json()["error"]["code"] == "unknown_url"


@pytest.mark.parametrize("root_path", ["/proxy", "/v"])
def test_works_with_a_root_path_that_is_in_the_path_or_not(root_path, host):
    assert host(starlette_app(), root_path=root_path).chat().status_code == 200
    app = fastapi_app()
    app.root_path = root_path
    assert host(app).chat().status_code == 200


def test_works_under_testclient_without_with_which_makes_a_loop_for_each_request(upstream, stream):
    client = TestClient(starlette_app())
    for text in ("One.", "Two."):
        upstream.script(text)
        assert text in client.post("/v1/chat/completions", json={**BODY, "stream": stream}).text


def test_the_hosts_lifespan_and_websockets_are_untouched(upstream):
    steps = []

    @asynccontextmanager
    async def lifespan(app):
        steps.append("start")
        yield {"greeting": "from the lifespan"}
        steps.append("end")

    async def greet(socket):
        await socket.accept()
        await socket.send_text(socket.state.greeting)
        await socket.close()

    routes = [WebSocketRoute("/v1/chat/completions", greet)]
    with TestClient(Starlette(routes=routes, middleware=[OURS], lifespan=lifespan)) as client:
        assert client.post("/v1/chat/completions", json=BODY).status_code == 200
        with client.websocket_connect("/v1/chat/completions") as socket:
            assert socket.receive_text() == "from the lifespan"
    assert steps == ["start", "end"]


def test_the_hosts_own_body_limit_gives_our_envelope(host):
    client = host(starlette_app(max_body_size=100))
    reply = client.http.post("/v1/chat/completions", content=iter([b" " * 200]))
    assert reply.status_code == 413


@pytest.mark.parametrize(
    ("keywords", "variables", "fix"),
    [
        ("", {}, 'auth=api_keys({"web": "s3cret"})'),
        ("auth=allow_anyone", {"DEEPSEEK_API_KEY": None}, "set DEEPSEEK_API_KEY"),
        ("auth=allow_anyone, prefx='/ai'", {}, "Did you mean prefix?"),
    ],
)
def test_a_wrong_setting_stops_uvicorn_with_the_fix(
    keywords, variables, fix, upstream, spawn, tmp_path
):
    (tmp_path / "broken.py").write_text(
        "from deepseek_asgi import *\nfrom starlette.applications import Starlette\n"
        f"app = Starlette()\napp.add_middleware(DeepSeekMiddleware, {keywords})\n"
    )
    process = spawn(sys.executable, "-m", "uvicorn", "broken:app", "--port", 0, **variables)
    assert process.popen.wait(30) == 3
    assert fix in process.output


@pytest.mark.parametrize(
    ("keywords", "named"),
    [
        ({"prefix": "v1"}, "prefix"),
        ({"base_url": "api.deepseek.com"}, "base_url"),
        ({"base_url": "https://name:word@127.0.0.1"}, "base_url"),
        ({"api_key": "sk-a b"}, "api_key"),
        ({"send_timeout": -1}, "send_timeout"),
        ({"profile": "openai"}, "use deepseek or generic"),
        ({"store": "mysql://127.0.0.1"}, "store must be"),
        ({"store": object()}, "store must be"),
        ({"backend": object()}, "PromptBackend"),
        ({"backend": PromptBackend(Silent()), "responses_via_chat": True}, "each DeepSeekClient"),
        ({"on_usage": 1}, "on_usage"),
        ({"auth": {"web": "s3cret"}}, "api_keys"),
        ({"allowed_origins": ["example.com"]}, "https://app.example.com"),
        ({"allowed_origins": ["*"]}, "only where callers need a key"),
        ({"allowed_origins": "https://a.example"}, "allowed_origins"),
        ({"disabled_repairs": ["nothing"]}, "no repair called 'nothing'"),
        ({"aliases": {"gpt-*": {"temperature": 1}}}, "needs a model"),
        ({"aliases": {"gpt-*": {"model": "a", "n": "two"}}}, "bad default"),
        ({"callers": {"web": {"request_per_minute": 1}}}, "request_per_minute"),
        (
            {"auth": api_keys({"web": "k"}), "callers": {"wbe": {}}},
            "'wbe', but the callers are: web",
        ),
        ({"upstreams": [{"base_url": "http://127.0.0.1:1"}]}, "unset base_url"),
        ({"prices": {"as_of": "2027-01-01", "models": {}, "peak_hours": [24]}}, "peak_hours"),
        ({"offline": True}, "deepseek-asgi serve"),
    ],
)
async def test_create_app_raises_on_a_wrong_setting(keywords, named, upstream):
    with pytest.raises(ConfigurationError) as raised:
        create_app(**{"auth": allow_anyone, **keywords})
    assert named in str(raised.value)


def test_keywords_outrank_the_environment(serve, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_ASGI_CONVERSATIONS", "off")
    monkeypatch.setenv("DEEPSEEK_ASGI_PORT", "tcp://127.0.0.1:8000")
    monkeypatch.setenv("DEEPSEEK_ASGI_SERVICE_HOST", "set by Kubernetes")
    assert serve().chat().json()["conversation_id"] is None
    assert serve(conversations=True).chat().json()["conversation_id"]


@pytest.mark.parametrize("afterwards", ["repeats", "raises"])
def test_works_inside_middleware_that_has_read_the_body(afterwards, host, upstream, stream):
    inner = create_app(auth=allow_anyone)

    async def replaying(scope, receive, send):
        body, calls = await Request(scope, receive).body(), itertools.count()

        async def again():
            assert next(calls) < (1000 if afterwards == "repeats" else 1)
            return {"type": "http.request", "body": body}

        await inner(scope, again, send)
        replaying.calls = next(calls)

    upstream.script(Reply("Fine.", queue=0.1))
    assert host(replaying, lifespan="off").turn(stream)[0].content == "Fine."
    assert eventually(lambda: getattr(replaying, "calls", 0)) < 1000


def test_no_event_overtakes_a_status_line_that_a_ping_released(host, upstream):
    inner = create_app(auth=allow_anyone, ping_interval=0.05)

    async def slow_to_start(scope, receive, send):
        async def delayed(message):
            await anyio.sleep(0.5 if message["type"] == "http.response.start" else 0)
            await send(message)

        await inner(scope, receive, delayed)

    upstream.script(Reply("Fine.", queue=0.2))
    assert host(slow_to_start, lifespan="off").streamed_text() == "Fine."


def test_only_an_app_of_its_own_serves_without_v1(serve, host):
    alone = serve()
    assert alone.http.post("/chat/completions", json=BODY).status_code == 200
    assert alone.http.get("/models/deepseek-flash").json()["id"] == "deepseek-flash"
    assert serve(prefix="/private").http.get("/models").status_code == 404
    assert host(starlette_app()).http.post("/chat/completions", json=BODY).text == "the host"


def test_the_404_for_embeddings_says_that_deepseek_has_none(gateway):
    assert "DeepSeek has no embeddings" in gateway.post("/embeddings", input="Hi").text
    assert "files" in gateway.post("/audio/speech").text


@pytest.mark.parametrize(
    ("model", "is_openais"), [("gpt-5.2", True), ("o3-mini", True), ("olmo", False)]
)
def test_a_missing_model_of_openais_points_to_aliases(gateway, upstream, model, is_openais):
    upstream.answer = lambda request: Reply("Model Not Exist", status=400)
    for reply in (gateway.chat(model=model), gateway.http.get(f"/v1/models/{model}")):
        error = reply.json()["error"]
        assert (reply.status_code, error["code"]) == (404, "model_not_found")
        assert ("aliases" in error["message"]) is is_openais
