"""What each caller may use: models, requests a minute, tokens and money."""

import asyncio
import dataclasses
import logging
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from deepseek_asgi.caller import Caller, may_use
from deepseek_asgi.errors import GatewayError, Refusal
from deepseek_asgi.settings import Quota
from deepseek_asgi.shield import shielded
from deepseek_asgi.state.memory.counters import ProcessCounters
from deepseek_asgi.state.store import Counters, Meter, Reading, Store, StoreError, Unit
from deepseek_asgi.usage.prices import DEEPSEEK_PRICES, PriceTable
from deepseek_asgi.usage.record import AttemptRecord

logger = logging.getLogger("deepseek_asgi")

# Counters hold whole numbers, so money is counted in billionths.
_COST_SCALE = 10**9
# How long a reply waits for a meter that has no limit, so that `spending` is usually up to date.
UNLIMITED_CHARGE_SECONDS = 0.1
_NO_QUOTA = Quota()
# The caller of a run that has not been admitted.
NOBODY = Caller("-")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spending:
    """What an account, or a caller that has none, has spent in its current period.

    What is left is None where there is no such budget. A period starts at its first use, and until
    then `resets_at` is None.
    """

    tokens: int
    cost: float
    tokens_left: int | None
    cost_left: float | None
    currency: str
    resets_at: datetime | None


class _Budget(NamedTuple):
    """A meter, and the limit on it in the meter's own whole units, if there is one."""

    meter: Meter
    limit: int | None

    def left(self, reading: Reading) -> int | None:
        return None if self.limit is None else max(0, self.limit - reading.spent)

    def written(self, amount: int) -> str:
        """Return an amount as tokens or money, with no exponent."""
        scale = _COST_SCALE if self.meter.unit == "cost" else 1
        return f"{Decimal(amount) / scale:f}"


class Quotas:
    """The limits of all callers, and the store that counts for them.

    Spending is counted only for callers with a budget or an account, unless `counts_everyone`.
    """

    def __init__(
        self,
        by_caller: Mapping[str, Quota],
        store: Store,
        prices: PriceTable = DEEPSEEK_PRICES,
        counts_everyone: bool = False,
    ) -> None:
        self.prices = prices
        # The charges that no reply waits for. The store's own deadline bounds each.
        self.late_charges: set[asyncio.Task[None]] = set()
        self._store = store
        self._by_caller = by_caller
        self._counts_everyone = counts_everyone

    @cached_property
    def counters(self) -> Counters:
        """The store's counters, or this process's if a store of the owner's has none."""
        return getattr(self._store, "counters", None) or ProcessCounters()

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

    def is_counted(self, caller: Caller) -> bool:
        """Return whether the caller's spending is counted."""
        has_budget = caller.token_budget is not None or caller.cost_budget is not None
        return has_budget or caller.account is not None or self._counts_everyone

    async def spending(self, caller: Caller) -> Spending:
        """Read a caller's meters."""
        caller = self.with_limits(caller)
        token_budget, cost_budget = _budgets(caller)
        tokens = await self.counters.read(token_budget.meter, is_ahead_of_charge=False)
        cost = await self.counters.read(cost_budget.meter, is_ahead_of_charge=False)
        # The two periods differ only if one meter began later than the other.
        seconds_left = tokens.seconds_left
        if cost_budget.limit is not None and cost.seconds_left:
            seconds_left = cost.seconds_left
        cost_left = cost_budget.left(cost)
        return Spending(
            tokens=tokens.spent,
            cost=cost.spent / _COST_SCALE,
            tokens_left=token_budget.left(tokens),
            cost_left=None if cost_left is None else cost_left / _COST_SCALE,
            currency=self.prices.currency,
            resets_at=datetime.now(UTC) + timedelta(seconds=seconds_left) if seconds_left else None,
        )


