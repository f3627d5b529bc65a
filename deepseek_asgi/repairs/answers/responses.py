"""Answer repairs on a response and its events.

Items that are held back or dropped leave gaps in `output_index`. The reader numbers them anew.
"""

from itertools import groupby

from deepseek_asgi.formats.codec import JSON, decode, encode
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.formats.estimates import text_size
from deepseek_asgi.formats.events import FINAL_EVENTS
from deepseek_asgi.repairs.answers.faults import Call
from deepseek_asgi.repairs.answers.filter import RepairFilter, StreamedCall
from deepseek_asgi.repairs.answers.repair import AnswerRepair
from deepseek_asgi.repairs.answers.request_info import CUSTOM_SCHEMA
from deepseek_asgi.repairs.answers.text_items import ITEM_ADDED, ITEM_DONE, TextItem, joined

_ARGUMENTS_DELTA = "response.function_call_arguments.delta"
# The calls that a client runs, other than functions. They are only kept in order with those.
_OTHER_CALLS = ("custom_tool_call", "tool_search_call", "apply_patch_call")


class ResponsesRepairs(RepairFilter):
    """Repairs one response."""

    def __init__(self, repair: AnswerRepair) -> None:
        super().__init__(repair)
        # These go by the upstream's `output_index`. Each item is as it was last given.
        self._items: dict[int, JSON] = {}
        self._texts: dict[int, TextItem] = {}
        self._functions: dict[int, StreamedCall] = {}
        self._held_other_calls: set[int] = set()
        self._done: set[int] = set()
        # The items that the client has learnt of, in that order. The dict is an ordered set.
        self._passed: dict[int, None] = {}
        self._held_events: list[JSON] = []
        self._is_settled = False

    def whole(self, reply: JSON) -> JSON:
        is_finished = reply.get("status") == "completed"
        has_tools = self.repair.request.has_tools
        output = reply["output"]
        for item in output:
            if item["type"] in ("message", "reasoning"):
                TextItem(self.repair, item).repair_whole(item)
            elif item["type"] != "function_call" or not has_tools:
                self.repair.has_other_output = True
            elif is_finished:
                given = item.get("arguments") or ""
                item["arguments"] = self.repair.repaired_arguments(item["name"], given)
        calls = _calls_in(output, "function_call", "custom_tool_call") if has_tools else []
        self.repair.end(calls, is_finished)
        if self.changes:
            kept = [item for item in output if not _is_blank_message(item)]
            reply["output"] = kept + self._recovered_items(reply)
        return reply

    def events(self, events: list[JSON]) -> list[JSON]:
        if self._is_settled:
            return events
        if len(events) == 1 and self.repair.request.has_tools:
            # A short cut: most reads of a live stream are one more delta of a text that has begun.
            index = events[0].get("output_index", -1)
            text = self._texts.get(index)
            if text and index in self._passed and events[0]["type"] == text.delta_type:
                return text.take_deltas(events)
        return self._take_all(events)

    def _take_all(self, events: list[JSON]) -> list[JSON]:
        ready: list[JSON] = []
        taken_count = 0
        for (kind, index), group in groupby(events, _kind_and_index):
            # Nothing is left to do, unless an item was held back and so changed its place.
            if self.repair.is_settled() and list(self._passed) == list(self._items):
                self._is_settled = True
                return ready + events[taken_count:]
            run = list(group)
            taken_count += len(run)
            if kind in FINAL_EVENTS:
                ready += self._finish(run[0])
            elif index is None:
                ready += run
            elif kind.endswith(".delta"):
                ready += self._take_deltas(run, index)
            else:
                for event in run:
                    ready += self._take(event, index)
        if self.holds_calls:
            ready += self._release_if_full()
        return ready

    def _take_deltas(self, deltas: list[JSON], index: int) -> list[JSON]:
        """Take deltas of one kind and one item together, which is cheaper than one by one."""
        text = self._texts.get(index)
        if text and deltas[0]["type"] == text.delta_type:
            return self._note_passed(text.take_deltas(deltas))
        call = self._functions.get(index)
        if call and deltas[0]["type"] == _ARGUMENTS_DELTA:
            return [] if self._gather(call, joined(deltas)) else deltas
        return [each for event in deltas for each in self._take(event, index)]

    def _take(self, event: JSON, index: int) -> list[JSON]:
        if event["type"] in (ITEM_ADDED, ITEM_DONE) and "item" in event:
            self._note_item(event, index)
        if index in self._texts:
            return self._note_passed(self._texts[index].take(event))
        if index in self._functions:
            return self._take_function_event(event, self._functions[index])
        if index in self._held_other_calls:
            self._hold_event(event)
            return []
        return self._note_passed([event])

    def _note_item(self, event: JSON, index: int) -> None:
        is_new = index not in self._items
        item = event["item"]
        self._items[index] = item
        if event["type"] == ITEM_DONE:
            self._done.add(index)
        if not is_new:
            return
        if item["type"] in ("message", "reasoning"):
            self._texts[index] = TextItem(self.repair, item)
        elif item["type"] == "function_call" and self.repair.request.has_tools:
            self._functions[index] = self._begin_call(item["name"], event)
        else:
            self.repair.has_other_output = True
            if item["type"] in _OTHER_CALLS:
                self._held_other_calls.add(index)

    def _note_passed(self, events: list[JSON]) -> list[JSON]:
        """Note that the client gets these events of one item, and so learns of the item."""
        if events:
            self._passed.setdefault(events[0]["output_index"])
        return events

    # Calls.

    def _take_function_event(self, event: JSON, call: StreamedCall) -> list[JSON]:
        arguments = event.get("item", event).get("arguments")
        if arguments and isinstance(arguments, str):
            call.arguments[:] = arguments.encode()
        if call.is_held:
            self._hold_event(event)
            return []
        if not self.repair.is_usable(call.whole()):
            # An agent runs a call once it is done, so that must wait for the answer's end.
            self._hold_until_the_end()
            self._hold_event(event)
            return []
        return [event]

    def _hold_event(self, event: JSON) -> None:
        self._held_events.append(event)
        self._hold(text_size(str(event.get("delta", ""))))

    def _is_whole(self, call: StreamedCall) -> bool:
        return call.opening["output_index"] in self._done

    def _take_held_events(self) -> list[JSON]:
        events = []
        if len(self._passed) < len(self._items) and not self.repair.has_acted():
            # These are messages of blanks, which come before the calls.
            for index in sorted(self._done & self._texts.keys()):
                events += self._note_passed(self._texts[index].take_held_events())
        for event in self._held_events:
            call = self._functions.get(event["output_index"])
            events += self._note_passed(_with_arguments(event, call) if call else [event])
        self._held_events = []
        self._held_other_calls = set()
        return events

    def _recovered_items(self, response: JSON) -> list[JSON]:
        items = []
        for position, (name, arguments) in enumerate(self.repair.recovered):
            new_id = self.repair.new_id(response.get("id"), position)
            item = {"id": f"fc_{new_id}", "call_id": f"call_{new_id}", "status": "completed"}
            if self.repair.request.schemas[name] is CUSTOM_SCHEMA:
                text = str(decode(arguments)["input"])
                items.append({"type": "custom_tool_call", **item, "name": name, "input": text})
            else:
                call = {"type": "function_call", **item, "name": name, "arguments": arguments}
                items.append(call)
        return items

    # The end.

    def _finish(self, final: JSON) -> list[JSON]:
        response = final["response"]
        if not self._items:
            self.whole(response)
            return [final]
        # A server may end a stream without saying that each item is done.
        events = []
        for index, item in enumerate(response["output"]):
            if index not in self._done:
                done = {"type": ITEM_DONE, "output_index": index, "item": item}
                events += self._take(done, index)
        custom_calls = _calls_in(list(self._items.values()), "custom_tool_call")
        events += self._end_calls(response.get("status") == "completed", custom_calls)
        for item in self._recovered_items(response):
            index = max(self._items) + 1
            self._items[index] = item
            events += self._note_passed(_events_of(item, index))
        if self.repair.has_acted() or list(self._passed) != list(self._items):
            response["output"] = [self._items[index] for index in self._passed]
        return [*events, final]


