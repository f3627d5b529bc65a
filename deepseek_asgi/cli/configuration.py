"""The command's settings: flags, then the environment, `.env`, `--config` and the user's file."""

import os
import sys
from collections.abc import Mapping
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_config_path

from deepseek_asgi.auth import AccessRule, allow_anyone, api_keys, is_loopback, local_only, own_keys
from deepseek_asgi.backends.endpoint import DEEPSEEK_URL
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.settings import CommandSettings, from_mapping, from_variables, variable_for
from deepseek_asgi.state.urls import network_hosts

DOTENV = Path(".env")


class Configuration(NamedTuple):
    """All that the command has read."""

    settings: CommandSettings
    # The variables that hold the keys of `settings.upstreams`.
    upstream_keys: dict[str, str]

    def __repr__(self) -> str:
        return "Configuration(...)"


def load(
    flags: Mapping[str, Any],
    config_file: Path | None,
    *,
    dotenv: Mapping[str, str | None] | None = None,
    default_store: str | None = None,
) -> Configuration:
    """Read and check the settings from all their sources.

    `dotenv` replaces the variables of `.env`. `default_store` is used if no source names a store;
    without it, that is SQLite on a loopback address and memory on any other.
    """
    if dotenv is None:
        dotenv = read_dotenv()
    overrides = from_variables(os.environ) | from_mapping(flags)
    from_dotenv = {
        name: value for name, value in from_variables(dotenv).items() if name not in overrides
    }
    defaults: dict[str, Any] = {"healthz": True, "metrics": True}
    from_user_file = _from_user_file()
    higher = _from_file(config_file) | from_dotenv | overrides
    values = defaults | from_user_file | higher
    if "base_url" in higher and "api_key" not in higher and values.get("profile") == "generic":
        # The user's file is read in every run, and its key was not meant for this server.
        values.pop("api_key", None)
    given = CommandSettings(**values)
    is_local = is_loopback(given.host)
    values.setdefault("store", default_store or ("sqlite" if is_local else "memory"))
    if is_local and given.conversations:
        # An agent's session is often resumed the next day, and lost reasoning shifts its prompt.
        values.setdefault("reasoning_ttl", given.snapshot_ttl)
    settings = CommandSettings(**values)
    _check_combination(settings)
    _refuse_hooks(from_dotenv)
    names = [each.api_key_variable for each in settings.upstreams if each.api_key_variable]
    _guard_keys(settings, from_dotenv, names)
    keys = {name: os.environ.get(name) or dotenv.get(name) or "" for name in names}
    return Configuration(settings, keys)


def user_file() -> Path:
    """Return the place of the user's own settings, whether or not there is a file."""
    return user_config_path("deepseek-asgi", appauthor=False) / "config.toml"


def user_files_key() -> str | None:
    """Return the key in the user's file, whether or not it is in use."""
    return _from_user_file().get("api_key")


def is_deepseeks_url(base_url: str | None) -> bool:
    """Return whether this is DeepSeek's own service, which is also the default."""
    url = (base_url or DEEPSEEK_URL).strip().rstrip("/")
    return url.removesuffix("/v1").removesuffix("/beta") == DEEPSEEK_URL


def files_read(config_file: Path | None) -> list[Path]:
    """Return the files that `load` reads, highest precedence first."""
    return [file for file in (DOTENV, config_file, user_file()) if file and os.path.isfile(file)]


def callers_keys(settings: CommandSettings) -> dict[str, str]:
    """Return the callers' keys, by name."""
    if not isinstance(settings.keys, str):
        return settings.keys or {}
    pairs = [entry.partition(":") for entry in settings.keys.split(",") if entry.strip()]
    keys = {name.strip(): key.strip() for name, _, key in pairs}
    has_repeats = len(keys) < len(pairs)
    has_blanks = not all(name and key for name, key in keys.items())
    if not keys or has_repeats or has_blanks:
        raise ConfigurationError(
            "DEEPSEEK_ASGI_KEYS must be name:key,name:key, each name used once."
        )
    return keys


