"""Answers made of `choices`: what chat and text completions have in common."""

import secrets
import time
from abc import abstractmethod
from typing import ClassVar

from deepseek_asgi.errors import GatewayError, UpstreamUnavailable, cut_short
from deepseek_asgi.formats import sse
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.reply import Answer, Reader
from deepseek_asgi.formats.tool_view import ToolView

# DeepSeek's own finish reasons, which an OpenAI client would take for a normal end.
_INTERRUPTIONS = {"insufficient_system_resource": 503, "aborted": 502}


class Choice:
    """One choice, gathered from a whole reply or from a stream."""

    def __init__(self, tools: ToolView) -> None:
        self.tools = tools
        self.finish_reason: str | None = None
        # Bytes, since a list of one-token strings would take ten times the memory.
        self.text = bytearray()

    @abstractmethod
    def take_whole(self, choice: JSON) -> None:
        """Note the choice, and put it in the client's shape."""

    @abstractmethod
    def take_delta(self, choice: JSON) -> None:
        """The same for a piece of it."""

    @abstractmethod
    def items(self) -> list[JSON]: ...

    def size(self) -> int:
        return len(self.text)


class ChoicesReader(Reader):
    def __init__(self, answer: "ChoicesAnswer", first_index: int) -> None:
        self._stamp = {"id": answer.id, "object": answer.chunk_object}
        self._required = answer.required_fields()
        self._choice_type = answer.choice_type
        self._tools = answer.tools
        self._first_index = first_index
        self.choices: dict[int, Choice] = {}
        self.whole: JSON = {}
        self.held: list[JSON] = []
        self.usage_chunk: JSON = {}

    def read_whole(self, reply: JSON) -> None:
        self.whole, self.usage = reply, reply.get("usage")
        for position, choice in enumerate(reply["choices"]):
            index = choice["index"] = self._first_index + choice.get("index", position)
            state = self._add_choice(index)
            state.finish_reason = choice["finish_reason"]
            state.take_whole(choice)

    def read_events(self, events: list[JSON]) -> list[JSON]:
        if self._required:
            # What the first chunk lacks, they all do.
            self._stamp |= without(self._required, *events[0])
            self._required = {}
        ready: list[JSON] = []
        for chunk in events:
            chunk |= self._stamp
            destination = ready
            for choice in chunk["choices"]:
                index = choice["index"] = self._first_index + choice.get("index", 0)
                state = self.choices.get(index) or self._add_choice(index)
                if reason := choice.setdefault("finish_reason", None):
                    state.finish_reason = reason
                    destination = self.held
                state.take_delta(choice)
            if usage := chunk.get("usage"):
                self.usage, chunk["usage"] = usage, None
                if not chunk["choices"]:
                    self.usage_chunk = chunk
                    continue
            destination.append(chunk)
        return ready

    def end(self) -> None:
        reasons = [choice.finish_reason or "" for choice in self.choices.values()]
        if not reasons or not all(reasons):
            raise cut_short()
        for reason in reasons:
            if status := _INTERRUPTIONS.get(reason):
                message = f"The upstream broke off its answer ({reason}), so it is incomplete."
                raise UpstreamUnavailable(status, message, code=reason)

    def final_text(self) -> str | None:
        choice = self.choices[min(self.choices)]
        return choice.text.decode() if choice.finish_reason == "stop" else None

    def replace_final_text(self, text: str) -> None:
        self.whole["choices"][0]["message"]["content"] = text

    def output_size(self) -> int:
        return sum(choice.size() for choice in self.choices.values())

    def _add_choice(self, index: int) -> Choice:
        choice = self.choices[index] = self._choice_type(self._tools)
        return choice


class ChoicesAnswer(Answer):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]
    choice_type: ClassVar[type[Choice]]
    empty_choice: ClassVar[JSON]

    def __init__(self, request: JSON, tools: ToolView) -> None:
        super().__init__(request, tools)
        self.id = self.id_prefix + secrets.token_hex(16)
        self._parts: dict[int, ChoicesReader] = {}
        self._closing_fields: JSON = {}
        self._has_begun = False

    def required_fields(self) -> JSON:
        """For an upstream that leaves them out."""
        return {"created": int(time.time()), "model": self.request["model"]}

    def _start_part(self, part: int) -> Reader:
        reader = self._parts[part] = ChoicesReader(self, part)
        return reader

    def _readers(self) -> list[ChoicesReader]:
        return [self._parts[part] for part in sorted(self._parts)]

    def outputs(self) -> list[list[JSON]]:
        readers = self._readers()
        return [each.choices[index].items() for each in readers for index in sorted(each.choices)]

    def mark_stored(self, stored_id: str | None) -> None:
        self._closing_fields = {"conversation_id": stored_id}

    def reply(self) -> JSON:
        readers = self._readers()
        reply = self.required_fields() | readers[0].whole | self._closing_fields
        reply["id"], reply["object"] = self.id, self.whole_object
        reply["choices"] = [choice for reader in readers for choice in reader.whole["choices"]]
        if usage := self.usage():
            reply["usage"] = usage
        return reply

    def closing_events(self) -> list[JSON]:
        readers = self._readers()
        chunks = [chunk | self._closing_fields for reader in readers for chunk in reader.held]
        usage, usage_chunk = self.usage(), readers[0].usage_chunk
        if usage and (self.request.get("stream_options") or {}).get("include_usage"):
            closing = usage_chunk or readers[0].held[-1]
            chunks.append({**closing, "choices": [], "usage": usage})
        elif usage and not usage_chunk:
            # DeepSeek counts unasked, on its last chunk, and its own clients look there.
            chunks[-1]["usage"] = usage
        return chunks

    def frame(self, events: list[JSON], *, last: bool = False) -> bytes:
        if not self._has_begun:
            self._has_begun = True
            if len(self._parts) > 1:
                events = self._roll_call(events[0]) + events
        return sse.frame(events) + sse.DONE_EVENT if last else sse.frame(events)

    def _roll_call(self, sample: JSON) -> list[JSON]:
        """An empty chunk for each choice: the SDK fails unless they first appear in order."""
        head = without(sample, "usage", *self._closing_fields)
        empty = {**self.empty_choice, "finish_reason": None}
        return [{**head, "choices": [{"index": part, **empty}]} for part in sorted(self._parts)]

    @staticmethod
    def error_event(error: GatewayError) -> JSON:
        return error.envelope()
