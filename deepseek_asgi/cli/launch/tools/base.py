"""What a tool is given, and the form in which it says how to set it up."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from deepseek_asgi.cli.launch.models import Model

# The gateway's name in a tool's settings. Tools record it in their sessions, so it must stay.
PROVIDER = "deepseek-asgi"
# Holds the tool's key for the gateway. A `DEEPSEEK_ASGI_` name would be taken for a setting.
KEY_VARIABLE = "DEEPSEEK_GATEWAY_KEY"


@dataclass(frozen=True)
class Target:
    """The gateway that a tool is to use."""

    base_url: str
    # The chosen one is first.
    models: Sequence[Model]
    # Where the set-up's files will be.
    folder: Path
    # What the tool gets of the user's environment, and the variables that it must never get.
    inherited: Mapping[str, str]
    secret_names: Sequence[str]

    @property
    def model(self) -> Model:
        """The chosen model."""
        return self.models[0]


@dataclass(frozen=True)
class Setup:
    """How to start a tool. It holds no key, so all of it may be printed and written."""

    variables: dict[str, str] = field(default_factory=dict)
    # The variables that are to hold the key.
    key_variables: Sequence[str] = (KEY_VARIABLE,)
    # These go before the user's own.
    arguments: Sequence[str] = ()
    # Texts by file name.
    files: Mapping[str, str] = field(default_factory=dict)
    warning: str | None = None


@dataclass(frozen=True)
class Tool:
    """A coding agent."""

    command: str
    title: str
    install: str
    set_up: Callable[[Target], Setup]
    # Patterns for the variables that would send it to another provider, or with another key.
    diverting_variables: Sequence[str] = ()

    def is_diverted_by(self, variable: str) -> bool:
        """Return whether the tool must not inherit this variable."""
        return any(fnmatchcase(variable, pattern) for pattern in self.diverting_variables)


def one_line_json(value: object) -> str:
    """Return JSON for an argument or a variable."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