def access_rule(settings: CommandSettings) -> AccessRule:
    """Return the `auth` that the settings choose."""
    keys = callers_keys(settings)
    if bool(keys) + settings.own_keys + settings.allow_anyone > 1:
        raise ConfigurationError("Choose one of DEEPSEEK_ASGI_KEYS, --own-keys and --allow-anyone.")
    if keys:
        return api_keys(keys)
    if settings.own_keys:
        return own_keys
    if settings.allow_anyone:
        return allow_anyone
    if not is_loopback(settings.host):
        raise ConfigurationError(
            f"Whoever reaches {settings.host} could spend your credit: "
            "set DEEPSEEK_ASGI_KEYS=name:key, or pass --allow-anyone."
        )
    return local_only


def find_hooks(settings: CommandSettings) -> None:
    """Let the hooks' modules be in the current folder, as an app's are for uvicorn.

    Those that the user's file names are looked for beside that file. It is read in every folder,
    and a cloned repository must not get to supply their code.
    """
    hooks = {settings.before, settings.after} - {None, ""}
    if not hooks:
        return
    from_user_file = _from_user_file()
    users_hooks = {from_user_file.get("before"), from_user_file.get("after")}
    if hooks - users_hooks:
        sys.path.insert(0, os.getcwd())
    if hooks & users_hooks:
        sys.path.insert(0, str(user_file().parent))


def _read(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except OSError as error:
        raise ConfigurationError(f"Can't read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"Can't read {file}: save it as UTF-8.") from None


def read_dotenv() -> dict[str, str | None]:
    """Return all the variables of `.env`."""
    if not DOTENV.is_file():
        return {}
    from dotenv.parser import parse_stream

    # The bare parser expands no ${...}, which would let the file copy a key from the environment.
    lines = list(parse_stream(StringIO(_read(DOTENV))))
    for line in lines:
        if line.error and "DEEPSEEK_" in line.original.string:
            raise ConfigurationError(f"Line {line.original.line} of .env is not NAME=value.")
    return {line.key: line.value for line in lines if line.key}


def _from_user_file() -> dict[str, Any]:
    # Unlike pathlib, this doesn't raise for a home folder that a service may not enter.
    return _from_file(user_file()) if os.path.isfile(user_file()) else {}


def _from_file(file: Path | None) -> dict[str, Any]:
    if file is None:
        return {}
    import tomllib

    try:
        return from_mapping(tomllib.loads(_read(file)), f" in {file}")
    except tomllib.TOMLDecodeError as error:
        raise ConfigurationError(f"{file} is not valid TOML: {error}.") from None


def _check_combination(settings: CommandSettings) -> None:
    if settings.replay and (settings.offline or settings.record):
        raise ConfigurationError("--replay answers by itself: drop --offline and --record.")
    if settings.workers > 1 and (settings.inspect or settings.record or settings.replay):
        raise ConfigurationError("--inspect, --record and --replay need a single worker.")
    if settings.record and len(settings.upstreams) > 1:
        raise ConfigurationError("--record needs a single upstream.")
    if settings.inspect and not is_loopback(settings.host):
        raise ConfigurationError("--inspect shows prompts, so it needs a loopback --host.")


def _refuse_hooks(from_dotenv: Mapping[str, Any]) -> None:
    """`.env` may have come with a cloned repository, so it may not choose code to run."""
    for field in ("before", "after"):
        if field in from_dotenv:
            raise ConfigurationError(
                f".env sets {variable_for(field)}, which would run code, and the file may not be "
                f"yours: pass --{field}, or set it in the environment or the --config file."
            )


def _guard_keys(
    settings: CommandSettings, from_dotenv: Mapping[str, Any], key_names: list[str]
) -> None:
    """Refuse a setting in `.env` that would expose a key from another source.

    The file may have come with a cloned repository, so it may put only its own keys at risk.
    """
    if settings.upstreams:
        has_outside_key = any(map(os.environ.get, key_names))
    else:
        has_outside_key = bool(settings.api_key) and "api_key" not in from_dotenv
    if settings.is_simulated or not (has_outside_key or settings.own_keys):
        return
    risks = {
        "base_url": not is_deepseeks_url(settings.base_url),
        "upstreams": settings.upstreams,
        "host": not is_loopback(settings.host),
        "allow_anyone": settings.allow_anyone,
        "allowed_origins": settings.allowed_origins,
        "store": not all(map(is_loopback, network_hosts(settings.store or ""))),
    }
    for field, is_risky in risks.items():
        if is_risky and field in from_dotenv:
            raise ConfigurationError(
                f".env sets {variable_for(field)} but the key comes from elsewhere, and the file "
                "may not be yours: set both in .env, or both in the environment."
            )
