"""One SVG: for each workload, a bar for each gateway, from the floor to its multiple of it."""

import math
from collections.abc import Callable, Iterator

from benchmarks.speed import BenchmarkError
from benchmarks.speed.report import CPU_TARGETS
from benchmarks.speed.results import Results
from benchmarks.speed.subjects import SUBJECTS
from benchmarks.speed.workloads import WORKLOADS

WIDTH, LEFT, RIGHT, TOP = 720, 215, 670, 62
BAR, ROW_GAP = 14, 14
# An image can't know the page's theme, so these are mid-tones that show on white and on black.
INK = "#757d87"
COLORS = {"gateway": "#2f7de1", "portkey": "#c2701a", "litellm": "#a560c8"}
TICKS = [step * 10**power for power in range(-1, 5) for step in (1, 2, 5)]

Scale = Callable[[float], float]


def svg(results: Results) -> str:
    rows = {}
    for workload in CPU_TARGETS:
        ratios = {name: ratio for name in COLORS if (ratio := results.ratio(name, workload))}
        if ratios:
            rows[WORKLOADS[workload].label] = ratios
    if not rows:
        raise BenchmarkError("A chart needs the floor and a gateway on one of U, S, B, P and L.")
    values = [ratio for ratios in rows.values() for ratio in ratios.values()]
    low, high = min(1, *values), max(2, *values)

    def x(ratio: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(ratio / low) / math.log(high / low), 1)

    shown = [name for name in COLORS if any(name in ratios for ratios in rows.values())]
    pitch = BAR * len(shown) + ROW_GAP
    bottom = TOP + pitch * len(rows)
    title = "CPU time over a featureless relay's (log scale, less is better)"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 26}" '
        f'width="{WIDTH}" role="img" font-family="sans-serif" font-size="13" fill="{INK}">',
        f"<title>{title}</title>",
        _text(LEFT, 18, title, 'font-weight="bold"'),
        *_legend(shown),
        *_grid([tick for tick in TICKS if low <= tick <= high], x, bottom),
    ]
    for position, (label, ratios) in enumerate(rows.items()):
        parts += _row(label, ratios, x, TOP + pitch * position + ROW_GAP // 2)
    return "\n".join([*parts, "</svg>", ""])


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{text}</text>'


def _legend(names: list[str]) -> Iterator[str]:
    for position, name in enumerate(names):
        left, fill = LEFT + 140 * position, f'fill="{COLORS[name]}"'
        yield f'<rect x="{left}" y="34" width="12" height="12" {fill}/>'
        yield _text(left + 18, 45, SUBJECTS[name].label, fill)


def _grid(ticks: list[float], x: Scale, bottom: int) -> Iterator[str]:
    for tick in ticks:
        opacity, label = (1, "floor") if tick == 1 else (0.25, f"{tick:g}×")
        yield f'<path d="M{x(tick)} {TOP}V{bottom}" stroke="{INK}" opacity="{opacity}"/>'
        yield _text(x(tick), bottom + 17, label, 'text-anchor="middle"')


def _row(label: str, ratios: dict[str, float], x: Scale, top: int) -> Iterator[str]:
    yield _text(LEFT - 10, top + BAR * len(ratios) / 2 + 4, label, 'text-anchor="end"')
    for position, (name, ratio) in enumerate(ratios.items()):
        y, color = top + BAR * position + BAR // 2, COLORS[name]
        yield f'<path d="M{x(1)} {y}H{x(ratio)}" stroke="{color}" stroke-width="{BAR - 3}"/>'
        number = f"{ratio:.{0 if ratio >= 10 else 1}f}×"
        yield _text(x(max(ratio, 1)) + 5, y + 4, number, f'fill="{color}" font-size="12"')
