"""The results as Markdown."""

import os
import platform
import subprocess
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.speed import delay, peers, released
from benchmarks.speed.memory import STALL_SECONDS
from benchmarks.speed.results import FLOOR, Results, figure, in_database
from benchmarks.speed.schedule import Plan
from benchmarks.speed.workloads import REQUESTS_IN_A_CONVERSATION, TURN_SECONDS, WORKLOADS
from tests.support.postgres import Postgres

GATEWAY = "gateway"
# The most that the gateway may cost, as a multiple of the floor.
CPU_TARGETS = {"U": 2.0, "S": 1.5, "B": 1.5, "P": 1.2, "L": 3.0}
# The most that a background stream's event may cost, as a multiple of an ordinary stream's.
RESPONSES, BACKGROUND_TARGETS = "responses", {"B": 2.0, "P": 2.0}
MOST_DELAY_MS = 250
# The most that a Messages stream's event may cost, as a multiple of a chat stream's.
MESSAGES, MESSAGES_TARGETS = "messages", dict.fromkeys(("B", "P", "BT", "PT", "BC", "PC"), 1.5)
# Each measure's heading, and what the gateway must stay under.
FOOTPRINT = {
    "idle": ("Idle, MiB", 55),
    "stream": ("An open stream, KiB", 100),
    "stalled": ("A stalled client, KiB", None),
    "start": ("Start to first reply, s", 1),
    "growth": ("4 MB over 400 KB", 12),
}
PACKAGES = (
    *("deepseek-asgi", "uvicorn", "uvloop", "httptools"),
    *("starlette", "sse-starlette", "aiohttp", "msgspec"),
)


def markdown(plan: Plan, results: Results) -> str:
    sections = (
        *(_cpu, _database_cpu, _footprint, _targets, _messages, _background, _delay),
        *(_since_release, _failures, _setup),
    )
    return "\n\n".join(block for section in sections for block in section(plan, results))


def _table(headings: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))


def _label(measure: str) -> str:
    return WORKLOADS[measure].label if measure in WORKLOADS else measure


def _cell(results: Results, subject: str, measure: str) -> str:
    if (value := _value(results, subject, measure)) is None:
        return "failed" if (subject, measure) in results.failures else "–"
    return figure(value)


def _value(results: Results, subject: str, measure: str) -> float | None:
    return results.growth(subject) if measure == "growth" else results.median(subject, measure)


def _cpu(plan: Plan, results: Results) -> Iterator[str]:
    def cell(subject: str, workload: str) -> str:
        ratio = subject != FLOOR and results.ratio(subject, workload)
        return _cell(results, subject, workload) + (f" ({figure(ratio)}×)" if ratio else "")

    if not plan.workloads:
        return
    names = [workload.name for workload in plan.workloads]
    rows = [[each.label, *(cell(each.name, name) for name in names)] for each in plan.subjects]
    yield "## CPU time in µs, and over the floor's"
    yield _table(["", *map(_label, names)], rows)
    if any(workload.conversation_length > 1 for workload in plan.workloads):
        yield (
            "An agent's history grows by a turn with each request, and the size given is the mean. "
            f"One request in {REQUESTS_IN_A_CONVERSATION} brings a whole history that was never "
            "seen before, and is counted with the rest."
        )
    for (name, workload), rounds in results.cut_short.items():
        yield f"{_label(workload)}: {name} fell far behind, and ran it in {rounds} of the rounds."


def _database_cpu(plan: Plan, results: Results) -> Iterator[str]:
    names = [workload.name for workload in plan.workloads]
    rows = [
        [each.label, *(_cell(results, each.name, in_database(name)) for name in names)]
        for each in plan.subjects
        if each.database
    ]
    if names and rows:
        yield "## The database's own CPU time in µs"
        yield _table(["", *map(_label, names)], rows)


def _footprint(plan: Plan, results: Results) -> Iterator[str]:
    names = [
        name
        for name in FOOTPRINT
        if any(_value(results, each.name, name) is not None for each in plan.subjects)
    ]
    rows = [
        [each.label, *(_cell(results, each.name, name) for name in names)] for each in plan.subjects
    ]
    yield "## Memory, start and growth"
    yield _table(["", *(FOOTPRINT[name][0] for name in names)], rows)
    if plan.has_memory:
        yield (
            "Memory is resident size, summed over a server's processes. A server that is still "
            f"relaying {STALL_SECONDS} s after its clients stall gets no figure for them."
        )


def _targets(plan: Plan, results: Results) -> Iterator[str]:
    if all(subject.name != GATEWAY for subject in plan.subjects):
        return
    rows = []
    for name, limit in CPU_TARGETS.items():
        label = f"{_label(name)}, over the floor"
        rounds = results.ratios_by_round(GATEWAY, name)
        rows.append(_verdict(label, limit, results.ratio(GATEWAY, name), _spread(rounds)))
    for name, (label, limit) in FOOTPRINT.items():
        if limit:
            rows.append(_verdict(label, limit, _value(results, GATEWAY, name)))
    yield "## Targets"
    yield _table(["", "At most", "Measured", "By round", "Verdict"], rows)