class RunQuota:
    """Holds one run to its caller's limits, and charges its attempts. A check raises `Refusal`."""

    def __init__(self, quotas: Quotas, run_id: str) -> None:
        # The `x-ratelimit-*` headers for the reply.
        self.headers: dict[str, str] = {}
        self._quotas = quotas
        self._run_id = run_id
        self._caller = NOBODY
        self._budgets: tuple[_Budget, ...] = ()
        self._model = ""

    def hold_to(self, caller: Caller) -> Caller:
        """Take on a caller's limits, and return the caller with all of them filled in."""
        self._caller = self._quotas.with_limits(caller)
        if self._quotas.is_counted(self._caller):
            self._budgets = _budgets(self._caller)
        return self._caller

    async def admit(self) -> None:
        """Check the budgets, and count the request against the caller's limit for a minute."""
        await self.check_budgets()
        limit = self._caller.requests_per_minute
        if not limit:
            return
        window = await self._quotas.counters.count_request(self._caller.id, limit)
        self._note("requests", str(limit), str(window.remaining), window.seconds_left)
        if not window.is_allowed:
            message = f"You are over your limit of {limit} requests a minute."
            raise self._too_much(message, "rate_limit_exceeded", window.seconds_left)

    async def check_budgets(self) -> None:
        """Raise unless something is left of each budget."""
        for budget in self._budgets:
            if budget.limit is None:
                continue
            reading = await self._quotas.counters.read(budget.meter, is_ahead_of_charge=True)
            self._note_budget(budget, reading)
            if not budget.left(reading):
                raise self._used_up(budget, budget.limit, reading)

    def check_model(self, model: str) -> None:
        """Raise unless the caller may use the model."""
        self._model = model
        caller = self._caller
        if not may_use(caller, model):
            allowed = ", ".join(caller.models or ["none"])
            message = f"You may not use the model {model[:200]!r}. Yours: {allowed}."
        elif caller.cost_budget is not None and model not in self._quotas.prices.models:
            message = (
                f"The model {model[:200]!r} is not in the gateway's prices, so it can't be counted "
                f"against your cost budget. These are: {', '.join(self._quotas.prices.models)}."
            )
        else:
            return
        raise Refusal(403, message, code="model_not_allowed", param="model")

    async def charge(self, attempt: AttemptRecord) -> None:
        """Count an attempt's tokens and cost, and bring the headers up to date."""
        if not (self._budgets and any(attempt.tokens)):
            return
        prices = self._quotas.prices
        # An upstream's own name for a model must not make it free.
        model = attempt.model if attempt.model in prices.models else self._model
        cost = prices.cost(model, attempt.tokens, datetime.now(UTC)) or 0
        amounts = (attempt.tokens.prompt + attempt.tokens.completion, round(cost * _COST_SCALE))
        # Shielded, or leaving at the right moment would make an answer free.
        await shielded(self._add_all(amounts))

    async def _add_all(self, amounts: tuple[int, int]) -> None:
        for budget, amount in zip(self._budgets, amounts, strict=True):
            if budget.limit is None:
                await self._add_without_waiting_long(budget, amount)
            else:
                await self._add(budget, amount)

    async def _add_without_waiting_long(self, budget: _Budget, amount: int) -> None:
        task = asyncio.create_task(self._add(budget, amount))
        self._quotas.late_charges.add(task)
        task.add_done_callback(self._quotas.late_charges.discard)
        await asyncio.wait([task], timeout=UNLIMITED_CHARGE_SECONDS)

    async def _add(self, budget: _Budget, amount: int) -> None:
        try:
            reading = await self._quotas.counters.add(budget.meter, amount)
        except StoreError as error:
            spent = f"{budget.written(amount)} {self._name_of(budget.meter.unit)}"
            logger.warning("%s: %s were not counted yet: %s", self._run_id, spent, error)
        else:
            self._note_budget(budget, reading)

    def _note_budget(self, budget: _Budget, reading: Reading) -> None:
        if budget.limit is not None:
            left = budget.written(budget.left(reading) or 0)
            self._note(budget.meter.unit, budget.written(budget.limit), left, reading.seconds_left)

    def _note(self, unit: str, limit: str, remaining: str, seconds_left: int) -> None:
        self.headers[f"x-ratelimit-limit-{unit}"] = limit
        self.headers[f"x-ratelimit-remaining-{unit}"] = remaining
        self.headers[f"x-ratelimit-reset-{unit}"] = f"{seconds_left}s"

    def _used_up(self, budget: _Budget, limit: int, reading: Reading) -> GatewayError:
        meter = budget.meter
        whose = "your account's" if meter.is_account else "your"
        amount = f"{budget.written(limit)} {self._name_of(meter.unit)}"
        message = f"You have used up {whose} budget of {amount} a {meter.period}."
        if limit == 0:
            # No wait would help.
            return Refusal(429, message, code="insufficient_quota").forbid_retry()
        return self._too_much(message, "insufficient_quota", reading.seconds_left)

    def _too_much(self, message: str, code: str, seconds_left: int) -> Refusal:
        return Refusal(429, message, code=code, headers={"retry-after": str(max(1, seconds_left))})

    def _name_of(self, unit: Unit) -> str:
        return self._quotas.prices.currency if unit == "cost" else unit


def _budgets(caller: Caller) -> tuple[_Budget, _Budget]:
    """Return the caller's budgets of tokens and of cost."""
    owner = (caller.account or caller.id, caller.account is not None, caller.budget_period or "day")
    cost_limit = None if caller.cost_budget is None else round(caller.cost_budget * _COST_SCALE)
    return (
        _Budget(Meter("tokens", *owner), caller.token_budget),
        _Budget(Meter("cost", *owner), cost_limit),
    )
