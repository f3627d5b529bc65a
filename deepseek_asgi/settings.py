"""Every setting, with its type and default. Keywords, variables, flags and files all set these.

`keywords.py` is generated from this file: run `make generated` after changing a setting.
"""

import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from deepseek_asgi.backends.timeouts import Timeouts
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.usage.prices import DEEPSEEK_PRICES, PriceTable

MAX_RETRIES = 2
VARIABLE_PREFIX = "DEEPSEEK_ASGI_"

_A_WEEK = 7 * 86400
_TEN_YEARS = 10 * 365 * 86400

Seconds = Annotated[float, Meta(gt=0, le=_TEN_YEARS)]
SecondsOrZero = Annotated[float, Meta(ge=0, le=_TEN_YEARS)]
Count = Annotated[int, Meta(gt=0)]
Secret = Annotated[str, Meta(min_length=16)]
ProfileName = Literal["deepseek", "generic"]
Period = Literal["minute", "hour", "day", "month"]


class Quota(Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of `callers`."""

    models: tuple[str, ...] | None = None
    requests_per_minute: Count | None = None
    account: Annotated[str, Meta(min_length=1)] | None = None
    token_budget: Annotated[int, Meta(ge=0)] | None = None
    cost_budget: Annotated[float, Meta(ge=0, le=1e15)] | None = None
    budget_period: Period | None = None


class UpstreamSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of `upstreams`."""

    base_url: str
    # The name of the variable that holds the key, so that the file holds none.
    api_key_variable: str | None = None
    profile: ProfileName = "deepseek"
    responses_via_chat: bool = False
    models: dict[str, str] = {}


class ClientSettings(Struct, frozen=True, kw_only=True):
    """How to talk to an upstream. `DeepSeekClient` takes these."""

    profile: ProfileName = "deepseek"
    responses_via_chat: bool = False
    max_retries: Annotated[int, Meta(ge=0, le=MAX_RETRIES)] = MAX_RETRIES
    connect_timeout: Seconds = Timeouts.connect
    first_token_timeout: Seconds = Timeouts.first_token
    between_tokens_timeout: Seconds = Timeouts.between_tokens
    total_timeout: Seconds = Timeouts.total


class Settings(ClientSettings, frozen=True, kw_only=True):
    """A gateway's settings. The middleware and `create_app` take these."""

    api_key: str | None = None
    base_url: str | None = None
    backend: Literal["chat", "prompt"] = "chat"
    upstreams: tuple[UpstreamSettings, ...] = ()
    rest_seconds: SecondsOrZero = 30

    prefix: str = "/v1"
    routes: tuple[str, ...] | None = None
    allowed_origins: tuple[str, ...] = ()
    healthz: bool = False
    metrics: bool = False

    max_body_bytes: Count = 48 << 20
    max_buffered_bytes: Count = 512 << 20
    upload_timeout: Seconds = 300
    ping_interval: Seconds = 10
    keepalive_after: SecondsOrZero = 45
    send_timeout: Seconds = 60
    shutdown_grace: SecondsOrZero = 25

    store: str | None = None
    conversations: bool = True
    conversation_ttl: Seconds | None = None
    reasoning_ttl: SecondsOrZero = 3600
    compaction_keys: tuple[Secret, ...] = ()

    background_ttl: Seconds = 600
    max_background_per_caller: Count = 100
    max_background_bytes: Count = 128 << 20

    aliases: dict[str, str | dict[str, Any]] = {}
    disabled_repairs: tuple[str, ...] = ()
    max_choices: Count = 8
    allow_files: bool = False
    max_file_bytes: Count = 100 << 20
    max_files_per_caller: Count = 1000
    allow_file_ids: bool = False
    allow_server_tools: bool = False

    before: str | None = None
    after: str | None = None
    hook_timeout: Seconds = 20
    safety_check: Literal["low", "high"] = "low"
    isolate_callers: bool = False

    callers: dict[str, Quota] = {}
    max_in_flight: Count | None = None
    max_in_flight_per_caller: Count | None = None
    queue_timeout: Seconds = 5

    prices: PriceTable = DEEPSEEK_PRICES
    log_format: Literal["text", "json"] = "text"
    usage_totals: bool = False

    @property
    def snapshot_ttl(self) -> float:
        """How long a chat's history or a response is kept."""
        return self.conversation_ttl or _A_WEEK

    def __repr__(self) -> str:
        # Keys and passwords are among the fields.
        return f"{type(self).__name__}(...)"


class CommandSettings(Settings, frozen=True, kw_only=True):
    """The settings of `deepseek-asgi serve`: a gateway's, and its own."""

    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    workers: Count = 1
    header_timeout: Seconds = 20
    keys: str | dict[str, str] | None = None
    own_keys: bool = False
    allow_anyone: bool = False
    offline: bool = False
    record: str | None = None
    replay: str | None = None
    inspect: bool = False
    # Unlike a host app, the command keeps them unless it is told not to.
    usage_totals: bool = True

    @property
    def is_simulated(self) -> bool:
        """Whether the simulator or a recording answers, so that no upstream is called."""
        return self.offline or bool(self.replay)


FIELDS = CommandSettings.__struct_fields__
# What may differ among the middlewares and routers that share one gateway.
MOUNT_FIELDS = ("prefix", "routes", "allowed_origins", "healthz")

_TYPES = MappingProxyType(
    {field.name: field.type for field in msgspec.structs.fields(CommandSettings)}
)
# How variables write what is not a string or a number.
_COMMA_SEPARATED = ("routes", "allowed_origins", "disabled_repairs", "compaction_keys")
_JSON_ENCODED = ("aliases", "callers", "upstreams", "prices")
_SWITCH_WORDS = {"yes": "true", "on": "true", "no": "false", "off": "false"}
# Kubernetes sets these for a service that is called deepseek-asgi.
_SERVICE_LINK = re.compile(r"DEEPSEEK_ASGI_(\w+_)?(SERVICE_(HOST|PORT)|PORT_\d+_|PORT=tcp://)")


def library_settings(keywords: Mapping[str, Any], variables: Mapping[str, str]) -> Settings:
    """Return the settings of a middleware. Its keywords outrank the environment."""
    given = from_mapping(keywords)
    misplaced = given.keys() - set(Settings.__struct_fields__)
    if misplaced:
        raise ConfigurationError(f"{min(misplaced)} is a setting of `deepseek-asgi serve` only.")
    values = from_variables(variables) | given
    # The environment may hold the command's settings too.
    return Settings(**{name: values[name] for name in Settings.__struct_fields__ if name in values})


def mount_settings(shared: Settings, keywords: Mapping[str, Any]) -> Settings:
    """Return a gateway's settings with those of one middleware or router laid over them."""
    given = {name: value for name, value in keywords.items() if value is not None}
    misplaced = given.keys() - set(MOUNT_FIELDS)
    if misplaced:
        raise ConfigurationError(
            f"Give {min(misplaced)} to Gateway(...). Beside gateway=, the middleware takes only "
            f"auth, {', '.join(MOUNT_FIELDS)}."
        )
    return msgspec.structs.replace(shared, **from_mapping(given))


def variable_for(field: str) -> str:
    """Return the name of a setting's environment variable."""
    if field in ("api_key", "base_url"):
        return f"DEEPSEEK_{field.upper()}"
    return VARIABLE_PREFIX + field.upper()


def from_variables(variables: Mapping[str, str | None]) -> dict[str, Any]:
    """Return the checked settings among environment variables. An empty one counts as unset."""
    fields = {variable_for(field): field for field in FIELDS}
    values = {}
    for variable, given in variables.items():
        text = (given or "").strip()
        if not text or _SERVICE_LINK.match(f"{variable}={text}"):
            continue
        if variable in fields:
            field = fields[variable]
            values[field] = _checked(field, _parse(field, text, variable), variable, strict=False)
        elif variable.startswith(VARIABLE_PREFIX):
            raise _unknown(variable, fields)
    return values


def from_mapping(given: Mapping[str, Any], source: str = "") -> dict[str, Any]:
    """Return the checked settings among keywords, flags or a file's table. None counts as unset."""
    values = {}
    for field, value in given.items():
        if field not in FIELDS:
            raise _unknown(field, FIELDS, source)
        if value is not None:
            values[field] = _checked(field, value, field + source, strict=True)
    return values


def _parse(field: str, text: str, variable: str) -> object:
    if field in _COMMA_SEPARATED:
        return [each.strip() for each in text.split(",") if each.strip()]
    if field in _JSON_ENCODED:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError as error:
            raise ConfigurationError(f"{variable} must be JSON: {error}.") from None
    if _TYPES[field] is bool:
        return _SWITCH_WORDS.get(text.lower(), text)
    return text


def _checked(field: str, value: object, name: str, strict: bool) -> Any:
    try:
        return msgspec.convert(value, _TYPES[field], strict=strict)
    except msgspec.ValidationError as error:
        problem = str(error).replace("$", field)
        choices = get_args(_TYPES[field])
        if choices and all(isinstance(choice, str) for choice in choices):
            problem = f"use {' or '.join(choices)}"
        raise ConfigurationError(f"The setting {name} is invalid: {problem}.") from None


def _unknown(name: str, known: Iterable[str], source: str = "") -> ConfigurationError:
    import difflib

    close = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {close[0]}?" if close else "docs/configuration.md lists them all."
    return ConfigurationError(f"There is no setting {name}{source}. {hint}")
