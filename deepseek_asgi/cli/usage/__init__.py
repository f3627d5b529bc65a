"""`deepseek-asgi usage`."""

from pathlib import Path

import click

from deepseek_asgi.cli import options

GROUPS = ("day", "client", "caller", "model")


def _groups(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    names = [name.strip() for each in given for name in each.split(",")]
    for name in names:
        if name not in GROUPS:
            raise click.BadParameter(f"choose from {', '.join(GROUPS)}, not {name!r}.")
    return list(dict.fromkeys(names or GROUPS))


@click.command("usage")
@click.option(
    "--days",
    type=click.IntRange(min=1),
    metavar="N",
    default=30,
    help="How many days in UTC, ending with today. Default: 30.",
)
@click.option(
    "--by",
    "groups",
    multiple=True,
    callback=_groups,
    metavar=",".join(GROUPS),
    help="What gets a row of its own. Default: all four.",
)
@click.option(
    "--store",
    metavar="sqlite:///FILE|redis://...|postgresql://...",
    help="The gateway's store. Default: the one that serve or launch would use.",
)
@options.config
@click.option("--no-balance", is_flag=True, help="Don't ask DeepSeek for the account's balance.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of a table.")
def command(
    days: int,
    groups: list[str],
    store: str | None,
    config: Path | None,
    no_balance: bool,
    as_json: bool,
) -> None:
    """Show requests, tokens, cache hits and cost.

    It reads the daily totals in the gateway's store, so the gateway need not be running.

    \b
    Examples:
      deepseek-asgi usage
      deepseek-asgi usage --days 1 --by client
      deepseek-asgi usage --store redis://localhost --by caller,model --json
    """
    from deepseek_asgi.cli import configuration
    from deepseek_asgi.cli.usage.report import default_store, make_report
    from deepseek_asgi.cli.usage.table import render

    with options.one_sentence_errors():
        loaded = configuration.load({"store": store}, config, default_store=default_store())
        if not loaded.settings.usage_totals:
            click.echo("Counting is off, since usage_totals is false.", err=True)
        report = make_report(loaded, days, groups, wants_balance=not no_balance)
    click.echo(report.as_json() if as_json else render(report))
