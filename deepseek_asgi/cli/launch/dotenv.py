"""The project's `.env`, which may have come with a cloned repository.

A launched agent sends the user's code upstream and runs what the answers say. So this file gets to
choose nothing but a missing key, and is otherwise read only for the secrets to keep from the tool.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from io import StringIO
from typing import Any

from dotenv.parser import parse_stream

from deepseek_asgi.cli import configuration
from deepseek_asgi.cli.configuration import DOTENV, Configuration
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.settings import FIELDS, CommandSettings, from_variables, variable_for

KEY = variable_for("api_key")


def variables() -> dict[str, str]:
    """Return as much of the file as can be made out, whatever its encoding and its mistakes."""
    text = ""
    with suppress(OSError):
        if DOTENV.is_file():
            text = DOTENV.read_text("utf-8-sig", errors="replace")
    lines = parse_stream(StringIO(text))
    return {line.key: line.value.strip() for line in lines if line.key and line.value}


def fallback_key() -> str | None:
    """Return the file's key, unless the file is unreadable or the key is for another upstream."""
    try:
        found = configuration.read_dotenv()
    except (ConfigurationError, OSError):
        return None
    is_for_deepseek = configuration.is_deepseeks_url(found.get(variable_for("base_url")))
    if not is_for_deepseek or found.get(variable_for("upstreams")):
        return None
    return (found.get(KEY) or "").strip() or None


def ignored_names(found: Mapping[str, str], loaded: Configuration) -> list[str]:
    """Return the gateway's variables that the file sets, and whose values are not in use."""
    in_use = {**os.environ, KEY: loaded.settings.api_key, **loaded.upstream_keys}
    ours = {*map(variable_for, FIELDS), *loaded.upstream_keys}
    return [name for name, value in found.items() if name in ours and value != in_use.get(name)]


def as_configuration(found: Mapping[str, str], key_names: Iterable[str]) -> Configuration:
    """Return the file's valid settings, with its values for the keys of any upstreams."""
    values: dict[str, Any] = {}
    for name, value in found.items():
        with suppress(ConfigurationError):
            setting = from_variables({name: value})
            configuration.callers_keys(CommandSettings(**setting))
            values |= setting
    settings = CommandSettings(**values)
    names = [*key_names, *(each.api_key_variable or "" for each in settings.upstreams)]
    # These names are written into aider's own `.env`, where they must be nothing but names.
    keys = {name: found[name] for name in names if name in found and name.isidentifier()}
    return Configuration(settings, keys)
