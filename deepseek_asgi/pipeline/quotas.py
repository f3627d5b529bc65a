"""What each caller may use: models, requests a minute, and tokens."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from deepseek_asgi.caller import Caller, may_use
from deepseek_asgi.errors import QuotaError
from deepseek_asgi.settings import Quota
from deepseek_asgi.state.store import Store, Window

_NO_QUOTA = Quota()


class Quotas:
    """Holds callers to their limits, with the store's counters.

    The checks return the `x-ratelimit-*` headers for the reply, or raise `QuotaError`.
    """

    def __init__(self, by_caller: Mapping[str, Quota], store: Store) -> None:
        self._by_caller = by_caller
        self._store = store

    def with_limits(self, caller: Caller) -> Caller:
        """Fill in the limits that the `Caller` lacks: from its own entry, then from `"*"`."""
        if not self._by_caller:
            return caller
        own_entry = self._by_caller.get(caller.id, _NO_QUOTA)
        default_entry = self._by_caller.get("*", _NO_QUOTA)
        limits: dict[str, Any] = {}
        for source in (default_entry, own_entry, caller):
            for name in Quota.__struct_fields__:
                if getattr(source, name) is not None:
                    limits[name] = getattr(source, name)
        return dataclasses.replace(caller, **limits)

    async def count_request(self, caller: Caller, limit: int) -> dict[str, str]:
        """Count a request against the caller's limit for a minute."""
        window = await self._store.counters.count_request(caller.id, limit)
        refusal = f"You are over your limit of {limit} requests a minute."
        return _enforce(window, "requests", refusal, "rate_limit_exceeded")

    async def check_budget(self, caller: Caller, budget: int) -> dict[str, str]:
        """Check that the caller has tokens left."""
        period = _period(caller)
        window = await self._store.counters.tokens_left(caller.id, budget, period)
        refusal = f"You have used up your budget of {budget} tokens a {period}."
        return _enforce(window, "tokens", refusal, "insufficient_quota")

    async def charge(self, caller: Caller, tokens: int) -> None:
        """Count tokens against the caller's budget."""
        await self._store.counters.count_tokens(caller.id, _period(caller), tokens)


def check_model(caller: Caller, model: str) -> None:
    """Raise unless the caller may use the model."""
    if not may_use(caller, model):
        allowed = ", ".join(caller.models or ["none"])
        message = f"You may not use the model {model[:200]!r}. Yours: {allowed}."
        raise QuotaError(403, message, code="model_not_allowed", param="model")


def _period(caller: Caller) -> str:
    return caller.budget_period or "day"


def _enforce(window: Window, unit: str, refusal: str, code: str) -> dict[str, str]:
    headers = {
        f"x-ratelimit-limit-{unit}": str(window.limit),
        f"x-ratelimit-remaining-{unit}": str(window.remaining),
        f"x-ratelimit-reset-{unit}": f"{window.seconds_left}s",
    }
    if not window.is_allowed:
        headers["retry-after"] = str(max(1, window.seconds_left))
        raise QuotaError(429, refusal, code=code, headers=headers)
    return headers
