"""A wrong setting is refused at once, with a message that names it."""

import pytest
from prometheus_client import CollectorRegistry
from starlette.applications import Starlette
from starlette.testclient import TestClient

from deepseek_asgi import (
    ConfigurationError,
    DeepSeekClient,
    DeepSeekMiddleware,
    RedisStore,
    allow_anyone,
    create_app,
)
from tests.support.servers import ASK


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"base_url": "http://localhost:port"}, "base_url .* must look like"),
        ({"profile": "openai"}, "profile"),
        ({"max_retries": 3}, "max_retries"),
        ({"responses_via_chat": "no"}, "responses_via_chat"),
    ],
)
def test_a_client_checks_its_own_arguments(keywords, message):
    with pytest.raises(ConfigurationError, match=message):
        DeepSeekClient("key", **keywords)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (
            {"upstreams": [{"base_url": "http://127.0.0.1:1", "api_key_variable": "NO_SUCH_KEY"}]},
            "Upstream 1 has no key: set NO_SUCH_KEY",
        ),
        (
            {"upstreams": [{"base_url": "http://127.0.0.1:1"}]},
            "Upstream 1 has no key: give its api_key_variable",
        ),
        (
            {"aliases": {"fast": {"model": "deepseek-flash", "stream": True}}},
            "'fast' can't give a default for stream",
        ),
    ],
)
def test_upstreams_and_aliases_are_checked(keywords, message):
    with pytest.raises(ConfigurationError, match=message):
        create_app(auth=allow_anyone, api_key="key", **keywords)


def test_two_gateways_can_not_share_a_registry(upstream):
    registry = CollectorRegistry()
    create_app(auth=allow_anyone, registry=registry)
    with pytest.raises(ConfigurationError, match="a Prometheus registry of its own"):
        create_app(auth=allow_anyone, registry=registry)


def test_a_middleware_that_is_made_at_import_raises_there(upstream):
    with pytest.raises(ConfigurationError, match="prefix"):
        DeepSeekMiddleware(Starlette(), auth=allow_anyone, prefix="v1")


def test_with_no_lifespan_each_request_raises(upstream):
    app = Starlette()
    app.add_middleware(DeepSeekMiddleware, auth=allow_anyone, prefix="v1")
    with pytest.raises(ConfigurationError, match="prefix"):
        TestClient(app).post("/v1/chat/completions", json={"messages": ASK})


def test_a_store_of_a_later_format_stops_the_start(upstream, redis):
    redis.call("SET", "ours:format", 99)
    app = create_app(auth=allow_anyone, store=RedisStore(redis.url, prefix="ours"))
    with pytest.raises(ConfigurationError, match="99"), TestClient(app):
        pass
