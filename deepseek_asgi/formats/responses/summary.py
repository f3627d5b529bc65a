"""Gives a response's reasoning as its summary too. DeepSeek writes no summary of its own."""

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.content import text_of


class ReasoningAsSummary:
    """Copies each reasoning item's text into one summary part, and streams it as that.

    The item keeps its `content`, which is what goes back to the upstream in the next turn.
    """

    def __init__(self) -> None:
        # By an item's position in the output: whether its summary is ours, not the upstream's.
        # Whichever begins first is kept.
        self._is_ours: dict[int, bool] = {}

    def items(self, output: list[JSON]) -> list[JSON]:
        """Return a response's output items with the summaries."""
        return [self._with_summary(index, item) for index, item in enumerate(output)]

    def events(self, events: list[JSON]) -> list[JSON]:
        """Return events about output items, with those about their summaries added."""
        ready = []
        for event in events:
            kind = event["type"]
            index = event["output_index"]
            if kind == "response.reasoning_text.delta":
                ready.append(event)
                ready += self._add_text(index, event.get("item_id"), event.get("delta"))
            elif kind == "response.output_item.done" and "item" in event:
                ready += self._finish(index, event)
            elif kind.startswith("response.reasoning_summary_"):
                if not self._is_ours.setdefault(index, False):
                    ready.append(event)
            else:
                ready.append(event)
        return ready

    def _add_text(self, index: int, item_id: object, text: object) -> list[JSON]:
        if not text or self._is_ours.get(index) is False:
            return []
        events = []
        if index not in self._is_ours:
            self._is_ours[index] = True
            events.append(_event("part.added", index, item_id, part=_part("")))
        events.append(_event("text.delta", index, item_id, delta=text))
        return events

    def _finish(self, index: int, done: JSON) -> list[JSON]:
        item = self._with_summary(index, done["item"])
        if item is done["item"]:
            return [done]
        item_id = item.get("id")
        [part] = item["summary"]
        events = []
        if index not in self._is_ours:
            # The text came with the item, and not in pieces.
            events += self._add_text(index, item_id, part["text"])
        events.append(_event("text.done", index, item_id, text=part["text"]))
        events.append(_event("part.done", index, item_id, part=part))
        return [*events, {**done, "item": item}]

    def _with_summary(self, index: int, item: JSON) -> JSON:
        is_ours = self._is_ours.get(index, not item.get("summary"))
        if item["type"] != "reasoning" or not is_ours:
            return item
        text = text_of(item.get("content"), "")
        return {**item, "summary": [_part(text)]} if text else item


def _part(text: str) -> JSON:
    return {"type": "summary_text", "text": text}


def _event(step: str, index: int, item_id: object, **fields: object) -> JSON:
    place = {"item_id": item_id, "output_index": index, "summary_index": 0}
    return {"type": f"response.reasoning_summary_{step}", **place, **fields}
