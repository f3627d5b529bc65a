"""The single-prompt backend that we ship, over a server's `/completions` route."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from deepseek_asgi.backends.base import Backend, UpstreamRequest, UpstreamResponse
from deepseek_asgi.backends.single_prompt import (
    CHAT_ONLY_FIELDS,
    SAMPLING_FIELDS,
    SinglePromptBackend,
    TextStream,
)
from deepseek_asgi.errors import cut_short
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.completions import COMPLETIONS
from deepseek_asgi.formats.prompt import CUE, STOPS
from deepseek_asgi.formats.shapes import check_events
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.repairs.draft import Draft, Policy
from deepseek_asgi.repairs.repairer import Repairer


class TextCompletionBackend(SinglePromptBackend):
    """Serves chat from DeepSeek's text completions, or from those of vLLM or llama.cpp."""

    ignored_fields = CHAT_ONLY_FIELDS

    def __init__(self, server: Backend) -> None:
        self.responses_via_chat = server.responses_via_chat
        self.max_retries = server.max_retries
        self._server = server
        self._repairer = Repairer(Policy())

    async def pause(self, seconds: float) -> None:
        await self._server.pause(seconds)

    async def aclose(self) -> None:
        await self._server.aclose()

    def _list_models(self, request: UpstreamRequest) -> UpstreamResponse:
        return self._server.send(request)

    def _complete(self, prompt: str, chat: JSON, request: UpstreamRequest) -> TextStream:
        draft = Draft(COMPLETIONS, _completion_request(prompt, chat))
        draft = finish(self._repairer.repair(draft, self._server.profile, self._server.model_names))
        response = self._server.send(
            UpstreamRequest(COMPLETIONS.path, draft.body, api_key=request.api_key)
        )
        return _Completion(response, draft.changes, follows_cue=prompt.endswith(CUE))


def _completion_request(prompt: str, chat: JSON) -> JSON:
    stops = chat.get("stop") or []
    if isinstance(stops, str):
        stops = [stops]
    return {
        "model": chat["model"],
        "prompt": prompt,
        # vLLM stops after 16 tokens if this is absent, and takes null as no cap.
        "max_tokens": None,
        **{field: chat[field] for field in SAMPLING_FIELDS if chat.get(field) is not None},
        "stop": [*stops, *STOPS],
        "stream": True,
        "stream_options": {"include_usage": True},
    }


class _Completion:
    """The `TextStream` of one text completion."""

    will_count = True
    thread_id = None

    def __init__(
        self, response: UpstreamResponse, changes: tuple[str, ...], follows_cue: bool
    ) -> None:
        self.changes = changes
        self.finish_reason = ""
        self._usage: object = None
        self._response = response
        self._follows_cue = follows_cue

    @property
    def is_billed(self) -> bool:
        return self._response.is_billed

    @property
    def usage(self) -> JSON | None:
        usage = self._response.usage or self._usage
        return usage if isinstance(usage, dict) else None

    @property
    def trace_id(self) -> str | None:
        return self._response.trace_id

    async def texts(self) -> AsyncGenerator[str, None]:
        async with aclosing(self._response.batches) as batches:
            async for batch in batches:
                check_events(batch, COMPLETIONS.batch_shape)
                for chunk in batch:
                    text = self._read_chunk(chunk)
                    if text:
                        yield text
        if not self.finish_reason:
            raise cut_short()

    def _read_chunk(self, chunk: JSON) -> str:
        self._usage = chunk.get("usage") or self._usage
        if not chunk["choices"]:
            return ""
        choice = chunk["choices"][0]
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        text: str = choice.get("text") or ""
        if text and self._follows_cue:
            # The space after "Assistant:" belongs to the label.
            text = text.removeprefix(" ")
            self._follows_cue = False
        return text
