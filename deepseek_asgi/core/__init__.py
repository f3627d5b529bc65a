"""`Core`: what a gateway is made of, put together from the settings."""

import os
from typing import TYPE_CHECKING, Any, Self

from deepseek_asgi.backends.base import Backend
from deepseek_asgi.core.policy import policy_for
from deepseek_asgi.core.stores import open_store
from deepseek_asgi.core.upstreams import backend_for, compaction_keys
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.pipeline import Pipeline
from deepseek_asgi.pipeline.buffers import Buffers
from deepseek_asgi.pipeline.failover import Failover
from deepseek_asgi.pipeline.history.chat import ChatHistory
from deepseek_asgi.pipeline.history.responses import ResponsesHistory
from deepseek_asgi.pipeline.observers import Observers
from deepseek_asgi.pipeline.quotas import Quotas
from deepseek_asgi.pipeline.slots import Slots
from deepseek_asgi.repairs.cache import tool_order
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.repairer import Repairer
from deepseek_asgi.settings import Quota, Settings, library_settings
from deepseek_asgi.state.memory import MemoryStore
from deepseek_asgi.state.reasoning import ReasoningMemory
from deepseek_asgi.state.store import Store
from deepseek_asgi.state.tool_orders import ToolOrders
from deepseek_asgi.usage.hook import OnUsage, UsageHook
from deepseek_asgi.usage.log import LogWriter, RequestLog
from deepseek_asgi.usage.traces import Traces

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry

    from deepseek_asgi.hooks import After, Before
    from deepseek_asgi.hooks.runner import Hooks
    from deepseek_asgi.pipeline.background import Background
    from deepseek_asgi.usage.daily import DailyTotals
    from deepseek_asgi.usage.metrics import Metrics

# The keywords that take objects. For those of the second kind, a string is a setting.
_OBJECTS = ("on_usage", "registry", "tracer_provider")
_OBJECTS_OR_SETTINGS = ("store", "backend", "before", "after")


