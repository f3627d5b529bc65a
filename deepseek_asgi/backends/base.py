"""The interface between the pipeline and whatever answers."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

import anyio
from msgspec import Struct

from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.repairs.profiles import Profile

# Decoded events, in one list for each read from the upstream.
Batches: TypeAlias = AsyncGenerator[list[JSON], None]


class Thread(NamedTuple):
    """A conversation that a backend keeps on its own side."""

    id: object
    # How many of the request's messages it already holds.
    length: int


class UpstreamRequest(Struct, frozen=True):
    """A request as it is to be sent: repaired, and in a format that the backend serves."""

    path: str
    # None asks for a GET.
    body: JSON | None = None
    beta: bool = False
    # The caller's own key, in place of the backend's.
    api_key: str | None = None
    # The model as the client named it, for a backend that has no name of its own to reply with.
    requested_model: str = ""
    thread: Thread | None = None
    encode_body: Callable[[JSON], bytes] = encode

    @property
    def is_stream(self) -> bool:
        return bool(self.body and self.body.get("stream"))

    def __repr__(self) -> str:
        # The fields hold a key and the user's text.
        return f"UpstreamRequest({self.path!r})"


class UpstreamResponse:
    """A backend's answer to one request.

    Nothing is sent or read until `batches` is iterated, and closing it ends the request. A stream
    gives a batch of events for each read, and a whole reply is one batch of one. A failure raises
    `GatewayError`. The backend fills in the other attributes as it finds them out.
    """

    batches: Batches
    # Whether the upstream may have begun work that it will charge for.
    is_billed = False
    # A `usage` object that came with an error, or with a reply that may turn out to be unusable.
    usage: object = None
    usage_is_estimated = False
    trace_id: str | None = None
    # The id of the backend's own thread after this answer, if it keeps threads.
    thread_id: object = None
    # The names of the changes that the backend itself made to the request.
    changes: tuple[str, ...] = ()


class Backend(ABC):
    """A source of answers. The attributes tell the pipeline how to prepare requests for it."""

    profile: Profile
    # The names of the formats that it serves.
    formats: frozenset[str] = frozenset({"chat", "responses", "completions"})
    # Whether a Responses request is to be translated, and sent as chat.
    responses_via_chat = False
    # Its own names for the models that callers ask for.
    model_names: Mapping[str, str] = MappingProxyType({})
    max_retries = 0
    # Its address, if it has one.
    base_url = ""

    @abstractmethod
    def send(self, request: UpstreamRequest) -> UpstreamResponse:
        """Begin one attempt. A request that the backend can never serve raises at once."""

    def secret(self) -> str:
        """Return a text that all replicas know and no client does, or an empty one."""
        return ""

    async def pause(self, seconds: float) -> None:
        """Wait before a retry. A backend with connections raises if it is closed meanwhile."""
        await anyio.sleep(seconds)

    async def aclose(self) -> None:  # noqa: B027
        """Close any connections. A later request opens new ones."""
