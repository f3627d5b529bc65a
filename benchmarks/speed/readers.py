"""Reads what a server answered, and holds it against what the mock sent."""

import time
from functools import cache

import msgspec
from msgspec import Struct

from benchmarks.speed import BenchmarkError
from benchmarks.speed.prompts import Order, expected_echo
from benchmarks.speed.replies import CALLED_TOOL, WHOLE_REPLY_TOKENS, argument_pieces, tokens


@cache
def _streamed_text(count: int) -> str:
    return "".join(tokens(count))


@cache
def _streamed_call(count: int) -> str:
    return CALLED_TOOL + "".join(argument_pieces(count))


class Reader:
    """One reply."""

    path: str
    # Whether streams are asked for as background responses.
    is_background = False

    def __init__(self) -> None:
        self.texts: list[str] = []
        # The name of the tool that is called, then the pieces of its arguments.
        self.call_pieces: list[str] = []
        self.tokens: int | None = None
        self.is_stored = False
        self.has_ended = False

    def read_whole(self, body: bytes) -> None:
        raise NotImplementedError

    def read_event(self, data: bytes) -> None:
        raise NotImplementedError

    def verify(self, order: Order, request_id: str, must_be_stored: bool) -> None:
        call = ""
        if order.answer == "call":
            text, call, count = "", _streamed_call(order.events), order.events
        elif order.is_stream:
            text, count = _streamed_text(order.events), order.events
        else:
            text, count = expected_echo(order, request_id), WHOLE_REPLY_TOKENS
        if (found := "".join(self.texts)) != text:
            raise BenchmarkError(f"The text ends in {found[-60:]!r}, not {text[-60:]!r}.")
        if (found := "".join(self.call_pieces)) != call:
            raise BenchmarkError(f"The tool call ends in {found[-60:]!r}, not {call[-60:]!r}.")
        if not self.has_ended:
            raise BenchmarkError("The reply has no proper end.")
        if self.tokens != count:
            raise BenchmarkError(f"The usage says {self.tokens} tokens, not {count}.")
        if must_be_stored and not self.is_stored:
            raise BenchmarkError("The conversation was not stored.")


class Function(Struct):
    name: str | None = None
    arguments: str | None = None


class ToolCall(Struct):
    function: Function


class Text(Struct):
    content: str | None = None
    tool_calls: list[ToolCall] | None = None


class Choice(Struct):
    delta: Text | None = None
    message: Text | None = None


class ChatUsage(Struct):
    completion_tokens: int


class Completion(Struct):
    choices: list[Choice]
    usage: ChatUsage | None = None
    conversation_id: str | None = None


class ChatReader(Reader):
    path = "/v1/chat/completions"
    _decode = msgspec.json.Decoder(Completion).decode

    def read_whole(self, body: bytes) -> None:
        self._read(body)
        self.has_ended = True

    def read_event(self, data: bytes) -> None:
        self.has_ended = data == b"[DONE]"
        if not self.has_ended:
            self._read(data)

    def _read(self, data: bytes) -> None:
        completion = self._decode(data)
        for choice in completion.choices:
            text = choice.delta or choice.message or Text()
            if text.content:
                self.texts.append(text.content)
            for call in text.tool_calls or ():
                self.call_pieces += filter(None, (call.function.name, call.function.arguments))
        if completion.usage:
            self.tokens = completion.usage.completion_tokens
        if completion.conversation_id:
            self.is_stored = True


class Block(Struct):
    type: str
    text: str = ""
    name: str = ""


class MessageDelta(Struct):
    type: str = ""
    text: str = ""
    partial_json: str = ""
    stop_reason: str | None = None


class OutputUsage(Struct):
    output_tokens: int


class Message(Struct):
    content: list[Block]
    stop_reason: str
    usage: OutputUsage


class MessageEvent(Struct):
    type: str
    index: int | None = None
    content_block: Block | None = None
    delta: MessageDelta | None = None
    usage: OutputUsage | None = None


