"""What the single-prompt backends share: a chat goes in as one string, and text comes back."""

from abc import abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from time import time
from typing import ClassVar, Protocol

from deepseek_asgi.backends.base import Backend, Batches, UpstreamRequest, UpstreamResponse
from deepseek_asgi.errors import GatewayError, unsupported
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.prompt import flatten
from deepseek_asgi.repairs.profiles import PROMPT

CHARACTERS_PER_TOKEN = 4
# The chat parameters that a text completion can honour.
SAMPLING_FIELDS = (
    "max_tokens",
    "temperature",
    "top_p",
    "seed",
    "stop",
    "presence_penalty",
    "frequency_penalty",
    # Those of vLLM and llama.cpp.
    "top_k",
    "min_p",
    "typical_p",
    "repetition_penalty",
    "repeat_penalty",
    "min_tokens",
)
CHAT_ONLY_FIELDS = ("logprobs", "logit_bias", "reasoning_effort", "thinking", "prediction")


class TextStream(Protocol):
    """A model's answer to one prompt. The properties are read once `texts()` is used up."""

    # The names of the changes that were made to the request on the way.
    changes: tuple[str, ...]

    def texts(self) -> AsyncGenerator[str, None]: ...

    @property
    def will_count(self) -> bool:
        """Whether `usage` is to be expected. Unlike the others, it is read after the first text."""

    @property
    def is_billed(self) -> bool:
        """Whether the model may have begun work before its first text."""

    @property
    def usage(self) -> JSON | None: ...

    @property
    def finish_reason(self) -> str: ...

    @property
    def thread_id(self) -> object: ...

    @property
    def trace_id(self) -> str | None: ...


class SinglePromptBackend(Backend):
    """Serves chat from a model that takes one string. A subclass says how to reach the model."""

    profile = PROMPT
    formats = frozenset({"chat"})
    # The chat parameters that don't reach the model. They are reported.
    ignored_fields: ClassVar[tuple[str, ...]]

    def send(self, request: UpstreamRequest) -> UpstreamResponse:
        if request.body is None:
            return self._list_models(request)
        _refuse_unsupported(request.body)
        messages = request.body["messages"]
        if request.thread:
            messages = messages[request.thread.length :]
        prompt = flatten(messages)
        stream = self._complete(prompt.text, request.body, request)
        response = _ChatResponse(request, prompt.text, stream)
        ignored = [field for field in self.ignored_fields if _is_set(request.body.get(field))]
        response.changes = (
            *prompt.changes,
            *(f"ignored-{field}" for field in ignored),
            *stream.changes,
        )
        return response

    @abstractmethod
    def _list_models(self, request: UpstreamRequest) -> UpstreamResponse: ...

    @abstractmethod
    def _complete(self, prompt: str, chat: JSON, request: UpstreamRequest) -> TextStream: ...


class _ChatResponse(UpstreamResponse):
    """Writes a model's text as a chat completion, or as its chunks."""

    def __init__(self, request: UpstreamRequest, prompt: str, stream: TextStream) -> None:
        self._head = {"created": int(time()), "model": request.requested_model}
        self.batches = self._read(prompt, stream, request.is_stream)

    async def _read(self, prompt: str, stream: TextStream, is_stream: bool) -> Batches:
        # The role waits for the first text, so that an early failure still gets its status.
        opening = [self._chunk({"role": "assistant", "content": ""})]
        pieces = []
        try:
            async with aclosing(stream.texts()) as texts:
                async for text in texts:
                    self.is_billed = True
                    pieces.append(text)
                    if is_stream:
                        self.usage_is_estimated = not stream.will_count
                        yield [*opening, self._chunk({"content": text})]
                        opening = []
        except GatewayError:
            self.usage = stream.usage
            raise
        finally:
            self.is_billed |= stream.is_billed
            self.trace_id = stream.trace_id

        answer = "".join(pieces)
        usage = stream.usage or _estimated_usage(prompt, answer)
        self.usage_is_estimated = not stream.usage
        self.thread_id = stream.thread_id
        if is_stream:
            finishing = self._chunk({}, stream.finish_reason)
            yield [*opening, finishing, {**self._head, "choices": [], "usage": usage}]
        else:
            message = {"role": "assistant", "content": answer}
            choice = {"index": 0, "message": message, "finish_reason": stream.finish_reason}
            yield [{**self._head, "choices": [choice], "usage": usage}]

    def _chunk(self, delta: JSON, finish_reason: str | None = None) -> JSON:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {**self._head, "choices": [choice]}


def _is_set(value: object) -> bool:
    return value is not None and value is not False


def _refuse_unsupported(chat: JSON) -> None:
    backend = "This gateway's single-prompt backend"
    for field in ("tools", "functions"):
        if chat.get(field):
            raise unsupported(f"{backend} can't call tools.", field)
    if CHAT.output_format(chat).get("type", "text") != "text":
        raise unsupported(f"{backend} can't keep to an output format.", "response_format")
    if "audio" in (chat.get("modalities") or ()):
        raise unsupported(f"{backend} can't answer with audio.", "modalities")


def _estimated_usage(prompt: str, answer: str) -> JSON:
    """Count by the single-prompt format's own rule, which is the same for every language."""
    prompt_tokens = max(1, len(prompt) // CHARACTERS_PER_TOKEN)
    completion_tokens = max(1, len(answer) // CHARACTERS_PER_TOKEN)
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    }
