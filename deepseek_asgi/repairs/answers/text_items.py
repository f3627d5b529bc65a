"""Answer repairs on one message or piece of reasoning in a response."""

from deepseek_asgi.errors import malformed_answer
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.repairs.answers.repair import AnswerRepair

ITEM_ADDED = "response.output_item.added"
ITEM_DONE = "response.output_item.done"


def joined(deltas: list[JSON]) -> str:
    """Return the text of some delta events."""
    try:
        return "".join([event.get("delta") or "" for event in deltas])
    except TypeError:
        raise malformed_answer("a delta is not a string") from None


class TextItem:
    """Repairs an item's deltas, and gives the events that repeat its text the same text.

    A message is held back until it has words, since it may turn out to have none.
    """

    def __init__(self, repair: AnswerRepair, item: JSON) -> None:
        self._repair = repair
        self._is_message = item["type"] == "message"
        self._part_type = "output_text" if self._is_message else "reasoning_text"
        self.delta_type = f"response.{self._part_type}.delta"
        self._feed = repair.feed_text if self._is_message else repair.feed_reasoning
        self._held_events: list[JSON] | None = [] if self._is_message else None
        self._has_words = False
        # What has been passed on of the open part, which is None if it has had no delta.
        self._open_part: bytearray | None = None
        # The text of each part that has ended, by `content_index`.
        self._parts: dict[int, str] = {}

    def repair_whole(self, item: JSON) -> None:
        """Repair an item in place. Parts that came in deltas have been repaired already."""
        for position, part in enumerate(item.get("content") or ()):
            if part["type"] != self._part_type:
                self._note_other_output()
            elif part.get("text"):
                part["text"] = self._text_of_part(position, part["text"])

    def take(self, event: JSON) -> list[JSON]:
        """Take an event other than a delta of text, and return those that can be passed on now."""
        return self._unless_held(self._take_other(event))

    def take_deltas(self, deltas: list[JSON]) -> list[JSON]:
        """Take deltas of text, and return the events that can be passed on now."""
        given = joined(deltas)
        text = self._feed(given)
        if self._open_part is None:
            self._open_part = bytearray()
        self._open_part += text.encode()
        if not text:
            return []
        self._has_words = True
        return self._unless_held(deltas if text == given else [{**deltas[-1], "delta": text}])

    def take_held_events(self) -> list[JSON]:
        """Stop holding the item back, and return its events so far."""
        events = self._held_events or []
        self._held_events = None
        return events

    def _unless_held(self, events: list[JSON]) -> list[JSON]:
        if self._held_events is None:
            return events
        self._held_events += events
        return self.take_held_events() if self._has_words else []

    def _take_other(self, event: JSON) -> list[JSON]:
        kind = event["type"]
        if kind.startswith("response.refusal."):
            self._note_other_output()
        if not kind.endswith(".done") or "summary" in kind:
            return [event]
        position = event.get("content_index")
        if not isinstance(position, int):
            position = len(self._parts) if self._open_part is not None else 0
        events = self._end_open_part(event, position)
        holder = event.get("part", event)
        if "item" in event:
            self.repair_whole(event["item"])
        elif holder.get("text") and isinstance(holder["text"], str):
            holder["text"] = self._text_of_part(position, holder["text"])
        return [*events, event]

    def _end_open_part(self, event: JSON, position: int) -> list[JSON]:
        """Return a delta with the text that was held back, if there is any."""
        if self._open_part is None:
            return []
        rest = self._flush()
        self._parts[position] = self._open_part.decode() + rest
        self._open_part = None
        place = {
            "item_id": event.get("item_id") or event.get("item", {}).get("id"),
            "output_index": event["output_index"],
            "content_index": position,
        }
        return [{"type": self.delta_type, **place, "delta": rest}] if rest else []

    def _text_of_part(self, position: int, given: str) -> str:
        if position not in self._parts:
            text = self._feed(given)
            self._has_words |= bool(text)
            self._parts[position] = text + self._flush()
        return self._parts[position]

    def _flush(self) -> str:
        """End the part, and return the text that was held back."""
        if not self._is_message:
            return self._repair.end_reasoning()
        rest = self._repair.end_text()
        self._has_words |= bool(rest)
        return rest + self._repair.take_blanks()

    def _note_other_output(self) -> None:
        if self._is_message:
            self._has_words = True
            self._repair.has_other_output = True
