"""The observer that makes OpenTelemetry spans, by the GenAI conventions. They hold no text."""

import sys
import time
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import without_nulls
from deepseek_asgi.usage.observer import Observer
from deepseek_asgi.usage.record import AttemptRecord

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider

MAX_NAME_LENGTH = 200

_OPERATIONS = {"/chat/completions": "chat", "/responses": "chat", "/completions": "text_completion"}


class Traces(Observer):
    """Gives each call to a model a span, under the span that is current in the run's task.

    It acts only once the host has imported OpenTelemetry, which may be after we were set up.
    Without a `provider` it uses the global one.
    """

    def __init__(self, provider: "TracerProvider | None") -> None:
        self._provider = provider

    def attempt_ended(self, run_id: str, attempt: AttemptRecord) -> None:
        if not _is_imported():
            return
        operation = _OPERATIONS.get(attempt.path.removeprefix("/beta"))
        if operation is None:
            return
        from opentelemetry import trace

        model = (attempt.model or "")[:MAX_NAME_LENGTH]
        # The span is made afterwards, so that it needs no context to be kept across a stream.
        end_time = time.time_ns()
        span = trace.get_tracer("deepseek_asgi", tracer_provider=self._provider).start_span(
            f"{operation} {model}",
            kind=trace.SpanKind.CLIENT,
            start_time=end_time - int(attempt.duration * 1e9),
            # Those that a sampler may go by.
            attributes={
                "gen_ai.operation.name": operation,
                "gen_ai.provider.name": attempt.provider,
                "gen_ai.request.model": model,
            },
        )
        if span.is_recording():
            span.set_attributes(_attributes(run_id, attempt))
            if attempt.error:
                _mark_failed(span, attempt.error)
        span.end(end_time)

    def mark_request_failed(self, error: GatewayError) -> None:
        """Put an error on the host's span for a request whose status line has said 200."""
        if _is_imported():
            from opentelemetry import trace

            span = trace.get_current_span()
            if span.is_recording():
                _mark_failed(span, error.code or error.type)


def _is_imported() -> bool:
    return "opentelemetry.trace" in sys.modules


def _mark_failed(span: "Span", code: str) -> None:
    from opentelemetry.trace import StatusCode

    # No description, since an error's message may quote the request.
    span.set_status(StatusCode.ERROR)
    span.set_attribute("error.type", code[:MAX_NAME_LENGTH])


def _attributes(run_id: str, attempt: AttemptRecord) -> dict[str, Any]:
    server = urlsplit(attempt.base_url)
    attributes = {
        "server.address": server.hostname,
        "server.port": server.port or {"http": 80, "https": 443}.get(server.scheme),
        "gen_ai.request.stream": attempt.is_stream,
        "gen_ai.response.finish_reasons": attempt.finish_reasons or None,
        "gen_ai.response.time_to_first_chunk": attempt.time_to_first_chunk,
        "deepseek_asgi.request_id": run_id,
        "deepseek_asgi.trace_id": attempt.trace_id,
        "deepseek_asgi.changes": tuple(dict.fromkeys(attempt.changes)) or None,
    }
    if any(attempt.tokens):
        attributes |= {
            "gen_ai.usage.input_tokens": attempt.tokens.prompt,
            "gen_ai.usage.cache_read.input_tokens": attempt.tokens.cache_hit,
            "gen_ai.usage.output_tokens": attempt.tokens.completion,
            "gen_ai.usage.reasoning.output_tokens": attempt.tokens.reasoning,
            "deepseek_asgi.usage.estimated": attempt.is_estimated,
        }
    return without_nulls(attributes)
