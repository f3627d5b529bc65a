"""The repair of responses and events that lack what clients need, as llama.cpp's do."""

from collections import Counter

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.filters import AnswerFilter
from deepseek_asgi.formats.tokens import Tokens


class SparseResponses(AnswerFilter):
    """Fills in ids and positions, and marks an answer that the token cap cut as incomplete.

    An answer that keeps to OpenAI's specification is left as it is.
    """

    def __init__(self, token_cap: float | None) -> None:
        self._token_cap = token_cap
        # By an item's id: its position in the output, and how many parts it has begun.
        self._positions: dict[str, int] = {}
        self._part_counts: Counter[str] = Counter()

    def whole(self, reply: JSON) -> JSON:
        for item in reply.get("output") or ():
            _give_id(item)
        if self._was_cut(reply):
            self.changes = ("cap-reached",)
            reply["status"] = "incomplete"
            reply["incomplete_details"] = {"reason": "max_output_tokens"}
        return reply

    def events(self, events: list[JSON]) -> list[JSON]:
        for event in events:
            if "response" in event:
                if self.whole(event["response"]).get("status") == "incomplete":
                    event["type"] = "response.incomplete"
            elif "output_index" not in event:
                self._give_place(event)
        return events

    def _was_cut(self, response: JSON) -> bool:
        # A server that can say "incomplete" has this field, if only as null.
        if not self._token_cap or "incomplete_details" in response:
            return False
        written = Tokens.read(response.get("usage")).completion
        return response.get("status") == "completed" and written >= self._token_cap

    def _give_place(self, event: JSON) -> None:
        if "item" in event:
            _give_id(event["item"])
            item_id = str(event["item"].get("id"))
            event["output_index"] = self._positions.setdefault(item_id, len(self._positions))
            return
        item_id = str(event.get("item_id"))
        if item_id not in self._positions:
            return
        event["output_index"] = self._positions[item_id]
        if event["type"] == "response.content_part.added":
            self._part_counts[item_id] += 1
        if not event["type"].startswith("response.function_call_arguments."):
            event.setdefault("content_index", max(0, self._part_counts[item_id] - 1))


def _give_id(item: JSON) -> None:
    # The events about such a call name it by its `call_id`.
    if not item.get("id") and item.get("call_id"):
        item["id"] = item["call_id"]