class MessagesReader(Reader):
    """An answer of one block. Each event must be one that may follow the one before it."""

    path = "/v1/messages"
    _decode_whole = msgspec.json.Decoder(Message).decode
    _decode_event = msgspec.json.Decoder(MessageEvent).decode
    _ORDER = frozenset(
        {
            ("", "message_start"),
            ("message_start", "content_block_start"),
            ("content_block_start", "content_block_delta"),
            ("content_block_delta", "content_block_delta"),
            ("content_block_delta", "content_block_stop"),
            ("content_block_stop", "message_delta"),
            ("message_delta", "message_stop"),
        }
    )

    def __init__(self) -> None:
        super().__init__()
        self._last_type = ""
        self._stop_reason: str | None = None
        self._misplaced: MessageEvent | None = None

    def read_whole(self, body: bytes) -> None:
        message = self._decode_whole(body)
        self.texts = [block.text for block in message.content]
        self.tokens = message.usage.output_tokens
        self._stop_reason = message.stop_reason
        self.has_ended = True

    def read_event(self, data: bytes) -> None:
        event = self._decode_event(data)
        if event.type == "ping":
            return
        index = 0 if event.type.startswith("content_block") else None
        if (self._last_type, event.type) not in self._ORDER or event.index != index:
            self._misplaced = self._misplaced or event
        self._last_type = event.type
        self.has_ended = event.type == "message_stop"
        if event.content_block:
            self.call_pieces.append(event.content_block.name)
        elif event.delta and event.delta.type == "text_delta":
            self.texts.append(event.delta.text)
        elif event.delta and event.delta.type == "input_json_delta":
            self.call_pieces.append(event.delta.partial_json)
        elif event.delta and event.usage:
            self.tokens = event.usage.output_tokens
            self._stop_reason = event.delta.stop_reason

    def verify(self, order: Order, request_id: str, must_be_stored: bool) -> None:
        super().verify(order, request_id, must_be_stored)
        if self._misplaced:
            raise BenchmarkError(f"An event is out of place: {self._misplaced}.")
        reason = "tool_use" if order.answer == "call" else "end_turn"
        if self._stop_reason != reason:
            raise BenchmarkError(f"The stop reason is {self._stop_reason!r}, not {reason!r}.")


class Part(Struct):
    text: str


class Item(Struct):
    content: list[Part] = []
    name: str = ""


class Response(Struct):
    id: str
    status: str
    store: bool
    output: list[Item]
    usage: OutputUsage | None = None
    background: bool | None = None


class ResponseEvent(Struct):
    type: str
    sequence_number: int
    sent_at: float | None = None
    delta: str = ""
    item: Item | None = None
    response: Response | None = None


class ResponsesReader(Reader):
    path = "/v1/responses"
    _decode_whole = msgspec.json.Decoder(Response).decode
    _decode_event = msgspec.json.Decoder(ResponseEvent).decode

    def read_whole(self, body: bytes) -> None:
        response = self._decode_whole(body)
        self.response_id = response.id
        self.texts = [part.text for item in response.output for part in item.content]
        self._read_ending(response)

    def read_event(self, data: bytes) -> None:
        self._take(self._decode_event(data))

    def _take(self, event: ResponseEvent) -> None:
        if event.type == "response.output_text.delta":
            self.texts.append(event.delta)
        elif event.type == "response.function_call_arguments.delta":
            self.call_pieces.append(event.delta)
        elif event.type == "response.output_item.added" and event.item:
            self.call_pieces.append(event.item.name)
        elif event.type == "response.completed" and event.response:
            self._read_ending(event.response)

    def _read_ending(self, response: Response) -> None:
        self.has_ended = response.status == "completed"
        self.is_stored = response.store
        self.tokens = response.usage and response.usage.output_tokens


class BackgroundReader(ResponsesReader):
    is_background = True

    def __init__(self) -> None:
        super().__init__()
        # For each event that says when it was sent, the seconds until it was here.
        self.delays: list[float] = []
        self._numbers: list[int] = []
        self._was_in_background = False

    def verify(self, order: Order, request_id: str, must_be_stored: bool) -> None:
        super().verify(order, request_id, must_be_stored)
        if self._numbers != list(range(len(self._numbers))):
            raise BenchmarkError("The events' numbers have a gap or a repeat.")
        if order.is_stream and not self._was_in_background:
            raise BenchmarkError("The response was not made in the background.")
        if order.mode == "timed" and len(self.delays) != order.events:
            raise BenchmarkError(f"{len(self.delays)} events have a time, not {order.events}.")

    def _take(self, event: ResponseEvent) -> None:
        super()._take(event)
        self._numbers.append(event.sequence_number)
        if event.sent_at:
            self.delays.append(time.monotonic() - event.sent_at)
        if event.response:
            self._was_in_background = bool(event.response.background)
