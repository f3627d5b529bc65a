"""The options that several commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from deepseek_asgi.errors import ConfigurationError

Command = TypeVar("Command", bound=Callable[..., Any])

config = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE.toml",
    help="Read settings from here.",
)
store = click.option(
    "--store",
    metavar="memory|sqlite:///FILE|redis://...|postgresql://...",
    help="Keeps conversations. Default: SQLite in your data folder on loopback, else memory.",
)
profile = click.option(
    "--profile",
    metavar="deepseek|generic",
    help="generic, for vLLM or llama.cpp, turns off what is particular to DeepSeek's service.",
)


def switch(name: str, help: str) -> Callable[[Command], Command]:
    """Make a flag that is None unless it is given, so that other sources of settings count."""
    return click.option(name, is_flag=True, default=None, help=help)


offline = switch("--offline", "Answer from a simulated DeepSeek. Needs no key.")
inspect = switch("--inspect", "Serve a page that shows each request. On loopback only.")


class WrapperCommand(click.Command):
    """A command that runs another program, whose options users may give to it by mistake."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            advice = "The tool's own options go after --."
            raise click.UsageError(f"{error.format_message()} {advice}", ctx) from None


@contextmanager
def one_sentence_errors() -> Iterator[None]:
    """Report a wrong setting without a traceback."""
    try:
        yield
    except ConfigurationError as error:
        raise click.ClickException(str(error)) from None
