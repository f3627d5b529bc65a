"""Finds a hook by its name, and checks at start-up that it can be called."""

import inspect
import pkgutil
import re
from collections.abc import Callable

from deepseek_asgi.errors import ConfigurationError

_NAME = re.compile(r"[\w.]+:[\w.]+")


def load_hook(setting: str, given: object, *parameters: str) -> Callable[..., object] | None:
    """Return the function for a setting's value, which may be `module:function`."""
    if given is None:
        return None
    function = _import(setting, given) if isinstance(given, str) else given
    is_generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    # Calling a generator runs none of its body, so it would pass every request.
    if not callable(function) or is_generator or not _takes(function, parameters):
        raise ConfigurationError(
            f"{setting} must be a function, sync or async and with no yield, that takes "
            f"({', '.join(parameters)})."
        )
    return function


def _import(setting: str, name: str) -> object:
    if not _NAME.fullmatch(name):
        raise ConfigurationError(f"{setting} must look like module:function, not {name!r}.")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(f"Can't load {name} for {setting}: {error}.") from error


def _takes(function: Callable[..., object], parameters: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*parameters)
    except TypeError:
        return False
    except ValueError:
        # Some built-in functions have no signature to check.
        pass
    return True
