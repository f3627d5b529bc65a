"""One line gives any ASGI app an OpenAI API that DeepSeek answers."""

from importlib import import_module
from typing import TYPE_CHECKING

from deepseek_asgi.auth import allow_anyone, api_keys, host_user, local_only, own_keys
from deepseek_asgi.caller import Caller
from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.gateway import Gateway
from deepseek_asgi.middleware import DeepSeekMiddleware, create_app
from deepseek_asgi.pipeline.failover import Failover
from deepseek_asgi.pipeline.quotas import Spending
from deepseek_asgi.state.memory import MemoryStore
from deepseek_asgi.usage.record import Usage

# A plain mount uses none of these, so each is imported when it is first asked for.
_LAZY_MODULES = {
    "Answer": "deepseek_asgi.hooks",
    "DeepSeekClient": "deepseek_asgi.client",
    "PostgresStore": "deepseek_asgi.state.postgres",
    "PromptBackend": "deepseek_asgi.backends.prompt",
    "RedisStore": "deepseek_asgi.state.redis",
    "SQLiteStore": "deepseek_asgi.state.sqlite",
    "Turn": "deepseek_asgi.hooks",
}

if TYPE_CHECKING:
    from deepseek_asgi.backends.prompt import PromptBackend
    from deepseek_asgi.client import DeepSeekClient
    from deepseek_asgi.hooks import Answer, Turn
    from deepseek_asgi.state.postgres import PostgresStore
    from deepseek_asgi.state.redis import RedisStore
    from deepseek_asgi.state.sqlite import SQLiteStore
else:
    # Hidden from type checkers, which would otherwise accept any misspelled name.
    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY_MODULES[name]), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY_MODULES]


__all__ = [
    "Answer",
    "Caller",
    "ConfigurationError",
    "DeepSeekClient",
    "DeepSeekMiddleware",
    "Failover",
    "Gateway",
    "GatewayError",
    "MemoryStore",
    "PostgresStore",
    "PromptBackend",
    "RedisStore",
    "SQLiteStore",
    "Spending",
    "Turn",
    "Usage",
    "allow_anyone",
    "api_keys",
    "create_app",
    "host_user",
    "local_only",
    "own_keys",
]
