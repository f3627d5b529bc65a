"""The report of `deepseek-asgi usage` as text."""

from collections.abc import Iterator, Sequence
from unicodedata import combining, east_asian_width

from deepseek_asgi.cli.figures import cost_decimals, requests_text
from deepseek_asgi.cli.usage.report import Report
from deepseek_asgi.state.totals.rows import Counts

_FIGURES = ("requests", "prompt", "cached", "output", "cost")


def render(report: Report) -> str:
    """Return a heading, the table, and notes on it."""
    first_day, last_day = report.days[0], report.days[-1]
    period = f"on {last_day}" if first_day == last_day else f"from {first_day} to {last_day}"
    if report.rows:
        lines = [f"Usage {period} (UTC) in {report.store}", "", *_table(report), ""]
        lines += _notes(report)
    else:
        lines = [f"No usage {period} (UTC) in {report.store}"]
    lines += _balances(report)
    return "\n".join(map(_printable, lines))


def _table(report: Report) -> list[str]:
    name_columns = len(report.groups)
    decimals = cost_decimals(report.rows.values())
    table = [[heading.upper() for heading in (*report.groups, *_FIGURES)]]
    for (*names, currency), counts in sorted(report.rows.items()):
        table.append([*names, *_figures(counts, currency, decimals)])
    for currency, counts in sorted(report.totals.items()):
        blanks = [""] * (name_columns - 1)
        table.append(["Total", *blanks, *_figures(counts, currency, decimals)])
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    return [_line(row, widths, name_columns) for row in table]


def _line(row: Sequence[str], widths: Sequence[int], name_columns: int) -> str:
    cells = []
    for column, (text, width) in enumerate(zip(row, widths, strict=True)):
        padding = " " * (width - _width(text))
        cells.append(text + padding if column < name_columns else padding + text)
    return "  ".join(cells)


def _figures(counts: Counts, currency: str, decimals: int) -> list[str]:
    about = "~" if counts.estimated_requests else ""
    share = counts.cache_hit_share()
    cost = counts.known_cost()
    at_least = ">" if counts.unpriced_requests else ""
    return [
        f"{counts.requests:,}",
        f"{about}{counts.prompt_tokens:,}",
        "-" if share is None else f"{share:.1%}",
        f"{about}{counts.completion_tokens:,}",
        "unknown" if cost is None else f"{at_least}{cost:,.{decimals}f} {currency}",
    ]


def _notes(report: Report) -> Iterator[str]:
    totals = report.totals.values()
    decimals = cost_decimals(report.rows.values())
    yield "Costs are estimates, from the gateway's price table."
    unpriced = sum(counts.unpriced_requests for counts in totals)
    if unpriced:
        yield f"They leave out {requests_text(unpriced)} to a model without a price."
    estimated = sum(counts.estimated_requests for counts in totals)
    if estimated:
        requests = requests_text(estimated)
        yield f"~ The tokens of {requests} are estimated: the upstream gave no count."
    failed = sum(counts.failed_requests for counts in totals)
    if failed:
        yield f"{requests_text(failed)} failed."
    for currency, counts in sorted(report.totals.items()):
        if counts.simulated_requests:
            yield (
                f"The total includes {requests_text(counts.simulated_requests)} and "
                f"{counts.simulated_cost:,.{decimals}f} {currency} "
                "from --offline or --replay, which no one billed."
            )


def _balances(report: Report) -> Iterator[str]:
    is_numbered = any(number > 1 for number, _ in report.balances)
    for number, balance in report.balances:
        name = f"Balance of upstream {number}" if is_numbered else "Balance"
        warning = "" if balance.is_available else ", which is too little for a request"
        yield f"{name}: {balance}{warning}"


def _width(text: str) -> int:
    """Return how many of a terminal's cells the text takes."""
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(char) in "WF" else 1 for char in text if not combining(char))


def _printable(line: str) -> str:
    """Names come from callers and from the upstream, which must not steer the terminal."""
    if line.isprintable():
        return line
    return "".join(char if char.isprintable() else "?" for char in line)
