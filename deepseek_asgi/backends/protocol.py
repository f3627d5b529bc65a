"""The seam between the gateway and whatever answers."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.repairs.profiles import Profile

Batches: TypeAlias = AsyncGenerator[list[JSON], None]


@dataclass(slots=True, repr=False)
class Context:
    """What all the upstream calls for one request share."""

    caller_id: str = ""
    # The caller's own key, in place of the backend's.
    api_key: str | None = None
    requested_model: str = ""
    # How many messages came from our store, and the backend's own name for them if it has one.
    recalled: int = 0
    thread: object = None
    # Once the client has the status line, nothing is tried again.
    has_answered: bool = False
    has_fallback: bool = False

    attempts: int = 0
    trace_id: str | None = None
    changes: list[str] = field(default_factory=list)
    usage_is_estimated: bool = False


@dataclass(slots=True, repr=False)
class Call:
    path: str
    # None asks for a GET.
    body: JSON | None
    context: Context
    beta: bool = False
    # Whether the upstream may have begun work that it will charge for.
    is_billed: bool = False
    has_ended: bool = False
    # The backend's own name for the conversation after this call, if it keeps threads.
    thread: object = None

    @property
    def is_stream(self) -> bool:
        return bool(self.body and self.body.get("stream"))


class Backend(Protocol):
    profile: Profile

    def send(self, call: Call) -> Batches:
        """Yield a stream's events, a batch for each read, or else one batch of the one reply.

        Nothing is read until the next batch is asked for. The caller may change or empty a batch.
        Failures raise `GatewayError`.
        """

    async def aclose(self) -> None: ...


async def fetch(backend: Backend, call: Call) -> JSON:
    [[reply]] = [batch async for batch in backend.send(call)]
    return reply
