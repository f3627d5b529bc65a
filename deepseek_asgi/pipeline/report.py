"""Makes a run's usage record."""

import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from deepseek_asgi.errors import CLIENT_GONE, Refusal
from deepseek_asgi.usage.prices import PriceTable
from deepseek_asgi.usage.record import Outcome, Usage
from deepseek_asgi.usage.totals import add_up

if TYPE_CHECKING:
    from deepseek_asgi.pipeline.run import Run


def usage_of(run: "Run", prices: PriceTable) -> Usage:
    """Return a run's record as it stands."""
    now = datetime.now(UTC)
    model = run.draft.body["model"] if run.draft else None
    records = [attempt.record() for attempt in run.attempts]
    total = add_up(records, model, prices, now)
    time_to_first_token = None
    if run.first_token_at is not None:
        time_to_first_token = run.first_token_at - run.started_at
    comparison = run.cache_comparison
    return Usage(
        request_id=run.id,
        trace_id=total.trace_id,
        ended_at=now,
        caller=run.caller.id,
        route=run.route,
        model=model and model[:200],
        outcome=_outcome(run),
        status=run.error.status if run.error else 200,
        error=(run.error.code or run.error.type) if run.error else None,
        attempts=len(records),
        changes=run.changes(),
        time_to_first_token=time_to_first_token,
        duration=time.monotonic() - run.started_at,
        prompt_tokens=total.tokens.prompt,
        cache_hit_tokens=total.tokens.cache_hit,
        completion_tokens=total.tokens.completion,
        reasoning_tokens=total.tokens.reasoning,
        estimated=total.is_estimated,
        cost=total.cost,
        currency=prices.currency,
        client=run.client,
        cache_miss=comparison.miss if comparison else None,
    )


def _outcome(run: "Run") -> Outcome:
    if run.error is None:
        return "completed"
    if not run.is_admitted or (isinstance(run.error, Refusal) and not run.attempts):
        return "refused"
    if run.error.status == CLIENT_GONE:
        return "cancelled"
    return "failed"
