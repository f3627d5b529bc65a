"""Every setting, in the one object behind keywords, variables, flags and files."""

import difflib
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from deepseek_asgi.backends.transport import Timeouts
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.usage.prices import DEEPSEEK_PRICES, PriceTable

Seconds = Annotated[float, Meta(gt=0, le=10 * 365 * 86400)]
SecondsOrZero = Annotated[float, Meta(ge=0, le=10 * 365 * 86400)]
Count = Annotated[int, Meta(gt=0)]
ProfileName = Literal["deepseek", "generic"]
Period = Literal["minute", "hour", "day", "month"]

VARIABLE_PREFIX = "DEEPSEEK_ASGI_"


class Quota(Struct, frozen=True, forbid_unknown_fields=True):
    models: tuple[str, ...] | None = None
    requests_per_minute: Count | None = None
    token_budget: Count | None = None
    budget_period: Period | None = None


class Upstream(Struct, frozen=True, forbid_unknown_fields=True):
    base_url: str
    # The name of the variable that holds the key, so that the file holds none.
    api_key_variable: str | None = None
    profile: ProfileName = "deepseek"
    models: dict[str, str] = {}


class Settings(Struct, frozen=True, kw_only=True):
    prefix: str = "/v1"
    allowed_origins: tuple[str, ...] = ()
    healthz: bool = False
    metrics: bool = False

    api_key: str | None = None
    base_url: str | None = None
    profile: ProfileName = "deepseek"
    backend: Literal["chat", "prompt"] = "chat"
    upstreams: tuple[Upstream, ...] = ()
    rest_seconds: SecondsOrZero = 30
    max_retries: Annotated[int, Meta(ge=0, le=2)] = 2
    connect_timeout: Seconds = Timeouts.connect
    first_token_timeout: Seconds = Timeouts.first_token
    between_tokens_timeout: Seconds = Timeouts.between_tokens
    total_timeout: Seconds = Timeouts.total

    max_body_bytes: Count = 48 << 20
    max_buffered_bytes: Count = 512 << 20
    upload_timeout: Seconds = 300
    ping_interval: Seconds = 10
    send_timeout: Seconds = 60
    shutdown_grace: SecondsOrZero = 25

    store: str | None = None
    conversations: bool = True
    conversation_ttl: Seconds = 7 * 86400
    reasoning_ttl: SecondsOrZero = 3600

    aliases: dict[str, str | dict[str, Any]] = {}
    disabled_repairs: tuple[str, ...] = ()
    max_choices: Count = 8
    allow_file_ids: bool = False
    allow_server_tools: bool = False

    callers: dict[str, Quota] = {}
    max_in_flight: Count | None = None
    max_in_flight_per_caller: Count | None = None
    queue_timeout: Seconds = 5

    prices: PriceTable = DEEPSEEK_PRICES
    log_format: Literal["text", "json"] = "text"

    # From here on, the command's own.
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    workers: Count = 1
    keys: str | dict[str, str] | None = None
    own_keys: bool = False
    allow_anyone: bool = False
    offline: bool = False
    record: str | None = None
    replay: str | None = None
    inspect: bool = False

    def __repr__(self) -> str:
        # Keys and passwords are among the fields.
        return "Settings(...)"


FIELDS = Settings.__struct_fields__
COMMAND_FIELDS = FIELDS[FIELDS.index("host") :]

_LISTS = ("allowed_origins", "disabled_repairs")
_TABLES = ("aliases", "callers", "upstreams", "prices")
_SWITCHES = {"yes": "true", "on": "true", "no": "false", "off": "false"}
# Kubernetes sets these for a service that is called deepseek-asgi.
_SERVICE_LINK = re.compile(r"DEEPSEEK_ASGI_(\w+_)?(SERVICE_(HOST|PORT)|PORT_\d+_|PORT=tcp://)")


def variable_for(field: str) -> str:
    return ("DEEPSEEK_" if field in ("api_key", "base_url") else VARIABLE_PREFIX) + field.upper()


def from_variables(variables: Mapping[str, str | None]) -> dict[str, Any]:
    """The checked settings among environment variables. An empty one counts as unset."""
    fields = {variable_for(field): field for field in FIELDS}
    values = {}
    for variable, given in variables.items():
        text = (given or "").strip()
        if not text or _SERVICE_LINK.match(f"{variable}={text}"):
            continue
        if field := fields.get(variable):
            values[field] = _checked(field, _parse(field, text, variable), variable, strict=False)
        elif variable.startswith(VARIABLE_PREFIX):
            raise _unknown(variable, list(fields))
    return values


def from_mapping(given: Mapping[str, Any], source: str = "") -> dict[str, Any]:
    """The checked settings among keywords, flags or a file's table. None counts as unset."""
    values = {}
    for field, value in given.items():
        if field not in FIELDS:
            raise _unknown(field, FIELDS, source)
        if value is not None:
            values[field] = _checked(field, value, field + source, strict=True)
    return values


def _parse(field: str, text: str, variable: str) -> object:
    if field in _LISTS:
        return [each.strip() for each in text.split(",") if each.strip()]
    if field in _TABLES:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError as error:
            raise ConfigurationError(f"{variable} must be JSON: {error}.") from None
    if Settings.__annotations__[field] is bool:
        return _SWITCHES.get(text.lower(), text)
    return text


def _checked(field: str, value: object, name: str, strict: bool) -> Any:
    try:
        return msgspec.convert(value, Settings.__annotations__[field], strict=strict)
    except msgspec.ValidationError as error:
        choices = getattr(Settings.__annotations__[field], "__args__", ())
        is_choice = choices and all(isinstance(choice, str) for choice in choices)
        problem = f"use {' or '.join(choices)}" if is_choice else str(error).replace("$", field)
        raise ConfigurationError(f"The setting {name} is invalid: {problem}.") from None


def _unknown(name: str, known: Any, source: str = "") -> ConfigurationError:
    close = difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {close[0]}?" if close else "docs/configuration.md lists them all."
    return ConfigurationError(f"There is no setting {name}{source}. {hint}")
