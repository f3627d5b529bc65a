"""`Progress`: the events of a compaction item that is being made."""

from math import inf
from time import monotonic

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.responses import compaction
from deepseek_asgi.formats.responses.reply import ResponsesReply

# The least time between two events that say that the summary is still being written.
INTERVAL_SECONDS = 1.0


class Progress:
    """Puts a compaction item into a reply, as the first of its output."""

    def __init__(self, reply: ResponsesReply) -> None:
        self.item = compaction.new_item()
        self._reply = reply
        self._reader = reply.reader(0)
        self._last_event_at = -inf

    def sampled(self, events: list[JSON]) -> list[JSON]:
        """Return a progress event, if one is due. The summary's own `events` are never sent."""
        now = monotonic()
        if now < self._last_event_at + INTERVAL_SECONDS:
            return []
        is_first = self._last_event_at == -inf
        opening = self._opening(events[0].get("response", {})) if is_first else []
        self._last_event_at = now
        compacting = {
            "type": "response.compaction.compacting",
            "item_id": self.item["id"],
            "output_index": 0,
        }
        return self._reader.read_events([*opening, compacting])

    def finish(self, encrypted_content: str, response: JSON) -> list[JSON]:
        """Fill the item in. The reply gets the settings and usage of the summary's `response`."""
        self.item = {**self.item, "encrypted_content": encrypted_content}
        events = self._reader.read_events(
            [
                {"type": "response.output_item.done", "output_index": 0, "item": self.item},
                {"type": "response.completed", "response": {**response, "output": [self.item]}},
            ]
        )
        self._reply.keep_output()
        return events if self._reply.is_stream else []

    def _opening(self, response: JSON) -> list[JSON]:
        response = {**response, "status": "in_progress", "output": []}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.in_progress", "response": response},
            {"type": "response.output_item.added", "output_index": 0, "item": self.item},
        ]
