"""Translates chat chunks into Anthropic's events."""

from deepseek_asgi.formats.chat.reply import TEXT_FIELDS
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.messages.reply import MessageWriter, tool_input, tool_use, usage_fields
from deepseek_asgi.formats.messages.search import Searches, completed_call, steps_in


class _ToolUse:
    """A tool call that arrives in pieces."""

    def __init__(self, first_piece: JSON) -> None:
        self.block = tool_use(first_piece)
        self.arguments = bytearray()


class EventWriter:
    """Writes one message's events.

    Anthropic's blocks come one after another, while the pieces of chat's calls may mix. And an
    agent runs a call as soon as its block stops. So the first call's block stays open until the
    answer is whole, and whatever follows it waits until then.
    """

    def __init__(self, message: MessageWriter) -> None:
        self._message = message
        self._events: list[JSON] = [{"type": "message_start", "message": message.opening()}]
        # The latest block's index, and its type while it is open.
        self._index = -1
        self._open_type: str | None = None
        self._calls: dict[int, _ToolUse] = {}
        # What comes while the first call's block is open.
        self._late_thinking = bytearray()
        self._late_text = bytearray()
        self._searches = Searches()
        self._last_choice: JSON = {}

    def write(self, chunks: list[JSON]) -> list[JSON]:
        """Return the events that can be sent now."""
        for chunk in chunks:
            for choice in chunk["choices"]:
                delta = choice["delta"]
                if thinking := delta.get("reasoning_content"):
                    self._add_thinking(thinking)
                if text := delta.get("content"):
                    self._add_text(text)
                if not (delta and TEXT_FIELDS.issuperset(delta)):
                    self._take_other_fields(choice)
                if choice["finish_reason"]:
                    self._last_choice = choice
        events, self._events = self._events, []
        return events

    def end(self, usage: JSON) -> list[JSON]:
        """Return the last events of an answer that is whole, and has used `usage`."""
        calls = list(self._calls.values())
        for call in calls:
            # This raises for arguments that are no JSON object, before any call's block stops.
            tool_input(call.arguments.decode(), self._last_choice)
        self._stop()
        if self._late_thinking:
            self._add_thinking(self._late_thinking.decode())
        if self._late_text:
            self._add_text(self._late_text.decode())
        for call in calls[1:]:
            self._start(call.block)
            self._add_input(call.arguments.decode())
        self._stop()
        ending = self._message.ending(self._last_choice, has_calls=bool(calls))
        return [
            *self._events,
            {"type": "message_delta", "delta": ending, "usage": usage_fields(usage)},
            {"type": "message_stop"},
        ]

    # Text.

    def _add_thinking(self, thinking: str) -> None:
        if self._open_type == "tool_use":
            self._late_thinking += thinking.encode()
            return
        if self._open_type != "thinking":
            self._start({"type": "thinking", "thinking": "", "signature": ""})
        self._add({"type": "thinking_delta", "thinking": thinking})

    def _add_text(self, text: str) -> None:
        if self._open_type == "tool_use":
            self._late_text += text.encode()
            return
        if self._open_type != "text":
            self._start({"type": "text", "text": ""})
        self._add({"type": "text_delta", "text": text})

    # Calls and searches.

    def _take_other_fields(self, choice: JSON) -> None:
        delta = choice["delta"]
        if delta.get("refusal"):
            self._add_text(delta["refusal"])
        for piece in delta.get("tool_calls") or ():
            self._take_call_piece(piece)
        if not self._calls:
            self._take_searches(choice)

    def _take_call_piece(self, piece: JSON) -> None:
        call = self._calls.get(piece["index"])
        if call is None:
            call = _ToolUse(piece)
            self._calls[piece["index"]] = call
            if len(self._calls) == 1:
                self._start(call.block)
        arguments = piece["function"].get("arguments") or ""
        call.arguments += arguments.encode()
        first_call = next(iter(self._calls.values()))
        if call is first_call:
            self._add_input(arguments)

    def _add_input(self, arguments: str) -> None:
        if arguments:
            self._add({"type": "input_json_delta", "partial_json": arguments})

    def _take_searches(self, choice: JSON) -> None:
        calls = [call for step in steps_in(choice["delta"]) for call in step.get("calls") or ()]
        if completed := completed_call(choice):
            calls.append(completed)
        blocks = [block for call in calls for block in self._searches.blocks(call)]
        if self._open_type == "text":
            for citation in self._searches.citations(choice["delta"]):
                self._add({"type": "citations_delta", "citation": citation})
        for block in blocks:
            if "input" in block:
                # In a stream, any call's input comes as a delta.
                self._start({**block, "input": {}})
                self._add_input(encode(block["input"]).decode())
            else:
                self._start(block)

    # Blocks.

    def _start(self, block: JSON) -> None:
        self._stop()
        self._index += 1
        self._open_type = block["type"]
        self._events.append(
            {"type": "content_block_start", "index": self._index, "content_block": block}
        )

    def _add(self, delta: JSON) -> None:
        self._events.append({"type": "content_block_delta", "index": self._index, "delta": delta})

    def _stop(self) -> None:
        if self._open_type == "thinking":
            self._add({"type": "signature_delta", "signature": self._message.id})
        if self._open_type:
            self._events.append({"type": "content_block_stop", "index": self._index})
        self._open_type = None
