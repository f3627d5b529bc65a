"""A tool's set-up as one command for a POSIX shell."""

import shlex
from collections.abc import Mapping, Sequence

from deepseek_asgi.cli.launch.tools.base import KEY_VARIABLE, Setup

# No key is printed: the shell looks it up. The tools want one even where the gateway asks for none.
_KEY = f'"${{{KEY_VARIABLE}:-unused}}"'


def command_line(
    command: str,
    arguments: Sequence[str],
    setup: Setup,
    present: Mapping[str, str],
    inherited: Mapping[str, str],
) -> str:
    """Return a command that runs the tool, and changes nothing in the shell itself.

    `present` is the shell's environment, and `inherited` is what the tool may have of it.
    """
    changed = {name: value for name, value in inherited.items() if present.get(name) != value}
    variables = changed | setup.variables
    removed = sorted(present.keys() - inherited.keys() - {*variables, *setup.key_variables})
    lines = [" ".join(["env", *(f"-u {shlex.quote(name)}" for name in removed)])]
    lines += [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    lines += [f"{name}={_KEY}" for name in setup.key_variables]
    lines.append(command)
    for argument in setup.arguments:
        if argument.startswith("-"):
            lines.append(shlex.quote(argument))
        else:
            lines[-1] += f" {shlex.quote(argument)}"
    if arguments:
        lines.append(shlex.join(arguments))
    return " \\\n  ".join(lines)
