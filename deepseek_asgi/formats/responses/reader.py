"""One upstream response, and its events, as the client is to see them."""

from collections.abc import Callable

from deepseek_asgi.errors import cut_short
from deepseek_asgi.formats.base import text_of
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.events import ENDINGS
from deepseek_asgi.formats.reply import Reader
from deepseek_asgi.formats.tool_view import ToolView, custom_input

_CALL_TYPES = ("function_call", "custom_tool_call", "tool_search_call")


class ResponsesReader(Reader):
    def __init__(self, tools: ToolView, own_fields: Callable[[JSON], JSON]) -> None:
        self._tools = tools
        self._with_own_fields = own_fields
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

    def replace_final_text(self, text: str) -> None:
        output = (self.response or {})["output"]
        for part in (
            part for item in output if item["type"] == "message" for part in item["content"]
        ):
            part["text"], text = text, ""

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
        return self._with_own_fields({**upstream, "output": output})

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
