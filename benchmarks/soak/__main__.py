"""`python -m benchmarks.soak [--short]`. The exit status is 1 if any guarantee fails."""

import argparse
import asyncio
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from benchmarks.soak import background, connections, eviction, faults, greed, restart, streams
from benchmarks.soak.databases import PostgresDatabase, RedisDatabase
from benchmarks.soak.report import Report
from benchmarks.soak.stage import Stage

# These hold the gateway to times, so the short form keeps the others' load away from them.
TIMED_PROOFS = {
    "background-redis": partial(background.prove, RedisDatabase),
    "background-postgres": partial(background.prove, PostgresDatabase),
}
PROOFS = {
    "streams": streams.prove,
    "faults": faults.prove,
    "restart": restart.prove,
    "eviction": eviction.prove,
    "connections": connections.prove,
    "greed": greed.prove,
    **TIMED_PROOFS,
}
# Only against a hang: a proof takes a small part of this.
DEADLINE_SECONDS = 900
OPEN_FILES = 10_000


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--short", action="store_true", help="smaller, and side by side, for CI")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", choices=PROOFS, help="run one proof")
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, most_files))
    except ValueError:
        parser.error(f"this needs {OPEN_FILES} open files, and `ulimit -Hn` is {most_files}")
    # So that a cancelled CI job, like Ctrl-C, ends the processes that we started.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))

    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    if not asyncio.run(_run_all(options, folder)):
        print(f"FAILED with seed {options.seed}. The logs are in {folder}")
        return 1
    shutil.rmtree(folder)
    print(f"Every guarantee held with seed {options.seed}.")
    return 0


async def _run_all(options: argparse.Namespace, folder: Path) -> bool:
    names = [options.only] if options.only else list(PROOFS)
    groups = [[name] for name in names]
    if options.short and not options.only:
        groups = [[name for name in names if name not in TIMED_PROOFS], list(TIMED_PROOFS)]
    results = []
    for group in groups:
        results += await asyncio.gather(*(_run(name, options, folder) for name in group))
    return all(results)


async def _run(name: str, options: argparse.Namespace, folder: Path) -> bool:
    report, started = Report(), time.monotonic()
    try:
        async with AsyncExitStack() as stack, asyncio.timeout(DEADLINE_SECONDS):
            stage = Stage(folder / name, stack, options.seed, options.short)
            await PROOFS[name](stage, report)
    except Exception:
        report.check("the proof runs to its end", False, traceback.format_exc())
    print(f"{name} ({time.monotonic() - started:.0f} s)", *report.lines, "", sep="\n", flush=True)
    return report.has_passed


if __name__ == "__main__":
    sys.exit(main())
