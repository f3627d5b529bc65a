import logging
import threading
from typing import Annotated
from uuid import UUID

import pytest
from fastapi import Depends, Header, Security
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.testclient import TestClient

from deepseek_asgi import (
    Caller,
    ConfigurationError,
    DeepSeekClient,
    DeepSeekMiddleware,
    allow_anyone,
    api_keys,
    create_app,
    host_user,
    local_only,
    own_keys,
)
from deepseek_asgi.testing import Reply
from tests.support.servers import eventually, read_until

KEYS = api_keys({"web": "web-key", "batch": "batch-key"})
SECRET = "sk-0123456789abcdefQZ7X"


def test_a_key_names_its_caller_and_never_goes_upstream(serve, upstream):
    gateway = serve(auth=KEYS, api_key=SECRET)
    assert gateway.chat(key="batch-key").status_code == 200
    assert eventually(lambda: gateway.records)[0].caller == "batch"
    assert upstream.requests[0].headers["authorization"] == f"Bearer {SECRET}"
    assert "batch-key" not in str(upstream.requests[0].headers)


@pytest.mark.parametrize(
    "header", ["", "Bearer", "Bearer web-ke", "Basic web-key", "Bearer wéb-key"]
)
def test_a_wrong_key_is_a_401(header, serve, upstream):
    reply = serve(auth=KEYS).http.get("/v1/models", headers={"authorization": header.encode()})
    assert (reply.status_code, reply.json()["error"]["code"]) == (401, "invalid_api_key")


@pytest.mark.parametrize("header", ["x-api-key", "api-key"])
@pytest.mark.parametrize("authorization", ["", "Bearer <missing API key>"])
def test_a_key_may_be_in_anthropics_or_azures_header(header, authorization, serve, upstream):
    def ask(gateway, key):
        body = {"model": "deepseek-flash", "input": "Hello"}
        headers = {header: key, "authorization": authorization}
        return gateway.http.post("/v1/responses", json=body, headers=headers)

    gateway = serve(auth=KEYS)
    assert [ask(gateway, key).status_code for key in ("web-ke", "web-key")] == [401, 200]
    assert eventually(lambda: gateway.records)[0].caller == "web"
    assert "web-key" not in str(upstream.requests[0].headers)

    assert ask(serve(auth=own_keys), SECRET).status_code == 200
    assert upstream.requests[1].headers["authorization"] == f"Bearer {SECRET}"


def test_of_several_keys_the_first_right_one_counts(serve):
    gateway = serve(auth=KEYS)
    for count, bearer in enumerate(["placeholder", "batch-key"], start=1):
        headers = {"authorization": f"Bearer {bearer}", "x-api-key": "web-key"}
        assert gateway.http.get("/v1/models", headers=headers).status_code == 200
        eventually(lambda count=count: len(gateway.records) == count)
    assert [record.caller for record in gateway.records] == ["web", "batch"]


def test_the_key_is_checked_before_the_body_is_read(serve):
    with serve(auth=KEYS).open_socket(key="wrong", length=1_000_000) as connection:
        assert read_until(connection, b"\r\n").startswith(b"HTTP/1.1 401")


@pytest.mark.parametrize(
    "keys", [{}, {"a": ""}, {"a": None}, {"": "k"}, {"a": "k", "b": "k"}, ["k"]]
)
def test_unusable_keys_are_refused_at_once(keys):
    with pytest.raises(ConfigurationError):
        api_keys(keys)


@pytest.mark.parametrize(
    "reply",
    [
        Reply("Authentication Fails, Your api key: ****QZ7X is invalid", status=401),
        Reply(f"Bad header: Bearer {SECRET}", status=400),
        Reply(status=500, body=b"key ...QZ7X broke us"),
        Reply("Your api key: ****QZ7X", fault="error", after=2),
    ],
)
def test_no_part_of_deepseeks_key_reaches_a_reply_or_the_log(
    reply, serve, upstream, stream, caplog
):
    caplog.set_level(logging.DEBUG)
    gateway = serve(api_key=SECRET)
    upstream.script(reply)
    answer = gateway.chat(stream=stream)
    eventually(lambda: gateway.records)
    assert '"error"' in answer.text
    assert "QZ7X" not in f"{answer.text} {answer.headers} {caplog.text} {gateway.records}"


