"""The observer that counts requests in the daily totals."""

from datetime import datetime
from math import isfinite
from typing import Protocol

from deepseek_asgi.formats.tokens import Tokens
from deepseek_asgi.usage.observer import Observer
from deepseek_asgi.usage.record import Usage


class Totals(Protocol):
    """Where requests are counted. `state/totals/` keeps them in a store."""

    def count(
        self,
        *,
        ended_at: datetime,
        duration: float,
        caller_id: str,
        client: str | None,
        model: str,
        tokens: Tokens,
        cost: float | None,
        currency: str,
        is_estimated: bool,
        has_failed: bool,
    ) -> None:
        """Count one request, without waiting."""

    async def aclose(self) -> None:
        """Write what has been counted."""


class DailyTotals(Observer):
    """Counts each request for which a model was asked."""

    def __init__(self, totals: Totals) -> None:
        self._totals = totals

    def run_ended(self, usage: Usage) -> None:
        if usage.model is None or not usage.attempts:
            return
        is_priced = usage.cost is not None and isfinite(usage.cost)
        self._totals.count(
            ended_at=usage.ended_at,
            duration=usage.duration,
            caller_id=usage.caller,
            client=usage.client,
            model=usage.model,
            tokens=Tokens(
                prompt=usage.prompt_tokens,
                cache_hit=usage.cache_hit_tokens,
                completion=usage.completion_tokens,
                reasoning=usage.reasoning_tokens,
            ),
            cost=usage.cost if is_priced else None,
            currency=usage.currency,
            is_estimated=usage.estimated,
            has_failed=usage.outcome == "failed",
        )

    async def aclose(self) -> None:
        await self._totals.aclose()
