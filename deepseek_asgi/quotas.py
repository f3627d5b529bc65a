"""What each caller may use: models, requests a minute, and tokens."""

import dataclasses
import logging
from contextlib import aclosing
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, Any

import anyio

from deepseek_asgi.auth import Caller
from deepseek_asgi.backends.protocol import Backend, Batches, Call
from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.exchange import Exchange
from deepseek_asgi.settings import Quota, Settings
from deepseek_asgi.state.store import Store, StoreError

if TYPE_CHECKING:
    from deepseek_asgi.state.counters import Counters, Window

logger = logging.getLogger("deepseek_asgi")

_UNLIMITED = Quota()


class Quotas:
    def __init__(self, settings: Settings, store: Store, caller_ids: frozenset[str] | None) -> None:
        if caller_ids is not None and (unknown := settings.callers.keys() - caller_ids - {"*"}):
            known = ", ".join(sorted(caller_ids))
            raise ConfigurationError(
                f"callers names {min(unknown)!r}, but the callers are: {known}."
            )
        self._by_caller = settings.callers
        self._store = store

    @cached_property
    def _counters(self) -> "Counters":
        # Imported only once some caller has a limit to count.
        from deepseek_asgi.state.counters import Counters

        return Counters(self._store)

    def complete(self, caller: Caller) -> Caller:
        """Fill in the limits that `auth` left out: from the caller's entry, then from `"*"`."""
        if not self._by_caller:
            return caller
        layers = (caller, *(self._by_caller.get(name, _UNLIMITED) for name in (caller.id, "*")))
        limits: dict[str, Any] = {}
        for name in Quota.__struct_fields__:
            values = (getattr(layer, name) for layer in layers)
            limits[name] = next((value for value in values if value is not None), None)
        return dataclasses.replace(caller, **limits)

    async def admit(self, exchange: Exchange) -> None:
        caller = exchange.caller
        await self.check_budget(exchange)
        if caller.requests_per_minute:
            window = await self._counters.count_request(caller.id, caller.requests_per_minute)
            spent = f"You are over your limit of {caller.requests_per_minute} requests a minute."
            _apply(window, "requests", exchange, spent, "rate_limit_exceeded")

    def around(self, backend: Backend, exchange: Exchange) -> Backend:
        return _Budgeted(backend, self, exchange) if exchange.caller.token_budget else backend

    async def check_budget(self, exchange: Exchange) -> None:
        caller = exchange.caller
        if caller.token_budget:
            period = caller.budget_period or "day"
            window = await self._counters.tokens_left(caller.id, caller.token_budget, period)
            spent = f"You have used up your budget of {caller.token_budget} tokens a {period}."
            _apply(window, "tokens", exchange, spent, "insufficient_quota")

    async def charge(self, exchange: Exchange, *, ended_only: bool = False) -> None:
        """Count the tokens used since the last charge against the caller's budget."""
        caller = exchange.caller
        if not caller.token_budget:
            return
        tokens, _ = exchange.tokens(ended_only)
        owed = tokens.prompt + tokens.completion - exchange.tokens_charged
        if owed <= 0:
            return
        exchange.tokens_charged += owed
        period = caller.budget_period or "day"
        try:
            # Shielded, or leaving at the right moment would make an answer free.
            with anyio.CancelScope(shield=True):
                await self._counters.count_tokens(caller.id, period, owed)
        except StoreError as error:
            logger.warning("%s: %d tokens were not counted: %s", exchange.id, owed, error)


class _Budgeted:
    """Checks and charges inside a call's slot, so that queued requests can't all get past."""

    def __init__(self, backend: Backend, quotas: Quotas, exchange: Exchange) -> None:
        self.profile = backend.profile
        self.aclose = backend.aclose
        self._backend = backend
        self._allowances = quotas
        self._exchange = exchange

    async def send(self, call: Call) -> Batches:
        if not call.context.attempts:
            await self._allowances.check_budget(self._exchange)
        try:
            async with aclosing(self._backend.send(call)) as batches:
                async for batch in batches:
                    yield batch
        finally:
            call.has_ended = True
            await self._allowances.charge(self._exchange, ended_only=True)


def may_use(caller: Caller, model: str) -> bool:
    return caller.models is None or any(fnmatchcase(model, pattern) for pattern in caller.models)


def check_model(exchange: Exchange) -> None:
    model, allowed = exchange.model or "", exchange.caller.models
    if not may_use(exchange.caller, model):
        exchange.is_admitted = False
        message = (
            f"You may not use the model {model[:200]!r}. Yours: {', '.join(allowed or ['none'])}."
        )
        raise GatewayError(403, message, code="model_not_allowed", param="model")


def _apply(window: "Window", unit: str, exchange: Exchange, message: str, code: str) -> None:
    exchange.reply_headers |= {
        f"x-ratelimit-limit-{unit}": str(window.limit),
        f"x-ratelimit-remaining-{unit}": str(window.remaining),
        f"x-ratelimit-reset-{unit}": f"{window.seconds_left}s",
    }
    if not window.is_open:
        exchange.is_admitted = False
        retry_after = {"retry-after": str(max(1, window.seconds_left))}
        raise GatewayError(429, message, code=code, headers=retry_after)
