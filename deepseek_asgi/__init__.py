"""One line gives any ASGI app an OpenAI API that DeepSeek answers."""

from deepseek_asgi.auth import allow_anyone, api_keys, host_user, local_only, own_keys
from deepseek_asgi.backends.prompt import PromptBackend
from deepseek_asgi.caller import Caller
from deepseek_asgi.client import DeepSeekClient
from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.gateway import Gateway
from deepseek_asgi.hooks import Answer, Turn
from deepseek_asgi.middleware import DeepSeekMiddleware, create_app
from deepseek_asgi.pipeline.failover import Failover
from deepseek_asgi.pipeline.quotas import Spending
from deepseek_asgi.state.memory import MemoryStore
from deepseek_asgi.state.postgres import PostgresStore
from deepseek_asgi.state.redis import RedisStore
from deepseek_asgi.state.sqlite import SQLiteStore
from deepseek_asgi.usage.record import Usage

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