def test_no_repr_holds_a_key(upstream):
    app = create_app(auth=KEYS, api_key=SECRET)
    gateway = app._gateway_app.core
    parts = [app, vars(gateway), vars(gateway.pipeline), vars(DeepSeekClient(SECRET)), KEYS]
    shown = repr([*parts, Caller("a", deepseek_key=SECRET)])
    assert "QZ7X" not in shown
    assert "web-key" not in shown


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("identity", "status"),
    [
        ("ann", 200),
        (Caller("ann"), 200),
        *((each, 401) for each in (None, "", True, 1, b"a", {"id": "a"})),
    ],
)
def test_own_function_admits_only_a_caller_or_an_id(identity, status, is_async, upstream):
    async def identify(request):
        return identity

    client = TestClient(create_app(auth=identify if is_async else lambda request: identity))
    assert client.get("/v1/models").status_code == status


def test_a_sync_function_does_not_block_other_requests(serve):
    second_arrived = threading.Event()

    def identify(request):
        if request.url.path.endswith("models"):
            second_arrived.set()
        return "ann" if second_arrived.wait(30) else None

    gateway = serve(auth=identify)
    with gateway.open_socket() as first:
        assert gateway.http.get("/v1/models").status_code == 200
        assert read_until(first, b"\r\n").startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize(
    ("error", "status"), [(HTTPException(403, "No plan."), 403), (KeyError(), 500)]
)
def test_a_function_that_raises_admits_nobody(error, status, serve, upstream):
    def identify(request):
        raise error

    reply = serve(auth=identify).chat()
    assert (reply.status_code, set(reply.json()), len(upstream.requests)) == (status, {"error"}, 0)


class Careless:
    identity = "eve"

    def is_authenticated(self):
        return False


class Cookies(AuthenticationBackend):
    async def authenticate(self, connection):
        name = connection.cookies.get("user")
        return name and (AuthCredentials(), Careless() if name == "eve" else SimpleUser(name))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"cookie": "user=ann"}, 200),
        ({"cookie": "user=ann", "origin": "http://testserver"}, 200),
        ({"cookie": "user=ann", "origin": "https://friend.example"}, 200),
        ({"cookie": "user=ann", "origin": "https://other.example"}, 403),
        ({"cookie": "user=ann", "origin": "http://testserver:3000"}, 403),
        ({"cookie": "user=ann", "origin": "null"}, 403),
        ({"cookie": "user=eve"}, 401),
        ({}, 401),
    ],
)
def test_host_user_needs_a_login_and_a_known_origin(headers, status, upstream):
    ours = Middleware(
        DeepSeekMiddleware, auth=host_user, allowed_origins=["https://friend.example/"]
    )
    app = Starlette(middleware=[Middleware(AuthenticationMiddleware, backend=Cookies()), ours])
    assert TestClient(app).get("/v1/models", headers=headers).status_code == status


def test_host_user_refuses_where_the_host_has_no_login(serve):
    assert "AuthenticationMiddleware" in serve(auth=host_user).chat().json()["error"]["message"]


@pytest.mark.parametrize(
    ("auth", "status"),
    [(KEYS, 200), (allow_anyone, 403), (local_only, 403), (lambda request: "a", 403)],
)
def test_only_a_checked_key_excuses_a_foreign_origin(auth, status, serve):
    gateway = serve("web-key", auth=auth)
    assert (
        gateway.http.get("/v1/models", headers={"origin": "https://a.example"}).status_code
        == status
    )


@pytest.mark.parametrize(
    ("peer", "headers", "status"),
    [
        ("127.0.0.1", {"host": "localhost:8000"}, 200),
        ("::1", {"host": "[::1]:8000"}, 200),
        ("::ffff:127.0.0.1", {"host": "127.0.0.1"}, 200),
        ("192.0.2.1", {"host": "localhost"}, 403),
        ("127.0.0.1", {"host": "rebound.example:8000"}, 403),
        ("127.0.0.1", {"host": "127.0.0.1.example"}, 403),
        ("127.0.0.1", {"host": "localhost", "x-forwarded-for": "127.0.0.1"}, 403),
        ("127.0.0.1", {"host": "localhost", "x-forwarded-proto": "https"}, 403),
        ("127.0.0.1", {"host": "localhost", "forwarded": "for=192.0.2.1"}, 403),
    ],
)
def test_local_only(peer, headers, status, upstream):
    client = TestClient(create_app(auth=local_only), client=(peer, 1))
    assert client.get("/v1/models", headers=headers).status_code == status


