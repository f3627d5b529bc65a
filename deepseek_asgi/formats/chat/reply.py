"""A chat completion's choices, in the shape that OpenAI specifies."""

from typing import ClassVar

from deepseek_asgi.formats.choices import Choice, ChoicesAnswer
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.tool_view import ToolView, custom_input

_PLAIN_DELTA = frozenset({"content", "reasoning_content"})


class StreamedCall:
    def __init__(self, first_piece: JSON) -> None:
        self.id: str = first_piece["id"]
        self.name: str = first_piece["function"]["name"]
        self.arguments = bytearray()

    def whole(self) -> JSON:
        function = {"name": self.name, "arguments": self.arguments.decode()}
        return {"id": self.id, "type": "function", "function": function}


class ChatChoice(Choice):
    def __init__(self, tools: ToolView) -> None:
        super().__init__(tools)
        self._reasoning = bytearray()
        self._calls: dict[int, StreamedCall] = {}
        self._other_fields: JSON = {}
        self._message: JSON | None = None

    def take_whole(self, choice: JSON) -> None:
        message = self._message = choice["message"]
        self.text += (message.setdefault("content", None) or "").encode()
        message.setdefault("role", "assistant")
        message.setdefault("refusal", None)
        if calls := message.pop("tool_calls", None):
            message |= self._calls_field(calls)
            self._rename_finish(choice)
        if choice.setdefault("logprobs", None):
            _complete_logprobs(choice)

    def take_delta(self, choice: JSON) -> None:
        delta = choice["delta"]
        if text := delta.get("content"):
            self.text += text.encode()
        if text := delta.get("reasoning_content"):
            self._reasoning += text.encode()
        if not _PLAIN_DELTA.issuperset(delta):
            self._take_rare_fields(delta)
        if choice.get("logprobs"):
            _complete_logprobs(choice)
        if self._calls and choice["finish_reason"]:
            self._release_custom_calls(delta)
            self._rename_finish(choice)

    def items(self) -> list[JSON]:
        if self._message is not None:
            message = self._message
            return [message if message["refusal"] else without(message, "refusal")]
        message = {"role": "assistant", "content": self.text.decode(), **self._other_fields}
        if self._reasoning:
            message["reasoning_content"] = self._reasoning.decode()
        if self._calls:
            message |= self._calls_field([call.whole() for call in self._calls.values()])
        return [message]

    def size(self) -> int:
        arguments = sum(len(call.arguments) for call in self._calls.values())
        return len(self.text) + len(self._reasoning) + arguments

    def _calls_field(self, upstream_calls: list[JSON]) -> JSON:
        calls = [self._client_call(call) for call in upstream_calls]
        if self.tools.legacy_functions:
            return {"function_call": calls[0]["function"]}
        return {"tool_calls": calls[:1] if self.tools.first_call_only else calls}

    def _client_call(self, call: JSON) -> JSON:
        function = call["function"]
        tool = self.tools[function["name"]]
        if not tool.custom:
            return {**call, "function": {**function, "name": tool.name}}
        custom = {"name": tool.name, "input": custom_input(function["arguments"])}
        return {"id": call["id"], "type": "custom", "custom": custom}

    def _rename_finish(self, choice: JSON) -> None:
        if self.finish_reason == "stop":
            # Some servers end a forced call so. It must not be taken for a final text.
            self.finish_reason = "tool_calls"
        if self.tools.legacy_functions and self.finish_reason == "tool_calls":
            choice["finish_reason"] = "function_call"

    def _take_rare_fields(self, delta: JSON) -> None:
        pieces = delta.pop("tool_calls", None) or ()
        if "role" in self._other_fields or not delta.get("role"):
            # The SDK would join a repeated role to the first.
            delta.pop("role", None)
        # Extensions such as `server_tool_calls` have to come back with a resumed conversation.
        for field in delta.keys() - _PLAIN_DELTA:
            earlier, value = self._other_fields.get(field), delta[field]
            if type(value) in (str, list) and type(earlier) is type(value):
                self._other_fields[field] += value
            elif value is not None:
                self._other_fields[field] = value
        shown = [piece for piece in pieces if self._take_call_piece(piece)]
        if shown and self.tools.legacy_functions:
            delta["function_call"] = shown[0]["function"]
        elif shown:
            delta["tool_calls"] = shown

    def _take_call_piece(self, piece: JSON) -> bool:
        """Note a piece of a call, and say whether the client is to see it."""
        index, function = piece.setdefault("index", 0), piece.setdefault("function", {})
        call = self._calls.get(index)
        if call is not None:
            # The SDK would join a repeated id or name to the first.
            piece.pop("id", None)
            function.pop("name", None)
        elif self._calls and self.tools.first_call_only:
            return False
        else:
            call = self._calls[index] = StreamedCall(piece)
            function["name"] = self.tools[call.name].name
        call.arguments += (function.get("arguments") or "").encode()
        # A custom tool's text can be unwrapped only once all of it is here.
        return not self.tools[call.name].custom

    def _release_custom_calls(self, delta: JSON) -> None:
        for index, call in self._calls.items():
            if self.tools[call.name].custom:
                whole = {"index": index, **self._client_call(call.whole())}
                delta.setdefault("tool_calls", []).append(whole)


def _complete_logprobs(choice: JSON) -> None:
    choice["logprobs"] = {"content": None, "refusal": None, **choice["logprobs"]}


class ChatAnswer(ChoicesAnswer):
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"
    choice_type = ChatChoice
    empty_choice: ClassVar[JSON] = {"delta": {}}
