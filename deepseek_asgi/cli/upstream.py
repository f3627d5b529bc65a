"""How `doctor` and `usage` call an upstream directly, and read its balance."""

from contextlib import aclosing
from typing import NamedTuple

from deepseek_asgi.backends.base import Backend, UpstreamRequest
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.pipeline import Pipeline
from deepseek_asgi.pipeline.failover import Failover
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.repairer import Repairer


class Balance(NamedTuple):
    """An account's credit."""

    # Pairs of an amount, as the upstream wrote it, and its currency.
    amounts: list[tuple[str, str]]
    # Whether that is enough for a request.
    is_available: bool

    def __str__(self) -> str:
        return ", ".join(f"{amount} {currency}" for amount, currency in self.amounts)


def direct_pipeline(server: Backend) -> aclosing[Pipeline]:
    """Open a pipeline to one upstream, with no store, limits or hooks."""
    return aclosing(Pipeline(Failover([server]), Repairer(Policy())))


async def read_balance(pipeline: Pipeline) -> Balance | None:
    """Return the balance at a pipeline's upstream, or None if that doesn't tell."""
    try:
        reply = await pipeline.fetch(UpstreamRequest("/user/balance"))
        amounts = [
            (str(each["total_balance"]), str(each["currency"])) for each in reply["balance_infos"]
        ]
    except (GatewayError, KeyError, TypeError):
        return None
    return Balance(amounts, bool(reply.get("is_available")))
