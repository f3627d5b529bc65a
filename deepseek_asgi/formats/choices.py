"""Replies that are made of `choices`: what chat and text completions have in common."""

import secrets
import time
from abc import ABC, abstractmethod
from typing import ClassVar

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.endings import check_finish_reason
from deepseek_asgi.formats.estimates import text_size
from deepseek_asgi.formats.reply import Reader, ReplyBuilder
from deepseek_asgi.formats.tool_view import ToolView


class Choice(ABC):
    """One choice, gathered from a whole reply or from a stream."""

    def __init__(self, tools: ToolView) -> None:
        self.tools = tools
        self.finish_reason: str | None = None
        # Bytes, since a list of one-token strings would take ten times the memory.
        self.text = bytearray()

    @abstractmethod
    def take_whole(self, choice: JSON) -> None:
        """Gather a whole choice, and edit it into the shape that the client expects."""

    @abstractmethod
    def take_delta(self, choice: JSON) -> None:
        """Gather a chunk's piece of the choice, and edit it likewise."""

    @abstractmethod
    def items(self) -> list[JSON]:
        """Return the items that the choice adds to a history."""

    def size(self) -> int:
        """Return the size of what the model has written."""
        return text_size(self.text)


class ChoicesReader(Reader):
    """Gathers the choices of one attempt, and numbers them from `first_index`."""

    def __init__(self, builder: "ChoicesReply", first_index: int) -> None:
        # The fields that are written into every chunk.
        self._stamp = {"id": builder.id, "object": builder.chunk_object}
        self._required_fields = builder.required_fields()
        self._choice_type = builder.choice_type
        self._tools = builder.tools
        self._first_index = first_index
        # From an earlier attempt in the same stream: its unsent chunks, and its output's size.
        self._carried_chunks: list[JSON] = []
        self._carried_size = 0
        self.choices: dict[int, Choice] = {}
        self.whole: JSON = {}
        # These are held back until the answer is known to be whole, and has been stored.
        self.finishing_chunks: list[JSON] = []
        self.usage_chunk: JSON = {}

    def continue_from(self, earlier: "ChoicesReader") -> None:
        """Go on with an earlier attempt's choices, as if they had not finished."""
        self.choices = earlier.choices
        self._carried_size = self.output_size()
        for choice in self.choices.values():
            choice.finish_reason = None
        # A finishing chunk may hold text, which has been gathered and so has to be sent.
        self._carried_chunks = [
            {**chunk, "choices": [{**choice, "finish_reason": None} for choice in chunk["choices"]]}
            for chunk in earlier._carried_chunks + earlier.finishing_chunks
        ]

    def read_whole(self, reply: JSON) -> None:
        self.whole = reply
        self.usage = reply.get("usage")
        for position, choice in enumerate(reply["choices"]):
            choice["index"] = self._first_index + choice.get("index", position)
            gathered = self._add_choice(choice["index"])
            gathered.finish_reason = choice["finish_reason"]
            gathered.take_whole(choice)

    def read_events(self, events: list[JSON]) -> list[JSON]:
        if self._required_fields:
            # Fields that the first chunk lacks are added to every chunk.
            self._stamp |= without(self._required_fields, *events[0])
            self._required_fields = {}
        ready = self._carried_chunks
        self._carried_chunks = []
        for chunk in events:
            chunk |= self._stamp
            destination = ready
            for choice in chunk["choices"]:
                index = choice["index"] = self._first_index + choice.get("index", 0)
                gathered = self.choices.get(index) or self._add_choice(index)
                if choice.setdefault("finish_reason", None):
                    gathered.finish_reason = choice["finish_reason"]
                    destination = self.finishing_chunks
                gathered.take_delta(choice)
            if chunk.get("usage"):
                self.usage = chunk["usage"]
                chunk["usage"] = None
                if not chunk["choices"]:
                    self.usage_chunk = chunk
                    continue
            destination.append(chunk)
        return ready

    def end(self) -> None:
        reasons = [choice.finish_reason for choice in self.choices.values()]
        for reason in reasons or [None]:
            check_finish_reason(reason)

    def final_text(self) -> str | None:
        choice = self.choices[min(self.choices)]
        if choice.finish_reason != "stop":
            return None
        return choice.text.decode()

    def finish_reasons(self) -> list[str | None]:
        return [self.choices[index].finish_reason for index in sorted(self.choices)]

    def output_size(self) -> int:
        return sum(choice.size() for choice in self.choices.values()) - self._carried_size

    def _add_choice(self, index: int) -> Choice:
        self.choices[index] = self._choice_type(self._tools)
        return self.choices[index]


