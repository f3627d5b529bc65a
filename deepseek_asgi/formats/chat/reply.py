"""A chat completion and its chunks, in the shape that OpenAI specifies."""

from typing import Any, ClassVar

from deepseek_asgi.formats.chat.reasoning import with_reasoning_content
from deepseek_asgi.formats.chat.tool_calls import arguments_text, call_id, call_name
from deepseek_asgi.formats.choices import Choice, ChoicesReply
from deepseek_asgi.formats.codec import JSON, encode, without
from deepseek_asgi.formats.estimates import text_size
from deepseek_asgi.formats.tool_view import ToolView, custom_input

TEXT_FIELDS = frozenset({"content", "reasoning_content"})
# What the model writes in a whole message, beside its content.
_WRITTEN_FIELDS = ("reasoning_content", "tool_calls", "function_call")


class StreamedCall:
    """A tool call that arrives in pieces."""

    def __init__(self, first_piece: JSON) -> None:
        self.id = call_id(first_piece)
        self.name = call_name(first_piece)
        self.arguments = bytearray()

    def whole(self) -> JSON:
        function = {"name": self.name, "arguments": self.arguments.decode()}
        return {"id": self.id, "type": "function", "function": function}


class OtherFields:
    """The fields of deltas that we don't know. Texts and lists are joined, as the SDK does."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def __contains__(self, field: str) -> bool:
        return field in self._values

    def take(self, field: str, piece: Any) -> None:
        if piece is None:
            return
        if isinstance(piece, str):
            # Adding to a string would copy all of it for each piece.
            piece = bytearray(piece.encode())
        earlier = self._values.get(field)
        if isinstance(earlier, bytearray | list) and type(earlier) is type(piece):
            earlier.extend(piece)
        else:
            # The delta's own list may not have been sent yet, and must not grow.
            self._values[field] = list(piece) if isinstance(piece, list) else piece

    def whole(self) -> JSON:
        return {
            field: value.decode() if isinstance(value, bytearray) else value
            for field, value in self._values.items()
        }


class ChatChoice(Choice):
    """One assistant message. Its tool calls are given the form that the client declared."""

    def __init__(self, tools: ToolView) -> None:
        super().__init__(tools)
        self._reasoning = bytearray()
        self._calls: dict[int, StreamedCall] = {}
        self._other_fields = OtherFields()
        self._whole_message: JSON | None = None

    def take_whole(self, choice: JSON) -> None:
        message = choice["message"] = with_reasoning_content(choice["message"])
        self._whole_message = message
        message.setdefault("content", None)
        message.setdefault("role", "assistant")
        message.setdefault("refusal", None)
        self.text += (message["content"] or "").encode()
        calls = message.pop("tool_calls", None)
        if calls:
            message |= self._calls_field(calls)
            self._finish_with_calls(choice)
        if choice.setdefault("logprobs", None):
            _complete_logprobs(choice)

    def take_delta(self, choice: JSON) -> None:
        delta = choice["delta"]
        if not TEXT_FIELDS.issuperset(delta):
            delta = choice["delta"] = with_reasoning_content(delta)
            call_pieces = delta.pop("tool_calls", None) or []
            self._take_other_fields(delta)
            self._take_call_pieces(call_pieces, delta)
        if text := delta.get("content"):
            self.text += text.encode()
        if reasoning := delta.get("reasoning_content"):
            self._reasoning += reasoning.encode()
        if choice.get("logprobs"):
            _complete_logprobs(choice)
        if self._calls and choice["finish_reason"]:
            self._release_custom_calls(delta)
            self._finish_with_calls(choice)

    def items(self) -> list[JSON]:
        message = self._whole_message
        if message is None:
            return [self._streamed_message()]
        if not message["refusal"]:
            message = without(message, "refusal")
        return [message]

    def size(self) -> int:
        message = self._whole_message
        if message is not None:
            others = (message.get(field) for field in _WRITTEN_FIELDS)
            return text_size(self.text) + sum(text_size(encode(each)) for each in others if each)
        arguments = sum(text_size(call.arguments) for call in self._calls.values())
        return text_size(self.text) + text_size(self._reasoning) + arguments

    def _streamed_message(self) -> JSON:
        message = {"role": "assistant", "content": self.text.decode(), **self._other_fields.whole()}
        if self._reasoning:
            message["reasoning_content"] = self._reasoning.decode()
        if self._calls:
            message |= self._calls_field([call.whole() for call in self._calls.values()])
        return message

    def _calls_field(self, upstream_calls: list[JSON]) -> JSON:
        calls = [self._client_call(call) for call in upstream_calls]
        if self.tools.legacy_functions:
            return {"function_call": calls[0]["function"]}
        if self.tools.first_call_only:
            return {"tool_calls": calls[:1]}
        return {"tool_calls": calls}

    def _client_call(self, call: JSON) -> JSON:
        function = call["function"]
        tool = self.tools[function["name"]]
        if tool.custom:
            text = custom_input(arguments_text(function.get("arguments")))
            custom = {"name": tool.name, "input": text}
            return {"id": call_id(call), "type": "custom", "custom": custom}
        return {**call, "id": call_id(call), "function": {**function, "name": tool.name}}

    def _finish_with_calls(self, choice: JSON) -> None:
        if self.finish_reason == "stop":
            # Some servers end a forced call so. It must not be taken for a final text.
            self.finish_reason = "tool_calls"
        if self.tools.legacy_functions and self.finish_reason == "tool_calls":
            choice["finish_reason"] = "function_call"

    def _take_other_fields(self, delta: JSON) -> None:
        if "role" in self._other_fields or not delta.get("role"):
            # The SDK would join a repeated role to the first.
            delta.pop("role", None)
        # Extensions such as `server_tool_calls` have to come back with a resumed conversation.
        for field in delta.keys() - TEXT_FIELDS:
            self._other_fields.take(field, delta[field])

    def _take_call_pieces(self, pieces: list[JSON], delta: JSON) -> None:
        """Gather pieces of tool calls, and put those that the client is to see in `delta`."""
        shown = [piece for piece in pieces if self._take_call_piece(piece)]
        if shown and self.tools.legacy_functions:
            delta["function_call"] = shown[0]["function"]
        elif shown:
            delta["tool_calls"] = shown

    def _take_call_piece(self, piece: JSON) -> bool:
        """Gather one piece, and return whether the client is to see it."""
        index = piece["index"] = piece.get("index") or 0
        function = piece.setdefault("function", {})
        call = self._calls.get(index)
        if call is not None:
            # The SDK would join a repeated id or name to the first.
            piece.pop("id", None)
            function.pop("name", None)
        elif self._calls and self.tools.first_call_only:
            return False
        else:
            call = self._calls[index] = StreamedCall(piece)
            piece["id"] = call.id
            function["name"] = self.tools[call.name].name
        call.arguments += (function.get("arguments") or "").encode()
        # A custom tool's input can be unwrapped only once all of it is here.
        return not self.tools[call.name].custom

    def _release_custom_calls(self, delta: JSON) -> None:
        for index, call in self._calls.items():
            if self.tools[call.name].custom:
                whole = {"index": index, **self._client_call(call.whole())}
                delta.setdefault("tool_calls", []).append(whole)


def _complete_logprobs(choice: JSON) -> None:
    if isinstance(choice["logprobs"], dict):
        choice["logprobs"] = {"content": None, "refusal": None, **choice["logprobs"]}


class ChatReply(ChoicesReply):
    """Builds a chat completion."""

    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"
    choice_type = ChatChoice
    empty_choice: ClassVar[JSON] = {"delta": {}}
