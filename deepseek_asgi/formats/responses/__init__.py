"""The words of `/responses`."""

from collections.abc import Callable, Iterator, Sequence

from deepseek_asgi.formats.base import AssistantTurn, Dialect, text_of
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.responses.reply import ResponsesAnswer
from deepseek_asgi.formats.responses.shapes import ResponsesRequest

_CALL_KINDS = {"function_call": "function", "custom_tool_call": "custom"}
_CALL_TYPES = {kind: item_type for item_type, kind in _CALL_KINDS.items()}
_RESULT_TYPES = frozenset({"function_call_output", "custom_tool_call_output"})


class Responses(Dialect):
    name = "responses"
    path = "/responses"
    shape = ResponsesRequest
    answer_type = ResponsesAnswer
    token_cap_field = "max_output_tokens"
    history_field = "input"
    result_id_field = "call_id"
    result_field = "output"
    part_fields = ("content", "output")
    text_part_type = "input_text"
    calls_are_items = True
    blank_reasoning = " "

    def with_defaults(self, request: JSON, defaults: JSON) -> JSON:
        cap = defaults.get("max_completion_tokens") or defaults.get("max_tokens")
        if cap and not request.get("max_output_tokens"):
            request = {**request, "max_output_tokens": cap}
        effort = "none" if CHAT.thinking(defaults) is False else defaults.get("reasoning_effort")
        if effort and self.thinking(request) is None:
            request = _with_effort(request, effort)
        chat_only = ("max_completion_tokens", "max_tokens", "thinking", "reasoning_effort")
        return super().with_defaults(request, without(defaults, *chat_only))

    def call_ids(self, item: JSON) -> Sequence[str]:
        kind = item.get("type")
        is_call = kind in _CALL_KINDS or (kind == "tool_search_call" and _is_clients_own(item))
        return (item["call_id"],) if is_call else ()

    def with_call_ids(self, item: JSON, ids: Sequence[str]) -> JSON:
        return {**item, "call_id": ids[0]}

    def flat_calls(self, history: list[JSON]) -> list[JSON]:
        calls = (item for item in history if item.get("type") in _CALL_KINDS)
        return [{**call, "type": _CALL_KINDS[call["type"]]} for call in calls]

    def edit_calls(self, item: JSON, edit: Callable[[JSON], JSON]) -> JSON:
        if item.get("type") not in _CALL_KINDS:
            return item
        edited = edit(*self.flat_calls([item]))
        return {**edited, "type": _CALL_TYPES[edited["type"]]}

    def result_id(self, item: JSON) -> str | None:
        kind = item.get("type")
        is_result = kind in _RESULT_TYPES or (
            kind == "tool_search_output" and _is_clients_own(item)
        )
        return item.get("call_id") or "" if is_result else None

    def result(self, call_id: str, text: str) -> JSON:
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def is_by_model(self, item: JSON) -> bool:
        return _is_reasoning(item) or item.get("role") == "assistant" or bool(self.call_ids(item))

    def turns(self, history: list[JSON]) -> Iterator[AssistantTurn]:
        turns: list[tuple[int, list[str], list[str]]] = []
        is_open = is_reasoning = False
        for position, item in enumerate(history):
            reasons = item.get("type") == "reasoning"
            ids = () if reasons else self.call_ids(item)
            if reasons or ids or item.get("role") == "assistant":
                # Reasoning that follows text or a call begins the next turn.
                if not is_open or (reasons and not is_reasoning):
                    turns.append((position, [], []))
                is_open, is_reasoning = True, reasons
                _, call_ids, thoughts = turns[-1]
                call_ids += ids
                if reasons and (thought := text_of(item.get("content"))):
                    thoughts.append(thought)
            elif "role" in item or self.result_id(item) is not None:
                is_open = False
        return (
            AssistantTurn(start, ids, "\n".join(thoughts) or None) for start, ids, thoughts in turns
        )

    def with_reasoning(self, history: list[JSON], texts: dict[int, str]) -> list[JSON]:
        edited = []
        for position, item in enumerate(history):
            if position in texts:
                content = [{"type": "reasoning_text", "text": texts[position]}]
                if _is_reasoning(item):
                    item = {**item, "content": content}
                else:
                    edited.append({"type": "reasoning", "summary": [], "content": content})
            edited.append(item)
        return edited

    def flat_tool(self, tool: JSON) -> JSON:
        return tool

    def wire_tool(self, flat: JSON) -> JSON:
        return flat

    def output_format(self, request: JSON) -> JSON:
        return (request.get("text") or {}).get("format") or {}

    def thinking(self, request: JSON) -> bool | None:
        effort = (request.get("reasoning") or {}).get("effort")
        return None if effort is None else bool(effort != "none")

    def without_thinking(self, request: JSON) -> JSON:
        return _with_effort(request, "none")


def _is_clients_own(search: JSON) -> bool:
    return bool(search.get("call_id")) and search.get("execution") != "server"


def _is_reasoning(item: JSON) -> bool:
    return item.get("type") == "reasoning"


def _with_effort(request: JSON, effort: str) -> JSON:
    return {**request, "reasoning": {**(request.get("reasoning") or {}), "effort": effort}}


RESPONSES = Responses()
