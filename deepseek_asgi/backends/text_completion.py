"""The prompt client that we ship, over a text `/completions` route."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from deepseek_asgi.backends.protocol import Call, Context
from deepseek_asgi.backends.remote import RemoteBackend
from deepseek_asgi.errors import cut_short
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.completions import COMPLETIONS
from deepseek_asgi.formats.prompt import CUE, STOPS
from deepseek_asgi.repairs.draft import Draft, Policy
from deepseek_asgi.repairs.profiles import FLASH
from deepseek_asgi.repairs.table import Repairs

SETTINGS = (
    *("max_tokens", "temperature", "top_p", "seed", "stop"),
    *("presence_penalty", "frequency_penalty"),
    # Those of vLLM and llama.cpp.
    *("top_k", "min_p", "typical_p", "repetition_penalty", "repeat_penalty", "min_tokens"),
)


class TextCompletionClient:
    """For `PromptBackend`: DeepSeek's route under `/beta`, or that of vLLM or llama.cpp."""

    def __init__(self, upstream: RemoteBackend) -> None:
        self.upstream = upstream
        self._repairs = Repairs(Policy())

    def stream(self, prompt: str, conversation_id: str | None = None) -> AsyncGenerator[str, None]:
        return self.complete(prompt, {"model": FLASH}, Context()).texts()

    def complete(self, prompt: str, request: JSON, context: Context) -> "TextCompletion":
        stop = request.get("stop") or []
        body = {
            "model": request["model"],
            "prompt": prompt,
            # vLLM stops after 16 tokens if this is absent, and takes null as no cap.
            "max_tokens": None,
            **{name: request[name] for name in SETTINGS if request.get(name) is not None},
            "stop": [*([stop] if isinstance(stop, str) else stop), *STOPS],
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        profile = self.upstream.profile
        draft = self._repairs.resolve_model(Draft(COMPLETIONS, body), profile)
        draft = self._repairs.repair(draft, profile)
        context.changes += draft.changes
        call = Call(COMPLETIONS.path, draft.body, context)
        return TextCompletion(self.upstream, call, after_cue=prompt.endswith(CUE))


class TextCompletion:
    will_count = True
    thread = None

    def __init__(self, upstream: RemoteBackend, call: Call, after_cue: bool) -> None:
        self._upstream = upstream
        self._call = call
        self._after_cue = after_cue
        self.finish_reason = ""
        self.usage: JSON | None = None

    async def texts(self) -> AsyncGenerator[str, None]:
        async with aclosing(self._upstream.send(self._call)) as batches:
            async for batch in batches:
                for chunk in batch:
                    if text := self._read(chunk):
                        yield text
        if not self.finish_reason:
            raise cut_short()

    def _read(self, chunk: JSON) -> str:
        self.usage = chunk.get("usage") or self.usage
        choice = chunk["choices"][0] if chunk["choices"] else {}
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        text: str = choice.get("text") or ""
        if text and self._after_cue:
            # The space after "Assistant:" belongs to the label.
            text, self._after_cue = text.removeprefix(" "), False
        return text
