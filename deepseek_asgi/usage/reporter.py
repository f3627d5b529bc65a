"""The one place where a request's end is recorded."""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from deepseek_asgi.errors import CLIENT_GONE
from deepseek_asgi.exchange import Exchange
from deepseek_asgi.settings import Settings
from deepseek_asgi.usage.hook import COURTESY_SECONDS, Hook
from deepseek_asgi.usage.record import Outcome, Usage, as_json, as_line

if TYPE_CHECKING:
    from deepseek_asgi.usage.metrics import Metrics

logger = logging.getLogger("deepseek_asgi.requests")


class Reporter:
    def __init__(self, settings: Settings, hook: Hook | None, metrics: "Metrics | None") -> None:
        self.metrics = metrics
        self.log: Callable[[int, str], None] = logger.log
        self._hook = hook
        self._prices = settings.prices
        self._format = as_json if settings.log_format == "json" else as_line

    async def report(self, exchange: Exchange) -> None:
        error = exchange.error
        level = logging.WARNING if error and error.status >= 500 else logging.INFO
        is_logged = logger.isEnabledFor(level)
        if not (is_logged or self.metrics or self._hook):
            return
        usage = self.record(exchange)
        if is_logged:
            self.log(level, self._format(usage))
        if self.metrics:
            self.metrics.observe(usage)
        if self._hook and exchange.is_admitted and (task := self._hook.start(usage)):
            await asyncio.wait([task], timeout=COURTESY_SECONDS)

    async def aclose(self) -> None:
        if self._hook:
            await self._hook.aclose()

    def record(self, exchange: Exchange) -> Usage:
        error, now = exchange.error, datetime.now(UTC)
        tokens, is_estimated = exchange.tokens()
        calls = exchange.relays[-1].calls if exchange.relays else []
        # An upstream may have been sent its own name for the model, and that is what has a price.
        priced_model = (calls[-1][0].body or {}).get("model") if calls else exchange.model
        first_token_at = exchange.first_token_at
        return Usage(
            request_id=exchange.id,
            trace_id=exchange.context.trace_id,
            ended_at=now,
            caller=exchange.caller.id,
            route=exchange.route,
            model=exchange.model and exchange.model[:200],
            outcome=_outcome(exchange),
            status=error.status if error else 200,
            error=(error.code or error.type) if error else None,
            attempts=exchange.context.attempts,
            changes=exchange.changes(),
            time_to_first_token=first_token_at and first_token_at - exchange.started,
            duration=time.monotonic() - exchange.started,
            prompt_tokens=tokens.prompt,
            cache_hit_tokens=tokens.cache_hit,
            completion_tokens=tokens.completion,
            reasoning_tokens=tokens.reasoning,
            estimated=is_estimated,
            cost=self._prices.cost(priced_model or "", tokens, now),
            currency=self._prices.currency,
        )


def _outcome(exchange: Exchange) -> Outcome:
    if exchange.error is None:
        return "completed"
    if not exchange.is_admitted:
        return "refused"
    return "cancelled" if exchange.error.status == CLIENT_GONE else "failed"
