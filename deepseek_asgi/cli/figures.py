"""How `usage` and `launch` write their figures."""

from collections.abc import Iterable

from deepseek_asgi.state.totals.rows import Counts


def requests_text(count: int) -> str:
    """Return the number with its noun."""
    return "1 request" if count == 1 else f"{count:,} requests"


def cost_decimals(rows: Iterable[Counts]) -> int:
    """Return how many decimals these costs need. A short request costs less than four can show."""
    return 6 if any(0 < counts.cost < 0.001 for counts in rows) else 4
