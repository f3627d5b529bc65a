"""A chat completion or its chunks, rewritten as a response or its events."""

import secrets
import time

from deepseek_asgi.formats.chat.reasoning import with_reasoning_content
from deepseek_asgi.formats.chat.tool_calls import (
    arguments_text,
    begins_another_call,
    call_id,
    call_name,
)
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.endings import FILTERED, INTERRUPTIONS
from deepseek_asgi.formats.filters import AnswerFilter
from deepseek_asgi.formats.tokens import Tokens
from deepseek_asgi.formats.translators.responses_via_chat.items import (
    REASONING,
    REFUSAL,
    TEXT,
    CallItem,
    OutputItem,
    TextItem,
    TextKind,
)

# From the finish reasons that leave a response incomplete to the reason that it gives.
# The reader makes an error of an interruption, as it does for chat.
_INCOMPLETE_REASONS = {
    "length": "max_output_tokens",
    FILTERED: FILTERED,
    **{reason: reason for reason in INTERRUPTIONS},
}
# A chat completion's other fields, such as llama.cpp's `timings`, are forwarded.
_CHAT_FIELDS = ("id", "object", "created", "model", "choices", "usage")


class ChatToResponse(AnswerFilter):
    """Translates the answer of one attempt. A whole answer is read as a stream of one chunk."""

    def __init__(self, request: JSON) -> None:
        self._request = request
        # The fields that every response in the stream has. The first chunk sets them.
        self._head: JSON = {}
        self._last_chunk: JSON = {}
        self._items: list[OutputItem] = []
        self._done_count = 0
        # By chat's index of the call.
        self._calls: dict[int, CallItem] = {}
        self._finish_reason: str | None = None
        self._usage: object = None

    def whole(self, reply: JSON) -> JSON:
        choices = []
        for choice in reply["choices"]:
            calls = choice["message"].get("tool_calls") or []
            pieces = [_as_piece(index, call) for index, call in enumerate(calls)]
            choices.append({**choice, "delta": {**choice["message"], "tool_calls": pieces}})
        self.events([{**reply, "choices": choices}])
        closing = self.flush()
        if not closing:
            return self._response("in_progress")
        response: JSON = closing[-1]["response"]
        return response

    def events(self, events: list[JSON]) -> list[JSON]:
        translated = []
        for chunk in events:
            if not self._head:
                translated += self._open(chunk)
            self._last_chunk = chunk
            self._usage = chunk.get("usage") or self._usage
            for choice in chunk["choices"][:1]:
                translated += self._take_delta(choice["delta"])
                self._finish_reason = choice.get("finish_reason") or self._finish_reason
        return translated

    def flush(self) -> list[JSON]:
        if self._finish_reason is None:
            # The reader reports a stream with no final event as cut short.
            return []
        reason = _INCOMPLETE_REASONS.get(self._finish_reason)
        status = "incomplete" if reason else "completed"
        events = self._finish_items(status)
        if reason in INTERRUPTIONS:
            # An agent runs a call as soon as it is done, so a broken one must never be.
            events = []
        response = without(self._last_chunk, *_CHAT_FIELDS) | self._response(status)
        response["output"] = [item.as_json() for item in self._items]
        if reason:
            response["incomplete_details"] = {"reason": reason}
        if self._usage:
            response["usage"] = _response_usage(self._usage)
        return [*events, {"type": f"response.{status}", "response": response}]

    def _open(self, chunk: JSON) -> list[JSON]:
        self._head = {
            "created_at": chunk.get("created") or int(time.time()),
            "model": chunk.get("model") or self._request["model"],
        }
        return [
            {"type": "response.created", "response": self._response("in_progress")},
            {"type": "response.in_progress", "response": self._response("in_progress")},
        ]

    def _response(self, status: str) -> JSON:
        """Return a response with no output. The reader adds the id and the client's settings."""
        reasoning = self._request.get("reasoning") or {}
        return {
            **self._head,
            "status": status,
            "output": [],
            "reasoning": {"effort": reasoning.get("effort"), "summary": None},
            "text": {"format": {"type": "text"}},
        }

    def _take_delta(self, delta: JSON) -> list[JSON]:
        events = []
        delta = with_reasoning_content(delta)
        for kind in (REASONING, TEXT, REFUSAL):
            text = delta.get(kind.chat_field)
            if text:
                events += self._take_text(kind, text)
        for piece in delta.get("tool_calls") or ():
            events += self._take_call_piece(piece)
        return events

    def _take_text(self, kind: TextKind, text: str) -> list[JSON]:
        events = []
        if not self._items or self._items[-1].kind is not kind:
            events += self._add(TextItem(kind, _new_id(kind.id_prefix), len(self._items)))
        events.append(self._items[-1].append(text))
        return events

    def _take_call_piece(self, piece: JSON) -> list[JSON]:
        events = []
        index = piece.get("index") or 0
        if index not in self._calls or begins_another_call(piece, self._calls[index].call_id):
            call = CallItem(call_id(piece), call_name(piece), _new_id("fc"), len(self._items))
            events += self._add(call)
            self._calls[index] = call
        arguments = piece.get("function", {}).get("arguments")
        if arguments:
            events.append(self._calls[index].append(arguments))
        return events

    def _add(self, item: OutputItem) -> list[JSON]:
        events = []
        # Pieces of calls may come in any order, so from the first call on, items stay open.
        if not self._calls:
            events += self._finish_items("completed")
        self._items.append(item)
        return events + item.opening_events()

    def _finish_items(self, status: str) -> list[JSON]:
        """Finish the open items. All but the last of them are complete, whatever the ending."""
        events = []
        for item in self._items[self._done_count :]:
            events += item.finish(status if item is self._items[-1] else "completed")
        self._done_count = len(self._items)
        return events


def _as_piece(index: int, call: JSON) -> JSON:
    arguments = arguments_text(call["function"].get("arguments"))
    return {**call, "index": index, "function": {**call["function"], "arguments": arguments}}


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(24)}"


def _response_usage(chat_usage: object) -> JSON:
    tokens = Tokens.read(chat_usage)
    return {
        "input_tokens": tokens.prompt,
        "input_tokens_details": {"cached_tokens": tokens.cache_hit},
        "output_tokens": tokens.completion,
        "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
        "total_tokens": tokens.prompt + tokens.completion,
    }
