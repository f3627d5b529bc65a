"""`PromptBackend`, the single-prompt backend for a client that the user writes."""

from collections.abc import AsyncIterable, Iterable, Sequence
from typing import Protocol

from deepseek_asgi.backends.base import Batches, UpstreamRequest, UpstreamResponse
from deepseek_asgi.backends.prompt_stream import PromptStream
from deepseek_asgi.backends.single_prompt import (
    CHAT_ONLY_FIELDS,
    SAMPLING_FIELDS,
    SinglePromptBackend,
    TextStream,
)
from deepseek_asgi.backends.timeouts import Timeouts
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.models import model_entry


class PromptClient(Protocol):
    """What `PromptBackend` needs of a client: a method that streams the answer to a prompt."""

    def stream(
        self, prompt: str, conversation_id: str | None = None
    ) -> Iterable[str] | AsyncIterable[str]: ...


class PromptBackend(SinglePromptBackend):
    """A backend that serves chat from any object with `stream(prompt, conversation_id=None)`.

    The chat's messages are flattened into one prompt, and `stream` yields the answer as strings.
    It may be synchronous or asynchronous.

    `models` are the names that `/models` lists. With `responses_via_chat`, it serves text on the
    Responses route too.
    """

    ignored_fields = CHAT_ONLY_FIELDS + SAMPLING_FIELDS

    def __init__(
        self,
        client: PromptClient,
        *,
        models: Sequence[str] = ("deepseek-chat",),
        first_token_timeout: float = Timeouts.first_token,
        between_tokens_timeout: float = Timeouts.between_tokens,
        responses_via_chat: bool = False,
    ) -> None:
        if isinstance(client, type) or not callable(getattr(client, "stream", None)):
            raise ConfigurationError(
                "PromptBackend needs an object with a method stream(prompt, conversation_id=None)."
            )
        if isinstance(models, str):
            raise ConfigurationError(f"models must be a list, as in models=[{models!r}].")
        self.responses_via_chat = responses_via_chat
        self._client = client
        self._models = models
        self._timeouts = Timeouts(
            first_token=first_token_timeout, between_tokens=between_tokens_timeout
        )

    def __repr__(self) -> str:
        return f"PromptBackend({type(self._client).__name__})"

    def _list_models(self, request: UpstreamRequest) -> UpstreamResponse:
        async def one_reply() -> Batches:
            yield [{"data": [model_entry(name) for name in self._models]}]

        response = UpstreamResponse()
        response.batches = one_reply()
        return response

    def _complete(self, prompt: str, chat: JSON, request: UpstreamRequest) -> TextStream:
        thread_id = request.thread.id if request.thread else None
        return PromptStream(self._client.stream, prompt, thread_id, self._timeouts)
