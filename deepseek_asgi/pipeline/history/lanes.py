"""What a WebSocket remembers of responses that are not stored, so that turns can go on from them.

A lane is a `stream_id`, or the lack of one. A socket keeps the latest response of each.
"""

import logging
from typing import NamedTuple

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.base import Context
from deepseek_asgi.formats.codec import JSON, decode, encode, without
from deepseek_asgi.pipeline.buffers import Buffers
from deepseek_asgi.pipeline.history import Owner
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.state.erasure import Fence
from deepseek_asgi.state.snapshots import PromptBasis, Snapshot
from deepseek_asgi.state.store import Store, StoreError

logger = logging.getLogger("deepseek_asgi")

MAX_LANES = 32


class KeptResponse(NamedTuple):
    """A history up to and including one response."""

    id: str
    # Encoded, which takes a fraction of the memory, and an amount that is known.
    items: bytes
    response_without_output: bytes
    output_length: int
    contexts: tuple[Context, ...]
    basis: bytes
    # When its turn began, by the monotonic clock.
    started_at: float

    @property
    def size(self) -> int:
        contexts = sum(len(context.text.encode()) for context in self.contexts)
        return len(self.items) + len(self.response_without_output) + contexts + len(self.basis)

    def as_snapshot(self) -> Snapshot:
        """Return it as the store would."""
        return Snapshot(
            decode(self.items),
            response=decode(self.response_without_output),
            output_length=self.output_length,
            contexts=self.contexts,
            basis=PromptBasis(**decode(self.basis)),
        )


class Lanes:
    """The responses that one socket keeps. They count against `buffers` until they are dropped."""

    def __init__(self, buffers: Buffers, caller_id: str) -> None:
        self._buffers = buffers
        self._caller_id = caller_id
        # The lane that was used longest ago is first.
        self._latest: dict[str | None, KeptResponse] = {}

    def find(self, response_id: str) -> KeptResponse | None:
        """Return a response, whichever lane has it."""
        return next((each for each in self._latest.values() if each.id == response_id), None)

    def put(self, lane: str | None, response: KeptResponse) -> None:
        """Make a response its lane's latest, or raise if there is no room for it."""
        if lane in self._latest:
            self._drop(lane)
        elif len(self._latest) == MAX_LANES:
            self._drop(next(iter(self._latest)))
        self._buffers.reserve(self._caller_id, response.size)
        self._latest[lane] = response

    def forget(self, response_id: str) -> None:
        """Drop a response, if it is kept."""
        for lane, response in list(self._latest.items()):
            if response.id == response_id:
                self._drop(lane)

    def clear(self) -> None:
        """Drop all responses."""
        for lane in list(self._latest):
            self._drop(lane)

    def _drop(self, lane: str | None) -> None:
        self._buffers.release(self._caller_id, self._latest.pop(lane).size)


class Lane(NamedTuple):
    """A turn's place on its socket. It may go on from any lane, and adds to its own."""

    lanes: Lanes
    name: str | None

    async def load(self, owner: Owner, store: Store, response_id: str) -> Snapshot | None:
        """Return the history of a response that the socket keeps."""
        kept = self.lanes.find(response_id)
        if kept is None:
            return None
        if await _is_erased(Fence(store, owner.caller_id, kept.started_at)):
            self.lanes.forget(response_id)
            return None
        owner.reserve(kept.size)
        await owner.pause()
        return kept.as_snapshot()

    async def keep(self, owner: Owner, draft: Draft, response: JSON, basis: PromptBasis) -> None:
        """Keep a response for the next turn. If it doesn't fit, that turn won't find it."""
        await owner.pause()
        kept = KeptResponse(
            response["id"],
            items=draft.encoder.encode_items(draft.history + response["output"]),
            response_without_output=encode(without(response, "output")),
            output_length=len(response["output"]),
            contexts=draft.contexts,
            basis=encode(basis),
            started_at=owner.started_at,
        )
        try:
            self.lanes.put(self.name, kept)
        except GatewayError:
            logger.warning(
                "%s: the socket had no room to keep the answer (max_buffered_bytes)", owner.run_id
            )


async def _is_erased(fence: Fence) -> bool:
    try:
        return await fence.is_erased()
    except StoreError:
        # A turn that stores nothing works while the store is down, as it does over HTTP.
        return False