class ChoicesReply(ReplyBuilder):
    """Builds a completion, or its chunks, with one attempt for each choice."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]
    choice_type: ClassVar[type[Choice]]
    empty_choice: ClassVar[JSON]

    def __init__(self, request: JSON) -> None:
        super().__init__(request)
        self.id = self.id_prefix + secrets.token_hex(16)
        self._closing_fields: JSON = {}
        self._has_sent_events = False

    def begin(self, tools: ToolView, choice_count: int) -> None:
        super().begin(tools, choice_count)
        self._latest_readers: dict[int, ChoicesReader] = {}

    def required_fields(self) -> JSON:
        """Return the fields that clients need and that an upstream may leave out."""
        return {"created": int(time.time()), "model": self.request["model"]}

    def _new_reader(self, choice: int) -> Reader:
        reader = ChoicesReader(self, choice)
        if self.is_stream and choice in self._latest_readers:
            reader.continue_from(self._latest_readers[choice])
        self._latest_readers[choice] = reader
        return reader

    def outputs(self) -> list[list[JSON]]:
        return [
            reader.choices[index].items()
            for reader in self._readers_in_order()
            for index in sorted(reader.choices)
        ]

    def finish_reasons(self) -> list[str | None]:
        return [reason for reader in self._readers_in_order() for reason in reader.finish_reasons()]

    def mark_stored(self, stored_id: str | None) -> None:
        self.resume_id = stored_id
        self._closing_fields = {"conversation_id": stored_id}

    def reply(self) -> JSON:
        readers = self._readers_in_order()
        reply = self.required_fields() | readers[0].whole | self._closing_fields
        reply["id"] = self.id
        reply["object"] = self.whole_object
        reply["choices"] = [choice for reader in readers for choice in reader.whole["choices"]]
        usage = self.usage()
        if usage:
            reply["usage"] = usage
        return reply

    def outgoing(self, events: list[JSON]) -> list[JSON]:
        if self._has_sent_events:
            return events
        self._has_sent_events = True
        if self.choice_count == 1:
            return events
        # The SDK fails unless choices first appear in order, so each gets an empty chunk.
        head = without(events[0], "usage")
        empty = {**self.empty_choice, "finish_reason": None}
        opening = [
            {**head, "choices": [{"index": index, **empty}]} for index in range(self.choice_count)
        ]
        return opening + events

    def closing_events(self) -> list[JSON]:
        readers = self._readers_in_order()
        first = readers[0]
        chunks = [
            chunk | self._closing_fields for reader in readers for chunk in reader.finishing_chunks
        ]
        usage = self.usage()
        stream_options = self.request.get("stream_options") or {}
        if usage and stream_options.get("include_usage"):
            head = first.usage_chunk or first.finishing_chunks[-1]
            chunks.append({**head, "choices": [], "usage": usage})
        elif usage and not first.usage_chunk:
            # DeepSeek always puts `usage` on its last chunk, and its own clients look there.
            chunks[-1]["usage"] = usage
        return chunks

    def error_events(self, error: GatewayError) -> list[JSON]:
        return [error.envelope()]

    def _readers_in_order(self) -> list[ChoicesReader]:
        return [self._latest_readers[choice] for choice in sorted(self._latest_readers)]
