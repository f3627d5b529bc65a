"""The backend for models that take one prompt string."""

from collections.abc import AsyncIterable, Iterable, Sequence
from contextlib import aclosing
from time import time
from typing import Any, Protocol

from deepseek_asgi.backends.pieces import Pieces
from deepseek_asgi.backends.protocol import Batches, Call, Context
from deepseek_asgi.backends.text_completion import SETTINGS, TextCompletion, TextCompletionClient
from deepseek_asgi.backends.transport import Timeouts
from deepseek_asgi.errors import ConfigurationError, unsupported
from deepseek_asgi.formats import tokens
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.models import model_entry
from deepseek_asgi.formats.prompt import flatten
from deepseek_asgi.repairs.profiles import PROMPT

_NEVER_PASSED_ON = ("logprobs", "logit_bias", "reasoning_effort", "thinking", "prediction")


class PromptClient(Protocol):
    def stream(
        self, prompt: str, conversation_id: str | None = None
    ) -> Iterable[str] | AsyncIterable[str]: ...


class PromptBackend:
    """Serves chat from any object with `stream(prompt, conversation_id=None)`."""

    def __init__(
        self,
        client: PromptClient,
        *,
        models: Sequence[str] = ("deepseek-chat",),
        first_token_timeout: float = Timeouts.first_token,
        between_tokens_timeout: float = Timeouts.between_tokens,
    ) -> None:
        if isinstance(client, type) or not callable(getattr(client, "stream", None)):
            raise ConfigurationError(
                "PromptBackend needs an object with a method stream(prompt, conversation_id=None)."
            )
        if isinstance(models, str):
            raise ConfigurationError(f"models must be a list, as in models=[{models!r}].")
        self.profile = PROMPT
        self._client = client
        self._models = models
        self._timeouts = Timeouts(
            first_token=first_token_timeout, between_tokens=between_tokens_timeout
        )

    def __repr__(self) -> str:
        return f"PromptBackend({type(self._client).__name__})"

    async def aclose(self) -> None:
        if isinstance(self._client, TextCompletionClient):
            await self._client.upstream.aclose()

    def send(self, call: Call) -> Batches:
        if call.path == "/models":
            if isinstance(self._client, TextCompletionClient):
                return self._client.upstream.send(call)
            return self._list_models()
        if call.path != CHAT.path or call.body is None:
            message = f"This gateway's single-prompt backend serves only {CHAT.path}."
            raise unsupported(message, None)
        _refuse_what_needs_roles(call.body)
        return self._answer(call, call.body)

    async def _list_models(self) -> Batches:
        yield [{"data": [model_entry(name) for name in self._models]}]

    async def _answer(self, call: Call, request: JSON) -> Batches:
        context = call.context
        # A client that keeps its own threads already has the earlier messages.
        prompt = flatten(request["messages"][0 if context.thread is None else context.recalled :])
        context.changes += prompt.changes
        head = {"created": int(time()), "model": context.requested_model or request["model"]}
        opening = [_chunk(head, {"role": "assistant", "content": ""})]
        texts = []
        source = self._start(prompt.text, request, context)
        async with aclosing(source.texts()) as pieces:
            async for text in pieces:
                call.is_billed = True
                texts.append(text)
                if call.is_stream:
                    if not context.has_answered:
                        context.usage_is_estimated = not source.will_count
                    # The role waits for the first text, so that a failure still gets its status.
                    yield [*opening, _chunk(head, {"content": text})]
                    opening = []
        answer = "".join(texts)
        usage = source.usage or _estimated_usage(prompt.text, answer)
        if not source.usage and context.has_answered and not context.usage_is_estimated:
            # The headers have gone without saying so.
            usage["estimated"] = True
        context.usage_is_estimated = not source.usage
        call.thread = source.thread
        if call.is_stream:
            closing = _chunk(head, {}, source.finish_reason)
            yield [*opening, closing, {**head, "choices": [], "usage": usage}]
        else:
            message = {"role": "assistant", "content": answer}
            choice = {"index": 0, "message": message, "finish_reason": source.finish_reason}
            yield [{**head, "choices": [choice], "usage": usage}]

    def _start(self, prompt: str, request: JSON, context: Context) -> Pieces | TextCompletion:
        client = self._client
        is_ours = isinstance(client, TextCompletionClient)
        lost = _NEVER_PASSED_ON if is_ours else _NEVER_PASSED_ON + SETTINGS
        context.changes += [f"ignored-{name}" for name in lost if _is_set(request.get(name))]
        if isinstance(client, TextCompletionClient):
            return client.complete(prompt, request, context)
        context.attempts += 1
        return Pieces(client.stream, prompt, context.thread, self._timeouts)


def _is_set(value: Any) -> bool:
    return value is not None and value is not False


def _refuse_what_needs_roles(request: JSON) -> None:
    backend = "This gateway's single-prompt backend"
    for field in ("tools", "functions"):
        if request.get(field):
            raise unsupported(f"{backend} can't call tools.", field)
    if CHAT.output_format(request).get("type", "text") != "text":
        raise unsupported(f"{backend} can't keep to an output format.", "response_format")
    if "audio" in (request.get("modalities") or ()):
        raise unsupported(f"{backend} can't answer with audio.", "modalities")


def _chunk(head: JSON, delta: JSON, finish_reason: str | None = None) -> JSON:
    return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _estimated_usage(prompt: str, answer: str) -> JSON:
    sent, got = tokens.estimate(len(prompt)), tokens.estimate(len(answer))
    return {"prompt_tokens": sent, "completion_tokens": got, "total_tokens": sent + got}
