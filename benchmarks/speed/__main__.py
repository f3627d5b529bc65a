"""python -m benchmarks.speed"""

import asyncio
import shutil
import signal
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import click
import uvloop

from benchmarks.speed import BenchmarkError, chart, peers, released, report, sandbox
from benchmarks.speed.results import Results
from benchmarks.speed.schedule import Plan, Run
from benchmarks.speed.subjects import SUBJECTS, all_subjects
from benchmarks.speed.workloads import WORKLOADS

MEMORY, DELAY = "memory", "delay"
# What a subject or its database needs. The last comes with Debian's PostgreSQL.
PROGRAMS = {"portkey": "node", "redis": "redis-server", "postgres": "pg_createcluster"}


def _list_option(flag: str, known: Iterable[str]) -> Callable:
    choices = list(known)

    def parse(context: click.Context, option: click.Parameter, text: str) -> list[str]:
        names = text.split(",")
        if unknown := set(names) - set(choices):
            raise click.BadParameter(f"{min(unknown)!r} is none of {', '.join(choices)}.")
        return [name for name in choices if name in names]

    help = f"Any of {', '.join(choices)}. Default: all."
    return click.option(flag, default=",".join(choices), callback=parse, metavar="A,B", help=help)


_LEGEND = "\b\nThe workloads:\n" + "\n".join(
    f"  {workload.name:<4}{workload.label}" for workload in WORKLOADS.values()
)


@click.command(context_settings={"help_option_names": ["-h", "--help"]}, epilog=_LEGEND)
@_list_option("--only", SUBJECTS)
@_list_option("--workloads", [*WORKLOADS, MEMORY, DELAY])
@click.option(
    "--commit",
    default=released.LAST_RELEASE,
    show_default=True,
    help="The commit, tag or branch that the `released` subjects run.",
)
@click.option("--rounds", type=click.IntRange(1, 100), default=3, show_default=True)
@click.option(
    "--seconds",
    type=click.FloatRange(0.1, 60),
    default=1,
    show_default=True,
    help="How long each sample's load lasts. A paced one has a length of its own.",
)
@click.option(
    "--chart",
    "chart_file",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    metavar="FILE.svg",
    help="Also draw the ratios to the floor.",
)
def main(
    only: list[str],
    workloads: list[str],
    commit: str,
    rounds: int,
    seconds: float,
    chart_file: Path | None,
) -> None:
    """Measure the gateway beside a featureless floor, an earlier commit, LiteLLM and Portkey.

    Markdown goes to stdout and progress to stderr. The exit status is 1 if a server fails or a
    reply is wrong, but not if a target is missed. The peers are installed on first use.

    \b
    Example:
      python -m benchmarks.speed --only gateway,floor --workloads U,S --rounds 3
    """
    try:
        if any(SUBJECTS[name].counterpart for name in only):
            commit = released.resolve(commit)
            released.install(commit)
        subjects = all_subjects(commit)
        plan = Plan(
            subjects=[subjects[name] for name in only],
            workloads=[WORKLOADS[name] for name in workloads if name in WORKLOADS],
            has_memory=MEMORY in workloads,
            has_delay=DELAY in workloads,
            rounds=rounds,
            seconds=seconds,
            commit=commit,
        )
        _prepare(only)
        results = uvloop.run(_measure(plan))
        click.echo(report.markdown(plan, results))
        if chart_file:
            chart_file.parent.mkdir(parents=True, exist_ok=True)
            chart_file.write_text(chart.svg(results), "utf-8")
    except BenchmarkError as error:
        raise click.ClickException(str(error)) from None
    except asyncio.CancelledError:
        raise click.Abort from None
    sys.exit(bool(results.failures))


def _prepare(names: list[str]) -> None:
    if sys.platform != "linux":
        raise BenchmarkError("The benchmark runs only on Linux.")
    for name in names:
        program = PROGRAMS.get(SUBJECTS[name].database or name)
        if program and not shutil.which(program):
            raise BenchmarkError(f"Install {program}, or use --only to leave out {name}.")
    wanted = [name for name in names if SUBJECTS[name].is_peer]
    for name in wanted:
        peers.install(name)
    sandbox.leave_network()
    if wanted and not sandbox.has_only_loopback():
        raise BenchmarkError(
            "The peers run only in a network namespace, and `unshare` can't "
            f"make one here. Use --only to leave out {' and '.join(wanted)}."
        )


async def _measure(plan: Plan) -> Results:
    # As with Ctrl-C, so that no server is left behind.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    return await Run(plan, sandbox.take_cores()).complete()


if __name__ == "__main__":
    main()
