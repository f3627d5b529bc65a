"""The pipeline: `Run`, and the steps that it takes. Nothing here knows of ASGI or aiohttp."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import anyio

from deepseek_asgi.backends.base import UpstreamRequest
from deepseek_asgi.caller import Caller
from deepseek_asgi.errors import closed
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.pipeline.buffers import Buffers
from deepseek_asgi.pipeline.failover import Failover
from deepseek_asgi.pipeline.history import History
from deepseek_asgi.pipeline.observers import Observers
from deepseek_asgi.pipeline.pacing import Pacer
from deepseek_asgi.pipeline.quotas import NOBODY, Quotas
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.pipeline.slots import Slots
from deepseek_asgi.repairs.amendments import RefusedImages
from deepseek_asgi.repairs.repairer import Repairer
from deepseek_asgi.state.memory import MemoryStore
from deepseek_asgi.usage.clients import client_name
from deepseek_asgi.usage.prices import DEEPSEEK_PRICES, PriceTable

if TYPE_CHECKING:
    from deepseek_asgi.hooks.runner import Hooks
    from deepseek_asgi.pipeline.cache_diagnosis import RecentPrompts
    from deepseek_asgi.pipeline.files import Files

# How long cancelled runs get to send their error and be reported.
CLOSE_SECONDS = 3.0


@dataclass(eq=False, repr=False)
class Pipeline:
    """The steps that all runs share. By default it has no limits and stores nothing."""

    failover: Failover
    repairer: Repairer
    histories: Mapping[Format, History] = field(default_factory=dict)
    hooks: "Hooks | None" = None
    files: "Files | None" = None
    recent_prompts: "RecentPrompts | None" = None
    quotas: Quotas = field(default_factory=lambda: Quotas({}, MemoryStore()))
    slots: Slots = field(default_factory=Slots)
    buffers: Buffers = field(default_factory=Buffers)
    pacer: Pacer = field(default_factory=Pacer)
    refused_images: RefusedImages = field(default_factory=RefusedImages)
    prices: PriceTable = DEEPSEEK_PRICES
    observers: Observers = field(default_factory=Observers)
    # Gives the keys for summaries that a client must not read. A function, so no repr shows them.
    compaction_keys: Callable[[], Sequence[str]] = tuple
    # The runs that have not ended, by id.
    runs: dict[str, Run] = field(default_factory=dict, init=False)

    def start(
        self, route: str, *, is_observed: bool = True, caller: Caller = NOBODY, user_agent: str = ""
    ) -> Run:
        """Begin a run, for a caller if that is known already. Whoever does so must end it."""
        observers = self.observers if is_observed else Observers()
        run = Run(self, route, observers, caller, client_name(user_agent))
        self.runs[run.id] = run
        observers.run_started(run.id)
        return run

    async def fetch(self, request: UpstreamRequest) -> JSON:
        """Send a request as it is, in a run of its own, and return the upstream's whole reply."""
        async with self.start("fetch") as run:
            with run.cancellable():
                reply: JSON = await run.fetch(request)
                return reply

    def cancel_runs(self) -> list[Run]:
        """Make this event loop's runs fail with `shutting_down`, and return them."""
        runs = [run for run in list(self.runs.values()) if run.is_in_this_loop()]
        for run in runs:
            run.cancel(closed())
        return runs

    async def aclose(self) -> None:
        """Cancel the runs and let them end, then close the observers and the backends."""
        with anyio.move_on_after(CLOSE_SECONDS):
            for run in self.cancel_runs():
                await run.ended.wait()
        if self.hooks:
            await self.hooks.aclose()
        if self.files:
            await self.files.aclose()
        await self.observers.aclose()
        await self.failover.aclose()