class Core:
    """A pipeline, with its settings, store and metrics. It knows nothing of HTTP.

    `is_simulated` says that no real upstream answers, so that nothing is billed.
    """

    def __init__(
        self,
        settings: Settings,
        backend: Backend | Failover,
        *,
        store: Store | None = None,
        before: "Before | None" = None,
        after: "After | None" = None,
        on_usage: OnUsage | None = None,
        registry: "CollectorRegistry | None" = None,
        tracer_provider: "TracerProvider | None" = None,
        write_log: LogWriter | None = None,
        counts_everyone: bool = False,
        is_simulated: bool = False,
    ) -> None:
        self.settings = settings
        failover = backend if isinstance(backend, Failover) else Failover([backend])
        repairer = Repairer(policy_for(settings))
        buffers = Buffers(settings.max_body_bytes, settings.max_buffered_bytes)
        _check_together(settings, failover)
        hooks = _hooks(settings, before, after)

        self.traces = Traces(tracer_provider)
        observers = Observers([RequestLog(settings.log_format, write_log), self.traces])
        self.metrics: Metrics | None = None
        if registry is not None or settings.metrics:
            self.metrics = _metrics(settings, repairer.policy, registry)
            observers.append(self.metrics)
        if on_usage is not None:
            observers.append(UsageHook(on_usage))

        # Late, so that a wrong setting leaves no file behind.
        self.store = open_store(settings.store) if store is None else store
        if not hasattr(self.store, "erase") or isinstance(self.store, type):
            raise ConfigurationError(
                "store must be MemoryStore(), SQLiteStore(), RedisStore(url) or PostgresStore(url)."
            )
        self.totals: DailyTotals | None = None
        if settings.usage_totals:
            self.totals = _totals(self.store, is_simulated)
            observers.append(self.totals)
        reasoning = None
        profiles = [upstream.profile for upstream in failover.upstreams]
        if settings.reasoning_ttl and any(profile.needs_reasoning_back for profile in profiles):
            reasoning = ReasoningMemory(self.store, settings.reasoning_ttl)
        orders = None
        is_order_wanted = any(profile.uses(tool_order.name) for profile in profiles)
        if is_order_wanted and tool_order.name not in repairer.policy.disabled:
            orders = ToolOrders(self.store, settings.snapshot_ttl)
        # Only a store in this process can tell a cache here of an erasure.
        prefixes = self.store.prefixes if isinstance(self.store, MemoryStore) else None
        chats = ChatHistory(self.store, settings, reasoning, orders, prefixes)
        self.responses = ResponsesHistory(self.store, settings, reasoning, orders, prefixes)
        self._background: Background | None = None

        self.pipeline = Pipeline(
            failover,
            repairer,
            histories={CHAT: chats, RESPONSES: self.responses},
            hooks=hooks,
            quotas=Quotas(settings.callers, self.store, settings.prices, counts_everyone),
            slots=Slots(
                settings.max_in_flight,
                settings.max_in_flight_per_caller,
                settings.queue_timeout,
                longest_wait=settings.total_timeout,
            ),
            buffers=buffers,
            prices=settings.prices,
            observers=observers,
            compaction_keys=lambda: compaction_keys(settings, failover),
        )
        if settings.allow_files:
            from deepseek_asgi.pipeline.files import Files

            self.pipeline.files = Files(failover, self.store, settings, self.pipeline.pacer)

    @classmethod
    def from_keywords(
        cls, keywords: dict[str, Any], *, has_own_keys: bool = False, counts_everyone: bool = False
    ) -> Self:
        """Make the core for the library's keywords, which outrank the environment."""
        objects = {name: keywords.pop(name, None) for name in _OBJECTS}
        for name in _OBJECTS_OR_SETTINGS:
            if not isinstance(keywords.get(name), str):
                objects[name] = keywords.pop(name, None)
        settings = library_settings(keywords, os.environ)
        backend = objects.pop("backend", None)
        if backend is None:
            backend = backend_for(settings, os.environ, has_own_keys)
        elif settings.responses_via_chat and not getattr(backend, "responses_via_chat", False):
            raise ConfigurationError(
                "With a backend object, give responses_via_chat to each DeepSeekClient or "
                "PromptBackend that needs it."
            )
        return cls(settings, backend, counts_everyone=counts_everyone, **objects)

    def background(self) -> "Background":
        """Return the background responses. Their code is imported at the first use."""
        if self._background is None:
            from deepseek_asgi.pipeline.background import Background

            self._background = Background(self.store, self.responses, self.settings)
        return self._background

    async def finish_background(self) -> None:
        """Give the background runs their grace, ahead of a shutdown."""
        if self._background:
            await self._background.wait(self.settings.shutdown_grace)

    async def aclose(self) -> None:
        """End the runs in flight, and close all connections. A later request opens new ones."""
        if self._background:
            # Ordinary runs are to end at once, and not after these have.
            self.pipeline.cancel_runs()
            await self._background.aclose()
        await self.pipeline.aclose()
        await self.store.aclose()


def _check_together(settings: Settings, failover: Failover) -> None:
    """Raise for settings that are each right, and don't go with the others or the upstreams."""
    if settings.safety_check == "high" and not failover.can_check_safety():
        raise ConfigurationError(
            "safety_check needs an upstream with DeepSeek's profile and the chat backend."
        )
    if settings.allow_files and not failover.with_files(has_own_key=False):
        raise ConfigurationError(
            "allow_files needs an upstream with DeepSeek's profile and the chat backend."
        )
    if settings.isolate_callers and settings.callers.get("*", Quota()).account:
        raise ConfigurationError(
            'isolate_callers keeps accounts apart, but callers."*" gives all the same one.'
        )


def _hooks(settings: Settings, before: "Before | None", after: "After | None") -> "Hooks | None":
    given_before = settings.before if before is None else before
    given_after = settings.after if after is None else after
    if given_before is None and given_after is None:
        return None
    from deepseek_asgi.hooks.runner import Hooks

    return Hooks(given_before, given_after, settings.hook_timeout)


def _totals(store: Store, is_simulated: bool) -> "DailyTotals":
    from deepseek_asgi.usage.daily import DailyTotals

    if not hasattr(store, "logs"):
        raise ConfigurationError("usage_totals needs a store that has `logs`.")
    return DailyTotals(store, is_simulated=is_simulated)


def _metrics(settings: Settings, policy: Policy, registry: "CollectorRegistry | None") -> "Metrics":
    from deepseek_asgi.usage.metrics import Metrics

    alias_targets = [fields["model"] for fields in policy.aliases.values()]
    return Metrics(registry, known_models=[*settings.prices.models, *alias_targets])
