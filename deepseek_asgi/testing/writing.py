"""A scripted reply, written as DeepSeek would write it."""

import re
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator

from deepseek_asgi.formats import estimates
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.completions import COMPLETIONS
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.testing.script import Reply


def _words(text: str) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text)


_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}


class Writer(ABC):
    """Writes one reply in one format.

    Each word of it counts as a token, as do four bytes of the request. Users' tests hold these
    counts against budgets, so they don't follow the gateway's own estimates.
    """

    format: Format

    def __init__(self, request: JSON, reply: Reply, thinks: bool) -> None:
        self.request = request
        self.reply = reply
        self.reasoning = reply.reasoning if thinks else None
        self.head = {"id": str(uuid.uuid4()), "model": request.get("model")}
        self.prompt_tokens = max(1, _bytes_of_text(request) // 4)
        self.reasoning_tokens = len(_words(self.reasoning or ""))
        texts = [reply.text, *(call.arguments_text for call in reply.tool_calls)]
        self.output_tokens = self.reasoning_tokens + sum(len(_words(text)) for text in texts)
        self.finish_reason = reply.finish_reason or ("tool_calls" if reply.tool_calls else "stop")

    @abstractmethod
    def whole(self) -> JSON:
        """Return the reply that is not streamed."""

    @abstractmethod
    def events(self) -> Iterator[JSON]:
        """Yield the events of the streamed reply."""

    def _choices(self, kind: str, is_last: bool = False, **choice: object) -> JSON:
        reason = self.finish_reason if is_last else None
        choices = [{"index": 0, **choice, "logprobs": None, "finish_reason": reason}]
        body: JSON = {**self.head, "object": kind, "created": int(time.time()), "choices": choices}
        if is_last:
            body["usage"] = {
                "prompt_tokens": self.prompt_tokens,
                "completion_tokens": self.output_tokens,
                "total_tokens": self.prompt_tokens + self.output_tokens,
                "prompt_tokens_details": {"cached_tokens": 0},
                "completion_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
                "prompt_cache_hit_tokens": 0,
                "prompt_cache_miss_tokens": self.prompt_tokens,
            }
        return body


class TextWriter(Writer):
    """Writes a text completion."""

    format = COMPLETIONS

    def __init__(self, request: JSON, reply: Reply) -> None:
        super().__init__(request, reply, thinks=False)

    def whole(self) -> JSON:
        return self._choices("text_completion", True, text=self.reply.text)

    def events(self) -> Iterator[JSON]:
        for word in _words(self.reply.text):
            yield self._choices("text_completion", text=word)
        yield self._choices("text_completion", True, text="")


class ChatWriter(Writer):
    """Writes a chat completion."""

    format = CHAT

    def __init__(self, request: JSON, reply: Reply) -> None:
        super().__init__(request, reply, CHAT.thinking(request) is not False)

    def whole(self) -> JSON:
        message: JSON = {"role": "assistant", "content": self.reply.text}
        if self.reasoning is not None:
            message["reasoning_content"] = self.reasoning
        if calls := self.reply.tool_calls:
            message["tool_calls"] = [
                self._call(at, each.arguments_text) for at, each in enumerate(calls)
            ]
        return self._choices("chat.completion", True, message=message)

    def events(self) -> Iterator[JSON]:
        for delta in self._deltas():
            yield self._choices("chat.completion.chunk", delta=delta)
        yield self._choices("chat.completion.chunk", True, delta={"content": ""})

    def _deltas(self) -> Iterator[JSON]:
        if self.reasoning is None:
            yield {"role": "assistant", "content": ""}
        else:
            yield {"role": "assistant", "content": None, "reasoning_content": ""}
        for word in _words(self.reasoning or ""):
            yield {"content": None, "reasoning_content": word}
        for word in _words(self.reply.text):
            yield {"content": word}
        for index, call in enumerate(self.reply.tool_calls):
            yield {"tool_calls": [self._call(index, "")]}
            for word in _words(call.arguments_text):
                yield {"tool_calls": [{"index": index, "function": {"arguments": word}}]}

    def _call(self, index: int, arguments: str) -> JSON:
        call = self.reply.tool_calls[index]
        function = {"name": call.name, "arguments": arguments}
        return {"index": index, "id": call.id, "type": "function", "function": function}


class ResponsesWriter(Writer):
    """Writes a response."""

    format = RESPONSES

    def __init__(self, request: JSON, reply: Reply) -> None:
        super().__init__(request, reply, RESPONSES.thinking(request) is not False)
        items: list[JSON] = []
        if self.reasoning:
            thought = {"type": "reasoning_text", "text": self.reasoning}
            items.append({"type": "reasoning", "summary": [], "content": [thought]})
        if reply.text:
            text = {"type": "output_text", "text": reply.text, "annotations": []}
            items.append({"type": "message", "role": "assistant", "content": [text]})
        for call in reply.tool_calls:
            named = {"call_id": call.id, "name": call.name, "arguments": call.arguments_text}
            items.append({"type": "function_call", **named})
        self._items = [{**item, "id": str(uuid.uuid4()), "status": "completed"} for item in items]

    def whole(self) -> JSON:
        usage = {
            "input_tokens": self.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": self.output_tokens,
            "output_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
            "total_tokens": self.prompt_tokens + self.output_tokens,
        }
        response = {**self._opening(), "status": "completed", "output": self._items, "usage": usage}
        reason = _INCOMPLETE_REASONS.get(self.finish_reason)
        if reason:
            response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        return response

    def events(self) -> Iterator[JSON]:
        for number, (kind, fields) in enumerate(self._steps()):
            yield {"type": f"response.{kind}", **fields, "sequence_number": number}

    def _opening(self) -> JSON:
        return {
            **self.head,
            **dict.fromkeys(("error", "incomplete_details", "instructions", "usage", "user")),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "output": [],
            "metadata": {},
            "parallel_tool_calls": True,
            "store": False,
            "temperature": 1.0,
            "top_p": 1.0,
            "text": {"format": {"type": "text"}, "verbosity": None},
            "tool_choice": "auto",
            "tools": self.request.get("tools") or [],
        }

    def _steps(self) -> Iterator[tuple[str, JSON]]:
        yield "created", {"response": self._opening()}
        yield "in_progress", {"response": self._opening()}
        for index, item in enumerate(self._items):
            empty: JSON = {"content": []} if "content" in item else {"arguments": ""}
            announced = {**item, **empty, "status": "in_progress"}
            yield "output_item.added", {"output_index": index, "item": announced}
            yield from self._item_steps(item, {"output_index": index, "item_id": item["id"]})
            yield "output_item.done", {"output_index": index, "item": item}
        response = self.whole()
        yield response["status"], {"response": response}

    def _item_steps(self, item: JSON, place: JSON) -> Iterator[tuple[str, JSON]]:
        if "arguments" in item:
            for word in _words(item["arguments"]):
                yield "function_call_arguments.delta", {**place, "delta": word}
            yield "function_call_arguments.done", {**place, "arguments": item["arguments"]}
            return
        [part] = item["content"]
        place = {**place, "content_index": 0}
        yield "content_part.added", {**place, "part": {**part, "text": ""}}
        for word in _words(part["text"]):
            yield f"{part['type']}.delta", {**place, "delta": word}
        yield f"{part['type']}.done", {**place, "text": part["text"]}
        yield "content_part.done", {**place, "part": part}


def _bytes_of_text(request: JSON) -> int:
    # No recursion, since Python 3.12 and later parse JSON that is nested deeper than it can go.
    total = 0
    pending: list[object] = [request]
    while pending:
        match pending.pop():
            case str(text):
                total += len(text.encode(errors="replace"))
            case list(items):
                pending += items
            case {"type": "image_url" | "input_image" | "file"}:
                total += 4 * estimates.MEDIA_TOKENS
            case dict(fields):
                pending += fields.values()
    return total
