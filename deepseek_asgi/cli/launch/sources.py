"""The settings of a launch, which are those of `serve` without the project's `.env`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from deepseek_asgi.cli import configuration
from deepseek_asgi.cli.configuration import DOTENV, Configuration
from deepseek_asgi.cli.launch import dotenv
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.repairs.profiles import DEEPSEEK


class Sources(NamedTuple):
    """What a launch has read."""

    loaded: Configuration
    # The files that `loaded` came from.
    files: list[Path]
    # What `.env` holds. It is not in use, but has secrets to keep from the tool.
    unused: Configuration
    # Names the settings of `.env` that were ignored, if there are any.
    warning: str | None


def read(flags: Mapping[str, Any], config_file: Path | None) -> Sources:
    """Read and check the settings. Of `.env`, only a key that no other source has is taken."""
    loaded = configuration.load(flags, config_file, dotenv={})
    files = [file for file in configuration.files_read(config_file) if file != DOTENV]
    key = dotenv.fallback_key() if _wants_key(loaded) else None
    if key:
        loaded = configuration.load(flags, config_file, dotenv={dotenv.KEY: key})
        files.insert(0, DOTENV)
    found = dotenv.variables()
    warning = None
    ignored = dotenv.ignored_names(found, loaded)
    if ignored:
        warning = f"Ignored in .env, since that file may not be yours: {', '.join(ignored)}."
    _check_key(loaded, warning)
    return Sources(loaded, files, dotenv.as_configuration(found, loaded.upstream_keys), warning)


def _wants_key(loaded: Configuration) -> bool:
    if loaded.settings.api_key or configuration.user_files_key():
        return False
    return not loaded.settings.upstreams or dotenv.KEY in loaded.upstream_keys


def _check_key(loaded: Configuration, warning: str | None) -> None:
    """Report a missing key with advice that fits `launch`, which the library's doesn't."""
    settings = loaded.settings
    if settings.is_simulated:
        return
    if settings.upstreams:
        missing = [name for name, key in loaded.upstream_keys.items() if not key]
        if not missing:
            return
        problem = f"An upstream has no key: set {missing[0]} in the environment."
    else:
        is_deepseek = configuration.is_deepseeks_url(settings.base_url)
        if settings.api_key or not (is_deepseek or settings.profile == DEEPSEEK.name):
            return
        problem = (
            f"There is no DeepSeek API key: set {dotenv.KEY}, "
            f'or put api_key = "..." in {configuration.user_file()}.'
        )
    advice = "To try things without one, use `deepseek-asgi launch --offline`."
    raise ConfigurationError(" ".join(filter(None, [problem, warning, advice])))