def _messages(plan: Plan, results: Results) -> Iterator[str]:
    rows = []
    for name, limit in MESSAGES_TARGETS.items():
        pair = (MESSAGES, name, GATEWAY)
        if ratio := results.ratio(*pair):
            label = _label(name)
            rows.append(_verdict(label, limit, ratio, _spread(results.ratios_by_round(*pair))))
    if rows:
        yield "## A Messages stream's CPU time over a chat stream's"
        yield _table(["", "At most", "Measured", "By round", "Verdict"], rows)


def _background(plan: Plan, results: Results) -> Iterator[str]:
    rows = []
    for name, limit in BACKGROUND_TARGETS.items():
        for subject in plan.subjects:
            pair = (subject.name, name, RESPONSES)
            if subject.is_background and (ratio := results.ratio(*pair)):
                label = f"{_label(name)}, {subject.name}"
                rows.append(_verdict(label, limit, ratio, _spread(results.ratios_by_round(*pair))))
    if rows:
        yield "## A background stream's CPU time over an ordinary Responses stream's"
        yield _table(["", "At most", "Measured", "By round", "Verdict"], rows)


def _delay(plan: Plan, results: Results) -> Iterator[str]:
    rows = []
    for subject in plan.subjects:
        if longest := results.highest(subject.name, delay.LONGEST):
            usual = (_cell(results, subject.name, name) for name in (delay.MEDIAN, delay.P99))
            rows.append([subject.label, *usual, figure(longest), _word(longest, MOST_DELAY_MS)])
    if rows:
        yield "## From the upstream to a background stream's reader, in ms"
        yield _table(["", "Median", "p99", "Longest", f"All within {MOST_DELAY_MS}"], rows)
        yield (
            f"{delay.STREAMS} streams at once, each with an event every {delay.ORDER.gap_ms} ms. "
            "The reader is on another replica, except with the memory store."
        )


def _since_release(plan: Plan, results: Results) -> Iterator[str]:
    names = [subject.name for subject in plan.subjects]
    rows = []
    for old in plan.subjects:
        if old.counterpart not in names:
            continue
        for workload in plan.workloads:
            pair = (old.counterpart, workload.name, old.name)
            label = f"{workload.label}, {old.counterpart}"
            spread = _spread(results.ratios_by_round(*pair))
            rows.append(_verdict(label, released.MOST, results.ratio(*pair), spread))
    if rows:
        yield f"## CPU time over commit {plan.commit}'s"
        yield _table(["", "At most", "Measured", "By round", "Verdict"], rows)


def _spread(ratios: list[float]) -> str:
    return f"{figure(min(ratios))} to {figure(max(ratios))}" if len(ratios) > 1 else ""


def _verdict(label: str, limit: float, value: float | None, spread: str = "") -> list[str]:
    if value is None:
        return [label, str(limit), "–", "", "not measured"]
    return [label, str(limit), figure(value), spread, _word(value, limit)]


def _word(value: float, limit: float) -> str:
    return "holds" if value <= limit else "**missed**"


def _failures(plan: Plan, results: Results) -> Iterator[str]:
    if failures := results.failures.items():
        yield "## Failures"
        yield "\n".join(f"- {name}, {_label(what)}: {reason}" for (name, what), reason in failures)


def _setup(plan: Plan, results: Results) -> Iterator[str]:
    names = {subject.name for subject in plan.subjects}
    software = [f"Python {platform.python_version()}"]
    software += [f"{package} {version(package)}" for package in PACKAGES]
    software += [f"{name} {pinned}" for name, pinned in peers.VERSIONS.items() if name in names]
    if "portkey" in names:
        software.append(f"Node.js {_version_of('node').removeprefix('v')}")
    lines = [
        f"Medians of {plan.rounds} rounds. In each, a server has {plan.seconds:g} s of a workload, "
        f"in turns of {TURN_SECONDS} s, and a ratio is taken within the round. "
        "Loopback, no TLS. Servers run on one core, the mock upstream and the driver on another.",
        f"{_processor()}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Linux {platform.release()}.",
        ", ".join(software) + ".",
    ]
    databases = {subject.database for subject in plan.subjects}
    if "redis" in databases:
        number = _version_of("redis-server").partition(" v=")[2].partition(" ")[0]
        lines.append(f"Redis {number} runs beside the driver. Its CPU is counted apart.")
    if "postgres" in databases:
        lines.append(
            f"PostgreSQL {_postgres_version()} runs beside the driver, with its default settings. "
            "Its CPU is counted apart."
        )
    yield "## Setup"
    yield "\n".join(f"- {line}" for line in lines)


def _version_of(program: str) -> str:
    return subprocess.check_output([program, "--version"], text=True).strip()


def _postgres_version() -> str:
    with Postgres() as server:
        [(text,)] = server.query("SHOW server_version")
    return text.split()[0]


def _processor() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
