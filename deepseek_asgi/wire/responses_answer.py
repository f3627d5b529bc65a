"""A response and its events, in the shape that OpenAI specifies."""

import secrets

from deepseek_asgi.errors import GatewayError, cut_short
from deepseek_asgi.wire import sse
from deepseek_asgi.wire.answer import Answer, Reader
from deepseek_asgi.wire.codec import JSON, without
from deepseek_asgi.wire.dialect import text_of
from deepseek_asgi.wire.tool_view import ToolView, custom_input

ENDINGS = frozenset({"response.completed", "response.incomplete"})

# A response repeats these settings. The client gets its own back, not our repaired ones.
_ECHOED = (
    *("instructions", "previous_response_id", "metadata", "tool_choice", "parallel_tool_calls"),
    *("max_output_tokens", "top_p", "user", "safety_identifier", "prompt_cache_key"),
)
_CALL_TYPES = ("function_call", "custom_tool_call")


class ResponsesReader(Reader):
    def __init__(self, answer: "ResponsesAnswer") -> None:
        self._answer = answer
        self._tools = answer.tools
        self._size = 0
        # The items that the client sees, by the upstream's index: ours, and the item as announced.
        self._shown: dict[int, tuple[int, JSON]] = {}
        self._hidden: set[int] = set()
        self.response: JSON | None = None
        self.ending: JSON = {}

    def read_whole(self, reply: JSON) -> None:
        self.response = self._client_response(reply)
        self.usage = reply.get("usage")

    def read_events(self, events: list[JSON]) -> list[JSON]:
        ready: list[JSON] = []
        for event in events:
            if event["type"] in ENDINGS:
                self.ending = event
                self.read_whole(event["response"])
            elif "response" in event:
                ready.append({**event, "response": self._client_response(event["response"])})
            elif "output_index" in event:
                ready += self._item_events(event)
            else:
                ready.append(event)
        return ready

    def end(self) -> None:
        if self.response is None or self.response["status"] not in ("completed", "incomplete"):
            raise cut_short()

    def final_text(self) -> str | None:
        if self.response is None or self.response["status"] != "completed":
            return None
        output = self.response["output"]
        if any(item["type"] in _CALL_TYPES for item in output):
            return None
        return "".join(text_of(item["content"], "") for item in output if item["type"] == "message")

    def output_size(self) -> int:
        return self._size

    def _item_events(self, event: JSON) -> list[JSON]:
        kind, index = event["type"], event["output_index"]
        self._size += len(event.get("delta") or "")
        if "item" in event:
            event["item"] = self._client_item(event["item"])
        if kind == "response.output_item.added":
            self._announce(index, event["item"])
        if index in self._hidden:
            return []
        event["output_index"], item = self._shown.get(index, (index, {}))
        if kind.startswith("response.output_text.") and not kind.endswith(".added"):
            event["logprobs"] = event.get("logprobs") or []
        elif kind.startswith("response.function_call_arguments."):
            return _argument_events(event, item)
        elif "part" in event:
            event["part"] = _client_part(event["part"])
        return [event]

    def _announce(self, index: int, item: JSON) -> None:
        if self._is_surplus_call(item, [shown for _, shown in self._shown.values()]):
            self._hidden.add(index)
        else:
            self._shown[index] = (len(self._shown), item)

    def _is_surplus_call(self, item: JSON, earlier: list[JSON]) -> bool:
        if not self._tools.first_call_only or item["type"] not in _CALL_TYPES:
            return False
        return any(other["type"] in _CALL_TYPES for other in earlier)

    def _client_response(self, upstream: JSON) -> JSON:
        output: list[JSON] = []
        for item in upstream["output"]:
            if not self._is_surplus_call(item, output):
                output.append(self._client_item(item))
        return self._answer.with_own_fields({**upstream, "output": output})

    def _client_item(self, item: JSON) -> JSON:
        if item["type"] == "message":
            return {**item, "content": [_client_part(part) for part in item["content"]]}
        if item["type"] != "function_call":
            return item
        tool = self._tools[item["name"]]
        item = {**item, "name": tool.name}
        if tool.namespace:
            item["namespace"] = tool.namespace
        if tool.custom:
            item |= {"type": "custom_tool_call", "input": custom_input(item.pop("arguments"))}
        return item


def _argument_events(event: JSON, call: JSON) -> list[JSON]:
    is_done = event["type"].endswith(".done")
    if call["type"] == "function_call":
        return [{**event, "name": call["name"]} if is_done else event]
    if not is_done:
        # A custom tool's text can be unwrapped only once all of it is here.
        return []
    text, place = custom_input(event["arguments"]), without(event, "arguments", "name")
    return [
        {**place, "type": "response.custom_tool_call_input.delta", "delta": text},
        {**place, "type": "response.custom_tool_call_input.done", "input": text},
    ]


def _client_part(part: JSON) -> JSON:
    if part["type"] != "output_text":
        return part
    return {**part, **{field: part.get(field) or [] for field in ("annotations", "logprobs")}}


class ResponsesAnswer(Answer):
    def __init__(self, request: JSON, tools: ToolView) -> None:
        super().__init__(request, tools)
        self.id = "resp_" + secrets.token_hex(24)
        self._reader = ResponsesReader(self)
        self._events_sent = 0
        self._is_stored = request.get("store") is not False

    def _start_part(self, part: int) -> Reader:
        self._reader = ResponsesReader(self)
        return self._reader

    def with_own_fields(self, response: JSON) -> JSON:
        request = self.request
        echoed = {field: request[field] for field in _ECHOED if request.get(field) is not None}
        text = (response.get("text") or {}) | (request.get("text") or {})
        response = {"error": None, "incomplete_details": None, "instructions": None} | response
        response |= {
            **echoed,
            "id": self.id,
            "store": self._is_stored,
            "tools": [_echo_tool(tool) for tool in request.get("tools") or ()],
            "text": {field: value for field, value in text.items() if value is not None},
        }
        # The specification has no null for these.
        return without(response, *(key for key in ("usage", "user") if not response.get(key)))

    def outputs(self) -> list[list[JSON]]:
        return [self._reader.response["output"]] if self._reader.response else []

    def mark_stored(self, stored_id: str | None) -> None:
        self._is_stored = stored_id is not None

    def reply(self) -> JSON:
        response = {**(self._reader.response or {}), "store": self._is_stored}
        if usage := self.usage():
            cache = {"cached_tokens": 0, "cache_write_tokens": 0}
            response["usage"] = usage | {
                "input_tokens_details": cache | (usage.get("input_tokens_details") or {}),
                "output_tokens_details": {"reasoning_tokens": 0}
                | (usage.get("output_tokens_details") or {}),
            }
        return response

    def closing_events(self) -> list[JSON]:
        return [{**self._reader.ending, "response": self.reply()}]

    def frame(self, events: list[JSON], *, last: bool = False) -> bytes:
        for number, event in enumerate(events, self._events_sent):
            event["sequence_number"] = number
        self._events_sent += len(events)
        return sse.frame_named(events)

    @staticmethod
    def error_event(error: GatewayError) -> JSON:
        # The specification's fields, and beside them the nested object on which the SDK raises.
        envelope = error.envelope()
        return {**envelope["error"], "type": "error", **envelope}


def _echo_tool(tool: JSON) -> JSON:
    return {"parameters": None, "strict": None, **tool} if tool["type"] == "function" else tool
