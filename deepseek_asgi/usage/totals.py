"""What a run's attempts come to."""

from datetime import datetime

from msgspec import Struct

from deepseek_asgi.formats.tokens import Tokens
from deepseek_asgi.usage.prices import PriceTable
from deepseek_asgi.usage.record import AttemptRecord


class Total(Struct, frozen=True):
    """The sum of some attempts' records."""

    tokens: Tokens
    is_estimated: bool
    cost: float | None
    # That of the last attempt that has one.
    trace_id: str | None


def add_up(
    records: list[AttemptRecord], model: str | None, prices: PriceTable, when: datetime
) -> Total:
    """Add up the attempts at a request for `model`.

    Each is priced by the name under which it was sent. The cost is unknown if the last's is.
    """
    if not records:
        return Total(Tokens(), False, prices.cost(model or "", Tokens(), when), None)
    is_estimated = False
    trace_id = None
    total_cost = 0.0
    for record in records:
        is_estimated |= record.is_estimated
        trace_id = record.trace_id or trace_id
        cost = prices.cost(record.model or "", record.tokens, when)
        total_cost += cost or 0
    tokens = Tokens.total([record.tokens for record in records])
    return Total(tokens, is_estimated, None if cost is None else total_cost, trace_id)
