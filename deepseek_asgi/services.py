"""The parts that outlive a request, put together from the settings."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from deepseek_asgi.auth import Auth, Gate, own_keys
from deepseek_asgi.backends.failover import Failover
from deepseek_asgi.backends.prompt import PromptBackend
from deepseek_asgi.backends.protocol import Backend
from deepseek_asgi.backends.text_completion import TextCompletionClient
from deepseek_asgi.client import DeepSeekClient
from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.formats import shapes
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.overload import BodyBudget, Slots
from deepseek_asgi.quotas import Quotas
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.table import Repairs
from deepseek_asgi.settings import Settings
from deepseek_asgi.state.conversations import Conversations
from deepseek_asgi.state.memory import MemoryStore
from deepseek_asgi.state.reasoning import ReasoningMemory
from deepseek_asgi.state.redis import RedisStore
from deepseek_asgi.state.sqlite import SQLiteStore
from deepseek_asgi.state.store import Store
from deepseek_asgi.usage.hook import Hook, OnUsage
from deepseek_asgi.usage.reporter import Reporter
from deepseek_asgi.validation import Validator

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from deepseek_asgi.usage.metrics import Metrics

# With `own_keys` every call carries its caller's key, so this one is never sent.
_NO_KEY_OF_OURS = "unused"


class Services:
    def __init__(
        self,
        settings: Settings,
        *,
        auth: Auth | None,
        backend: Backend | Failover | None = None,
        store: Store | None = None,
        on_usage: OnUsage | None = None,
        registry: "CollectorRegistry | None" = None,
    ) -> None:
        self.settings = settings
        self.gate = Gate(auth, settings.allowed_origins)
        self.policy = policy_for(settings)
        self.repairs = Repairs(self.policy)
        self.validator = Validator()
        if backend is None:
            backend = backend_for(settings, auth, os.environ)
        self.backend = backend if isinstance(backend, Failover) else Failover([backend])
        self.bodies = BodyBudget(settings)
        self.slots = Slots(settings)
        hook = None if on_usage is None else Hook(on_usage)
        self.reporter = Reporter(settings, hook, self._metrics(registry))
        # Last, so that a wrong setting leaves no file behind.
        self.store = open_store(settings.store) if store is None else store
        if not hasattr(self.store, "erase") or isinstance(self.store, type):
            raise ConfigurationError(
                "store must be MemoryStore(), SQLiteStore() or RedisStore(url)."
            )
        self.conversations = Conversations(self.store, settings.conversation_ttl)
        self.reasoning = ReasoningMemory(self.store, settings.reasoning_ttl)
        is_wanted = any(upstream.profile.is_deepseek for upstream in self.backend.upstreams)
        self.keeps_reasoning = is_wanted and settings.reasoning_ttl > 0
        self.quotas = Quotas(settings, self.store, self.gate.rule.caller_ids)

    async def aclose(self) -> None:
        await self.reporter.aclose()
        await self.backend.aclose()
        await self.store.aclose()

    def _metrics(self, registry: "CollectorRegistry | None") -> "Metrics | None":
        if registry is None and not self.settings.metrics:
            return None
        from deepseek_asgi.usage.metrics import Metrics

        aliased = [target["model"] for target in self.policy.aliases.values()]
        return Metrics(registry, [*self.settings.prices.models, *aliased])


def policy_for(settings: Settings) -> Policy:
    aliases: dict[str, JSON] = {}
    for name, target in settings.aliases.items():
        aliases[name] = {"model": target} if isinstance(target, str) else target
        if not isinstance(model := aliases[name].get("model"), str) or not model:
            raise ConfigurationError(
                f'The alias {name!r} needs a model, as in "model": "deepseek-flash".'
            )
        if fixed := aliases[name].keys() & {
            "messages",
            "input",
            "stream",
            "store",
            "conversation_id",
        }:
            raise ConfigurationError(f"The alias {name!r} can't give a default for {min(fixed)}.")
        try:
            shapes.check({"messages": [{"role": "user"}], **aliases[name]}, shapes.ChatRequest)
        except GatewayError as error:
            raise ConfigurationError(f"The alias {name!r} has a bad default. {error}") from None
    return Policy(
        aliases,
        frozenset(settings.disabled_repairs),
        settings.max_choices,
        settings.allow_file_ids,
        settings.allow_server_tools,
    )


def backend_for(settings: Settings, auth: Auth | None, variables: Mapping[str, str]) -> Failover:
    upstreams: list[Backend] = [
        PromptBackend(TextCompletionClient(client)) if settings.backend == "prompt" else client
        for client in clients_for(settings, auth, variables)
    ]
    return Failover(upstreams, rest_seconds=settings.rest_seconds)


def clients_for(
    settings: Settings, auth: Auth | None, variables: Mapping[str, str]
) -> list[DeepSeekClient]:
    timeouts = ("connect", "first_token", "between_tokens", "total")
    shared: dict[str, Any] = {
        f"{name}_timeout": getattr(settings, f"{name}_timeout") for name in timeouts
    }
    shared["max_retries"] = settings.max_retries
    unused = _NO_KEY_OF_OURS if auth is own_keys else ""
    if not settings.upstreams:
        key = unused or settings.api_key or ""
        return [DeepSeekClient(key, settings.base_url, profile=settings.profile, **shared)]
    if settings.base_url or settings.profile != "deepseek":
        raise ConfigurationError("With upstreams, unset base_url (DEEPSEEK_BASE_URL) and profile.")
    clients: list[DeepSeekClient] = []
    for each in settings.upstreams:
        key = unused or variables.get(each.api_key_variable or "", "")
        if not key and (each.api_key_variable or each.profile == "deepseek"):
            mend = (
                f"set {each.api_key_variable}"
                if each.api_key_variable
                else "give its api_key_variable"
            )
            raise ConfigurationError(f"Upstream {len(clients) + 1} has no key: {mend}.")
        clients.append(
            DeepSeekClient(key, each.base_url, profile=each.profile, models=each.models, **shared)
        )
    return clients


def open_store(name: str | None) -> Store:
    if name is None or name == "memory":
        return MemoryStore()
    if name == "sqlite" or name.startswith("sqlite:///"):
        return SQLiteStore(name.removeprefix("sqlite").removeprefix(":///"))
    if name.startswith(("redis://", "rediss://", "valkey://", "valkeys://", "unix://")):
        return RedisStore(name)
    raise ConfigurationError("store must be memory, sqlite, sqlite:///FILE or redis://HOST:PORT.")
