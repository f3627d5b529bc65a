"""The observer that keeps Prometheus metrics."""

import os
from collections.abc import Iterable
from functools import cache

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    generate_latest,
    multiprocess,
)

from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.usage.observer import Observer
from deepseek_asgi.usage.record import Usage

_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics(Observer):
    """Counts requests, tokens and cost. No label has values that a caller can add to."""

    content_type = CONTENT_TYPE_LATEST

    def __init__(self, registry: CollectorRegistry | None, known_models: Iterable[str]) -> None:
        self._registry = registry or CollectorRegistry()
        self._known_models = frozenset(known_models)
        # `labels()` is slow, and the sets of labels are few.
        self._series = cache(lambda metric, *labels: metric.labels(*labels))
        try:
            self._requests = self._counter(
                "requests", "Requests.", "route", "model", "outcome", "status"
            )
        except ValueError:
            raise ConfigurationError(
                "Give each gateway a Prometheus registry of its own."
            ) from None
        self._tokens = self._counter(
            "tokens", "Tokens. Hits and reasoning are subsets.", "model", "kind"
        )
        self._cost = self._counter("cost", "Estimated cost.", "model", "currency")
        self._attempts = self._counter("upstream_attempts", "Calls to an upstream.", "model")
        self._changes = self._counter("changes", "Repairs that acted.", "change")
        self._duration = self._histogram("request_duration_seconds", "Time to a request's end.")
        self._first_token = self._histogram(
            "time_to_first_token_seconds", "Time to the first token."
        )

    def run_ended(self, usage: Usage) -> None:
        series = self._series
        model = usage.model if usage.model in self._known_models else "other"
        series(self._requests, usage.route, model, usage.outcome, usage.status).inc()
        for change in usage.changes:
            series(self._changes, change).inc()
        if not usage.attempts:
            return
        series(self._duration, model).observe(usage.duration)
        if usage.time_to_first_token is not None:
            series(self._first_token, model).observe(usage.time_to_first_token)
        for counter, amount in (
            (series(self._attempts, model), usage.attempts),
            (series(self._tokens, model, "prompt"), usage.prompt_tokens),
            (series(self._tokens, model, "cache_hit"), usage.cache_hit_tokens),
            (series(self._tokens, model, "completion"), usage.completion_tokens),
            (series(self._tokens, model, "reasoning"), usage.reasoning_tokens),
            (series(self._cost, model, usage.currency), usage.cost),
        ):
            if amount:
                counter.inc(amount)

    def render(self) -> bytes:
        """Return the body of `/metrics`."""
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        of_all_workers = CollectorRegistry()
        multiprocess.MultiProcessCollector(of_all_workers)  # type: ignore[no-untyped-call]
        return generate_latest(of_all_workers)

    def _counter(self, name: str, about: str, *labels: str) -> Counter:
        return Counter(f"deepseek_asgi_{name}", about, labels, registry=self._registry)

    def _histogram(self, name: str, about: str) -> Histogram:
        name = f"deepseek_asgi_{name}"
        return Histogram(name, about, ["model"], registry=self._registry, buckets=_SECONDS)
