"""A mistake in a public class's arguments is named at once, with how to put it right."""

import sys
from types import SimpleNamespace

import pytest
from starlette.requests import Request

from deepseek_asgi import (
    Caller,
    ConfigurationError,
    DeepSeekClient,
    Gateway,
    GatewayError,
    MemoryStore,
    PromptBackend,
    RedisStore,
    host_user,
)
from tests.support.samples import user

CLIENT = SimpleNamespace(stream=lambda prompt, conversation_id=None: ["Seven."])


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: Caller("ann", deepseek_key=""), "deepseek_key is empty"),
        (lambda: Caller("ann", deepseek_key="sk-1\n"), "deepseek_key is empty or is not a key"),
        (lambda: MemoryStore(max_bytes=0), "max_bytes must be a number of bytes above 0, not 0"),
        (lambda: MemoryStore(max_bytes="1G"), "not '1G'"),
        (lambda: RedisStore("localhost:6379"), "looks like redis://localhost:6379/0"),
        (lambda: PromptBackend(CLIENT.stream), "needs an object with a method stream"),
        (lambda: PromptBackend(CLIENT, models="mine"), r"as in models=\['mine'\]"),
        (lambda: PromptBackend(CLIENT, first_token_timeout=0), "first_token_timeout must be"),
    ],
)
def test_a_wrong_argument_is_named(make, said):
    with pytest.raises(ConfigurationError, match=said):
        make()


def test_redis_without_its_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis.asyncio.connection", None)
    with pytest.raises(ConfigurationError, match=r'pip install "deepseek-asgi\[redis\]"'):
        RedisStore("redis://127.0.0.1:1")


def test_a_variable_that_is_not_json_is_named(upstream, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_ASGI_ALIASES", "fast=deepseek-flash")
    with pytest.raises(ConfigurationError, match="DEEPSEEK_ASGI_ALIASES must be JSON"):
        Gateway()


async def test_the_plain_client_refuses_a_conversation_id(upstream):
    async with DeepSeekClient() as client:
        with pytest.raises(GatewayError, match="Send the whole history") as raised:
            await client.chat(model="deepseek-flash", messages=[user()], conversation_id="c")
    assert (raised.value.status, raised.value.param) == (400, "conversation_id")
    assert len(upstream.requests) == 0


async def test_export_names_what_a_users_own_store_lacks(upstream):
    memory = MemoryStore()
    methods = ("get", "put", "delete", "erase", "check", "aclose")
    store = SimpleNamespace(**{name: getattr(memory, name) for name in methods})
    async with Gateway(store=store) as gateway:
        with pytest.raises(ConfigurationError, match="has `keys` and `logs`"):
            await gateway.export("ann")


@pytest.mark.parametrize(("username", "caller_id"), [("ann", "ann"), ("", None)])
def test_a_hosts_user_needs_a_name_that_is_not_empty(username, caller_id):
    logged_in = SimpleNamespace(is_authenticated=True, identity="", username=username)
    assert host_user(Request({"type": "http", "user": logged_in})) == caller_id
