"""`PartialOutput`: a response's output, for a stream that ends before its final event."""

from collections import defaultdict

from deepseek_asgi.formats.codec import JSON

_DELTA_EVENTS = frozenset(
    {
        "response.output_text.delta",
        "response.refusal.delta",
        "response.reasoning_text.delta",
        "response.function_call_arguments.delta",
        "response.custom_tool_call_input.delta",
    }
)
_PART_TYPES = {"message": "output_text", "reasoning": "reasoning_text"}
_CALL_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}


class PartialOutput:
    """Gathers output items from their events."""

    def __init__(self) -> None:
        # All are by the item's index. Only an unfinished item has text or annotations here.
        self._items: dict[int, JSON] = {}
        self._texts: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._annotations: defaultdict[int, list[JSON]] = defaultdict(list)

    def take(self, event: JSON) -> None:
        """Take an event that is about one item."""
        index = event["output_index"]
        if "item" in event:
            self._items[index] = event["item"]
            self._texts.pop(index, None)
            self._annotations.pop(index, None)
        elif event["type"] in _DELTA_EVENTS and isinstance(event.get("delta"), str):
            self._texts[index] += event["delta"].encode()
        elif event["type"] == "response.output_text.annotation.added" and event.get("annotation"):
            self._annotations[index].append(event["annotation"])

    def items(self) -> list[JSON]:
        """Return the items so far."""
        return [self._with_text(index, item) for index, item in self._items.items()]

    def _with_text(self, index: int, item: JSON) -> JSON:
        if index not in self._texts:
            return item
        text = self._texts[index].decode()
        if item["type"] in _CALL_FIELDS:
            return {**item, _CALL_FIELDS[item["type"]]: text}
        part: JSON = {"type": _PART_TYPES.get(item["type"], "output_text"), "text": text}
        if part["type"] == "output_text":
            part |= {"annotations": list(self._annotations.get(index, ())), "logprobs": []}
        return {**item, "content": [part]}
