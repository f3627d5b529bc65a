"""Reads one response, or its events, and gives them the shape that the client expects."""

from collections.abc import Callable, Iterable

from deepseek_asgi.errors import cut_short, malformed_answer
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.endings import check_finish_reason
from deepseek_asgi.formats.estimates import text_size
from deepseek_asgi.formats.events import FINAL_EVENTS
from deepseek_asgi.formats.reply import Reader
from deepseek_asgi.formats.responses.output import (
    CALL_TYPES,
    final_text,
    finish_reason,
    written_size,
)
from deepseek_asgi.formats.responses.partial import PartialOutput
from deepseek_asgi.formats.responses.summary import ReasoningAsSummary
from deepseek_asgi.formats.tool_view import ToolView, custom_input, search_arguments


class ResponsesReader(Reader):
    """Gathers the response of one attempt.

    `with_own_fields` puts the gateway's id and the client's own settings into a response.
    """

    def __init__(
        self, tools: ToolView, with_own_fields: Callable[[JSON], JSON], keeps_partial_output: bool
    ) -> None:
        self._partial = PartialOutput() if keeps_partial_output else None
        self._tools = tools
        self._with_own_fields = with_own_fields
        self._summary = ReasoningAsSummary() if tools.reasoning_as_summary else None
        self._output_size = 0
        # What an earlier attempt in the same stream has sent, if there was one.
        self._carried_output: list[JSON] | None = None
        # By the upstream's index: the client's index, and the item as it was announced.
        self._shown: dict[int, tuple[int, JSON]] = {}
        # The upstream's indexes of the surplus calls, where the client allows only one.
        self._hidden: set[int] = set()
        # Whether this attempt, or one that it continues, has begun the client's stream.
        self.has_started_stream = False
        self.response: JSON = {}
        self.final_event: JSON = {}

    def continue_from(self, earlier: "ResponsesReader") -> None:
        """Add to the output that an earlier attempt has streamed, in the same response."""
        self.has_started_stream = True
        # An attempt that the upstream refused has no output, but may have carried some itself.
        self._carried_output = earlier.response.get("output") or earlier._carried_output or []

    def read_whole(self, reply: JSON) -> None:
        self.response = self._client_response(reply)
        if self._summary:
            self.response["output"] = self._summary.items(self.response["output"])
        self.usage = reply.get("usage")

    def read_events(self, events: list[JSON]) -> list[JSON]:
        ready: list[JSON] = []
        for event in events:
            if event["type"] in FINAL_EVENTS:
                self.final_event = event
                self.read_whole(event["response"])
            elif "response" in event:
                # A stream opens only once.
                if self._carried_output is None:
                    ready.append({**event, "response": self._client_response(event["response"])})
            elif "output_index" in event:
                item_events = self._item_events(event)
                if self._partial:
                    for each in item_events:
                        self._partial.take(each)
                ready += self._summary.events(item_events) if self._summary else item_events
            else:
                ready.append(event)
        if ready:
            self.has_started_stream = True
        return ready

    def end(self) -> None:
        match self.response:
            case {"status": "incomplete", "incomplete_details": {"reason": str(reason)}}:
                check_finish_reason(reason)
            case {"status": "completed" | "incomplete"}:
                pass
            case _:
                raise cut_short()

    def final_text(self) -> str | None:
        return final_text(self.response)

    def written(self) -> list[JSON]:
        """Return the output items so far, including those of a stream that has not finished."""
        streamed = [
            *(self._carried_output or ()),
            *(self._partial.items() if self._partial else ()),
        ]
        return max(self.response.get("output", []), streamed, key=len)

    def output_so_far(self) -> list[JSON]:
        """Return the `written` items as the client is to get them, with any summaries."""
        items = self.written()
        return self._summary.items(items) if self._summary else items

    def finish_reasons(self) -> list[str | None]:
        return [finish_reason(self.response)]

    def output_size(self) -> int:
        if self._output_size or self._carried_output is not None:
            return self._output_size
        return sum(map(written_size, self.response.get("output", ())))

    def _item_events(self, event: JSON) -> list[JSON]:
        kind = event["type"]
        index = event["output_index"]
        delta = event.get("delta")
        if isinstance(delta, str):
            self._output_size += text_size(delta)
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
        if self._is_surplus_call(item, (shown for _, shown in self._shown.values())):
            self._hidden.add(index)
        else:
            client_index = len(self._carried_output or ()) + len(self._shown)
            self._shown[index] = (client_index, item)

    def _is_surplus_call(self, item: JSON, earlier_items: Iterable[JSON]) -> bool:
        if not self._tools.first_call_only or item["type"] not in CALL_TYPES:
            return False
        return any(earlier["type"] in CALL_TYPES for earlier in earlier_items)

    def _client_response(self, response: JSON) -> JSON:
        output = list(self._carried_output or ())
        for item in response.get("output") or ():
            if not self._is_surplus_call(item, output):
                output.append(self._client_item(item))
        return self._with_own_fields({**response, "output": output})

    def _client_item(self, item: JSON) -> JSON:
        if item["type"] == "message":
            return {**item, "content": [_client_part(part) for part in item["content"]]}
        if item["type"] != "function_call":
            return item
        tool = self._tools[item["name"]]
        if tool.search:
            arguments = search_arguments(item.get("arguments") or "")
            search = {"type": "tool_search_call", "execution": "client", "arguments": arguments}
            return without(item, "name") | search
        item = {**item, "name": tool.name}
        if tool.namespace:
            item["namespace"] = tool.namespace
        if tool.custom:
            item["type"] = "custom_tool_call"
            item["input"] = custom_input(item.pop("arguments", None) or "")
        return item


def _argument_events(event: JSON, call: JSON) -> list[JSON]:
    """Return what the client is to get for an event about a call's arguments."""
    is_done = event["type"].endswith(".done")
    match call.get("type"):
        case "function_call" if is_done:
            return [{**event, "name": call["name"]}]
        case "function_call":
            return [event]
        case "tool_search_call":
            # The specification has no events for its arguments, which come with the item.
            return []
        case "custom_tool_call" if not is_done:
            # A custom tool's input can be unwrapped only once all of it is here.
            return []
        case "custom_tool_call" if isinstance(event.get("arguments"), str):
            text = custom_input(event["arguments"])
            place = without(event, "arguments", "name")
            return [
                {**place, "type": "response.custom_tool_call_input.delta", "delta": text},
                {**place, "type": "response.custom_tool_call_input.done", "input": text},
            ]
    raise malformed_answer("an event about a call's arguments lacks the call or the arguments")


def _client_part(part: JSON) -> JSON:
    if part["type"] != "output_text":
        return part
    annotations = part.get("annotations") or []
    logprobs = part.get("logprobs") or []
    return {**part, "annotations": annotations, "logprobs": logprobs}
