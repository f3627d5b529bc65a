"""`deepseek-asgi launch`: a coding agent on a gateway that lasts as long as it does."""

import os
import secrets
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TextIO

import click
from platformdirs import user_data_path

from deepseek_asgi.cli import configuration, console
from deepseek_asgi.cli.launch import environment, gateway, log, shell, sources
from deepseek_asgi.cli.launch.models import describe_models
from deepseek_asgi.cli.launch.summary import Summary
from deepseek_asgi.cli.launch.tools import TOOLS
from deepseek_asgi.cli.launch.tools.base import Setup, Target, Tool
from deepseek_asgi.errors import ConfigurationError

# A shell's exit statuses for a command that it can't run, and for one that it can't find.
CANT_RUN = 126
NOT_FOUND = 127


class Choices(NamedTuple):
    """What the command line says."""

    tool: str
    arguments: Sequence[str]
    model: str
    context: int
    flags: Mapping[str, Any]
    config_file: Path | None


def run(choices: Choices) -> int:
    """Run the tool on a gateway, and return its exit status."""
    if sys.platform == "win32":
        raise ConfigurationError("launch needs Linux or macOS. On Windows, run it in WSL.")
    from deepseek_asgi.cli.launch import process

    tool = TOOLS[choices.tool]
    program = shutil.which(tool.command)
    if program is None:
        _say(_how_to_install(tool))
        return NOT_FOUND
    loaded, files, unused, dotenv_warning = sources.read(
        gateway.fixed_flags(choices.flags), choices.config_file
    )
    models = describe_models(loaded.settings, choices.model, choices.context)
    secret_names = sorted({*environment.secret_names(loaded), *environment.secret_names(unused)})
    # Before the gateway starts, since the simulator changes this process's environment.
    inherited = environment.inherit(os.environ, loaded, tool, unused)
    key = secrets.token_hex(24)
    summary = Summary(is_simulated=loaded.settings.is_simulated)
    with ExitStack() as stack:
        stack.enter_context(process.holding_signals())
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="deepseek-asgi-")))
        terminal = sys.stderr
        log_file = stack.enter_context(log.capturing_output())
        served = stack.enter_context(gateway.running(loaded, key, summary))
        base_url = console.base_url_of(served.configuration.settings)
        setup = _set_up(tool, Target(base_url, models, folder, inherited, secret_names))

        rows = served.banner_rows(files)
        rows |= {"Access": None, "Model": choices.model, "Log": str(log_file.name)}
        warnings = [dotenv_warning, *served.store_warnings, setup.warning]
        rows["Warning"] = "\n".join(filter(None, warnings))
        # The log gets it too, since the tool may clear the inspector's link off the screen.
        for file in (terminal, log_file):
            _say(console.table(rows), file)

        variables = inherited | setup.variables | dict.fromkeys(setup.key_variables, key)
        try:
            status = process.run([program, *setup.arguments, *choices.arguments], variables)
        except OSError as error:
            _say(f"Can't run {program}: {error.strerror}.", terminal)
            return CANT_RUN
    _say(f"\n{summary.text(str(log_file.name))}")
    _close_stderr_if_broken()
    return process.pass_on(status)


def print_setup(choices: Choices) -> None:
    """Print the command that runs the tool on `serve`, and write the files that it names."""
    tool = TOOLS[choices.tool]
    loaded = configuration.load(choices.flags, choices.config_file)
    if loaded.settings.port == 0:
        raise ConfigurationError("--print needs the port that `serve` listens on: pass --port.")
    base_url = console.base_url_of(loaded.settings)
    folder = user_data_path("deepseek-asgi", appauthor=False) / "launch"
    inherited = environment.inherit(os.environ, loaded, tool)
    models = describe_models(loaded.settings, choices.model, choices.context)
    secret_names = environment.secret_names(loaded)
    setup = _set_up(tool, Target(base_url, models, folder, inherited, secret_names))

    # Not as comments beside the command, which zsh would try to run when they are pasted.
    _say(f"With `deepseek-asgi serve` at {base_url}, this runs {tool.title} on it.")
    _say("If that gateway asks for a key, first set DEEPSEEK_GATEWAY_KEY to one of its callers'.")
    for name in setup.files:
        _say(f"Wrote {folder / name}")
    if setup.warning:
        _say(setup.warning)
    if shutil.which(tool.command) is None:
        _say(_how_to_install(tool))
    _say("")
    # The shell that runs the command may have a secret that this one lacks.
    present = dict.fromkeys(secret_names, "") | dict(os.environ)
    click.echo(shell.command_line(tool.command, choices.arguments, setup, present, inherited))


def _set_up(tool: Tool, target: Target) -> Setup:
    """Work out the tool's set-up, and write its files."""
    setup = tool.set_up(target)
    folder = target.folder
    for name, text in setup.files.items():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")
        except OSError as error:
            raise ConfigurationError(f"Can't write {folder / name}: {error.strerror}.") from None
    return setup


def _how_to_install(tool: Tool) -> str:
    return f"There is no `{tool.command}` on your PATH. Install {tool.title} with: {tool.install}"


def _say(text: str, file: TextIO | None = None) -> None:
    """Write to stderr, since stdout is the tool's. The terminal may be gone, or the disk full."""
    with suppress(OSError):
        click.echo(text, file, err=True)


def _close_stderr_if_broken() -> None:
    """Python exits with 120, and not the tool's status, if it can't flush an open stderr."""
    try:
        sys.stderr.flush()
    except OSError:
        with suppress(OSError):
            sys.stderr.close()
