"""The settings as typed keywords, for type checkers and editors.

`make generated` writes this file from `settings.py`. Don't edit it. None counts as unset.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, Literal, Protocol, Required, TypedDict

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry

    from deepseek_asgi.auth import Auth
    from deepseek_asgi.backends.base import Backend
    from deepseek_asgi.gateway import Gateway
    from deepseek_asgi.hooks import After, Before
    from deepseek_asgi.pipeline.failover import Failover
    from deepseek_asgi.state.store import Store
    from deepseek_asgi.usage.hook import OnUsage
    from deepseek_asgi.usage.prices import PriceTable


class ListOfStr(Protocol):
    """A list, tuple or set of strings. A single string doesn't fit, as its `in` takes no object."""

    def __contains__(self, value: object, /) -> bool: ...

    def __iter__(self) -> Iterator[str]: ...


class QuotaDict(TypedDict, total=False):
    """One entry of `callers`."""

    models: ListOfStr | None
    requests_per_minute: int | None
    account: str | None
    token_budget: int | None
    cost_budget: float | None
    budget_period: Literal["minute", "hour", "day", "month"] | None


class UpstreamDict(TypedDict, total=False):
    """One entry of `upstreams`."""

    base_url: Required[str]
    api_key_variable: str | None
    profile: Literal["deepseek", "generic"]
    responses_via_chat: bool
    models: Mapping[str, str]


class PriceDict(TypedDict, total=False):
    """One model's prices for a million tokens, in peak hours."""

    cache_hit: Required[float]
    cache_miss: Required[float]
    output: Required[float]


class PriceTableDict(TypedDict, total=False):
    """The prices of models, and the hours in which they are lower."""

    as_of: Required[date | str]
    models: Required[Mapping[str, PriceDict]]
    currency: str
    off_peak_factor: float
    peak_weekdays: Sequence[int]
    peak_hours: Sequence[int]
    holidays: Sequence[date | str]


class ClientKeywords(TypedDict, total=False):
    """The settings of `DeepSeekClient`."""

    profile: Literal["deepseek", "generic"] | None
    responses_via_chat: bool | None
    max_retries: int | None
    connect_timeout: float | None
    first_token_timeout: float | None
    between_tokens_timeout: float | None
    total_timeout: float | None


class GatewayKeywords(ClientKeywords, total=False):
    """The keywords of `Gateway`."""

    before: "str | Before | None"
    after: "str | After | None"
    on_usage: "OnUsage | None"
    registry: "CollectorRegistry | None"
    tracer_provider: "TracerProvider | None"
    store: "str | Store | None"
    backend: "Literal['chat', 'prompt'] | Backend | Failover | None"
    prices: "PriceTableDict | PriceTable | None"
    api_key: str | None
    base_url: str | None
    upstreams: Sequence[UpstreamDict] | None
    rest_seconds: float | None
    prefix: str | None
    routes: ListOfStr | None
    allowed_origins: ListOfStr | None
    healthz: bool | None
    metrics: bool | None
    max_body_bytes: int | None
    max_buffered_bytes: int | None
    upload_timeout: float | None
    ping_interval: float | None
    keepalive_after: float | None
    send_timeout: float | None
    shutdown_grace: float | None
    conversations: bool | None
    conversation_ttl: float | None
    reasoning_ttl: float | None
    compaction_keys: Sequence[str] | None
    background_ttl: float | None
    max_background_per_caller: int | None
    max_background_bytes: int | None
    aliases: Mapping[str, str | Mapping[str, Any]] | None
    disabled_repairs: ListOfStr | None
    max_choices: int | None
    allow_files: bool | None
    max_file_bytes: int | None
    max_files_per_caller: int | None
    allow_file_ids: bool | None
    allow_server_tools: bool | None
    hook_timeout: float | None
    safety_check: Literal["low", "high"] | None
    isolate_callers: bool | None
    callers: Mapping[str, QuotaDict] | None
    max_in_flight: int | None
    max_in_flight_per_caller: int | None
    queue_timeout: float | None
    log_format: Literal["text", "json"] | None
    usage_totals: bool | None


class MiddlewareKeywords(GatewayKeywords, total=False):
    """The keywords of `DeepSeekMiddleware` and `create_app`."""

    auth: Required["Auth"]
    gateway: "Gateway | None"