def test_own_keys_are_forwarded_and_never_stored(serve, upstream, monkeypatch, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "deepseek_asgi")
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    gateway = serve(SECRET, auth=own_keys, store=f"sqlite:///{tmp_path}/db")
    conversation_id = gateway.chat().json()["conversation_id"]
    assert upstream.requests[0].headers["authorization"] == f"Bearer {SECRET}"
    assert gateway.chat(conversation_id=conversation_id).status_code == 200
    assert gateway.chat(conversation_id=conversation_id, key="sk-another").status_code == 404
    assert gateway.http.get("/v1/models", headers={"authorization": ""}).status_code == 401
    assert all(b"QZ7X" not in file.read_bytes() for file in tmp_path.glob("db*"))
    assert "QZ7X" not in f"{caplog.text} {gateway.records}"


@pytest.mark.parametrize(
    ("status", "ours", "code"), [(401, 401, "invalid_api_key"), (402, 429, "insufficient_quota")]
)
def test_with_own_keys_an_account_fault_is_the_callers(status, ours, code, serve, upstream):
    upstream.script(Reply(status=status))
    reply = serve(SECRET, auth=own_keys).chat()
    assert (reply.status_code, reply.json()["error"]["code"]) == (ours, code)
    assert " your " in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("origin", "status"),
    [
        ("https://app.example.com", 200),
        ("https://a.B.example.com", 200),
        ("http://tenant.localhost:3000", 200),
        ("https://example.com", 403),
        ("http://app.example.com", 403),
        ("https://app.example.com:8443", 403),
        ("https://badexample.com", 403),
        ("https://app.example.com.evil.test", 403),
        ("https://evil.test/.example.com", 403),
        ("https://app.exampleXcom", 403),
        ("null", 403),
    ],
)
def test_a_wildcard_admits_a_sites_subdomains(origin, status, serve):
    gateway = serve(allowed_origins=["https://*.example.com", "http://*.localhost:3000"])
    assert gateway.http.get("/v1/models", headers={"origin": origin}).status_code == status


@pytest.mark.parametrize(
    "entry", ["https://*", "https://*.com", "https://a*.example.com", "*.example.com"]
)
def test_a_wildcard_for_more_than_one_site_is_refused(entry, upstream):
    with pytest.raises(ConfigurationError, match="allowed_origins"):
        create_app(auth=allow_anyone, allowed_origins=[entry])


def test_the_command_answers_cors_for_a_wildcard(command):
    http = command("--allow-origin", "https://*.example.com").http
    for origin, status in (("https://app.example.com", 200), ("https://example.org", 400)):
        headers = {"origin": origin, "access-control-request-method": "POST"}
        assert http.options("/v1/responses", headers=headers).status_code == status


@pytest.mark.parametrize("identity", [7, 0, UUID(int=7), True, None, False, ""])
def test_a_result_of_the_wrong_type_is_logged_with_the_mend(identity, serve, caplog):
    assert serve(auth=lambda request: identity).chat().status_code == 401
    is_a_refusal = identity is None or identity is False or identity == ""
    logged = [each.message for each in caplog.records if each.levelname == "ERROR"]
    assert len(logged) == (not is_a_refusal)
    assert all(
        f"type {type(identity).__name__}" in each and "str(user.id)" in each for each in logged
    )


def by_default(user=Depends(print)): ...  # noqa: B008
def by_annotation(user: Annotated[str, Depends(print)]): ...
def by_string(request, user: "Annotated[str, Security(print)]" = ""): ...
def by_header(authorization: Annotated[str, Header()]): ...
def by_count(request, database): ...


@pytest.mark.parametrize(
    "auth", [by_default, by_annotation, by_string, by_header, by_count, Depends(print)]
)
def test_a_function_that_needs_depends_points_to_the_router(auth, upstream):
    with pytest.raises(ConfigurationError, match=r"router\(caller="):
        create_app(auth=auth)