def _calls_in(items: list[JSON], *types: str) -> list[Call]:
    return [_as_call(item) for item in items if item["type"] in types]


def _as_call(item: JSON) -> Call:
    if item["type"] == "function_call":
        return Call(item["name"], item.get("arguments") or "")
    # A custom tool's call, as the model would write it in markup.
    return Call(item["name"], encode({"input": item.get("input")}).decode())


def _kind_and_index(event: JSON) -> tuple[str, int | None]:
    return event["type"], event.get("output_index")


def _is_blank_message(item: JSON) -> bool:
    if item["type"] != "message" or any(part["type"] != "output_text" for part in item["content"]):
        return False
    return not text_of(item["content"]).strip()


def _with_arguments(event: JSON, call: StreamedCall) -> list[JSON]:
    """Return what stands for one held event of a function call, whose pieces were not kept."""
    arguments = call.arguments.decode()
    if event["type"] == ITEM_ADDED:
        opening = {**event, "item": {**event["item"], "arguments": ""}}
        place = {"item_id": event["item"].get("id"), "output_index": event["output_index"]}
        return [opening, {"type": _ARGUMENTS_DELTA, **place, "delta": arguments}]
    if event["type"].endswith(".done"):
        event.get("item", event)["arguments"] = arguments
    return [event]


def _events_of(call: JSON, index: int) -> list[JSON]:
    """Return the events that stream a whole call."""
    field = "input" if "input" in call else "arguments"
    kind = f"response.{call['type']}_{field}"
    place = {"item_id": call["id"], "output_index": index}
    opened = {**call, field: "", "status": "in_progress"}
    return [
        {"type": ITEM_ADDED, "output_index": index, "item": opened},
        {"type": f"{kind}.delta", **place, "delta": call[field]},
        {"type": f"{kind}.done", **place, field: call[field]},
        {"type": ITEM_DONE, "output_index": index, "item": call},
    ]
