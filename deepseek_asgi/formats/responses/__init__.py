"""The Responses format, `/responses`."""

from collections.abc import Callable, Sequence

from deepseek_asgi.formats import sse
from deepseek_asgi.formats.base import AssistantTurn, Dialect, Output, ToolCall
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.chat.thinking import OWN_IN_RESPONSES, foreign_switch
from deepseek_asgi.formats.chat.tool_calls import arguments_text
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.formats.responses import compaction, output, shapes
from deepseek_asgi.formats.responses.reply import ResponsesReply
from deepseek_asgi.formats.shapes import batch_of

# From the type of a call's item to the type of its tool, and back.
_TOOL_TYPES = {"function_call": "function", "custom_tool_call": "custom"}
_ITEM_TYPES = {tool_type: item_type for item_type, tool_type in _TOOL_TYPES.items()}
_RESULT_TYPES = frozenset({"function_call_output", "custom_tool_call_output"})


class Responses(Dialect):
    """The Responses format."""

    name = "responses"
    path = "/responses"
    request_shape = shapes.ResponsesRequest
    reply_shape = shapes.Response
    batch_shape = batch_of(shapes.Event)
    reply_builder = ResponsesReply
    token_cap_field = "max_output_tokens"
    frame = staticmethod(sse.frame_named)
    end_of_stream = b""
    history_field = "input"
    result_id_field = "call_id"
    result_field = "output"
    part_fields = ("content", "output")
    text_part_type = "input_text"
    own_text_types = ("input_text", "output_text", "reasoning_text")
    calls_are_items = True
    blank_reasoning = " "

    def with_defaults(self, request: JSON, defaults: JSON) -> JSON:
        cap = defaults.get("max_completion_tokens") or defaults.get("max_tokens")
        if cap and not request.get("max_output_tokens"):
            request = {**request, "max_output_tokens": cap}
        effort = defaults.get("reasoning_effort")
        if CHAT.thinking(defaults) is False:
            effort = "none"
        has_switch = self.thinking(request) is not None or foreign_switch(request, OWN_IN_RESPONSES)
        if effort and not has_switch:
            request = _with_effort(request, effort)
        chat_only = ("max_completion_tokens", "max_tokens", "thinking", "reasoning_effort")
        return super().with_defaults(request, without(defaults, *chat_only))

    def read_output(self, items: list[JSON]) -> Output:
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        texts = [part.get("text") or part.get("refusal") or "" for part in parts]
        summaries = [compaction.readable_summary(item) for item in items]
        reasoning = [text_of(item.get("content"), "") for item in items if _is_reasoning(item)]
        calls = [_tool_call(item) for item in items if item["type"] in output.CALL_TYPES]
        return Output("".join(summaries + texts), "".join(reasoning), calls)

    def call_ids(self, item: JSON) -> Sequence[str]:
        kind = item.get("type")
        if kind in _TOOL_TYPES or (kind == "tool_search_call" and _is_run_by_client(item)):
            return (item["call_id"],)
        return ()

    def with_call_ids(self, item: JSON, ids: Sequence[str]) -> JSON:
        return {**item, "call_id": ids[0]}

    def flat_calls(self, history: list[JSON]) -> list[JSON]:
        calls = (item for item in history if item.get("type") in _TOOL_TYPES)
        return [{**call, "type": _TOOL_TYPES[call["type"]]} for call in calls]

    def edit_calls(self, item: JSON, edit: Callable[[JSON], JSON]) -> JSON:
        if item.get("type") not in _TOOL_TYPES:
            return item
        [flat] = self.flat_calls([item])
        edited = edit(flat)
        return {**edited, "type": _ITEM_TYPES[edited["type"]]}

    def result_id(self, item: JSON) -> str | None:
        kind = item.get("type")
        if kind in _RESULT_TYPES or (kind == "tool_search_output" and _is_run_by_client(item)):
            return item.get("call_id") or ""
        return None

    def result(self, call_id: str, text: str) -> JSON:
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def is_by_model(self, item: JSON) -> bool:
        return _is_reasoning(item) or item.get("role") == "assistant" or bool(self.call_ids(item))

    def turns(self, history: list[JSON]) -> list[AssistantTurn]:
        # For each turn: its start, its call ids and its pieces of reasoning.
        turns: list[tuple[int, list[str], list[str]]] = []
        is_turn_open = False
        follows_reasoning = False
        for position, item in enumerate(history):
            is_reasoning = item.get("type") == "reasoning"
            ids = self.call_ids(item)
            if not (is_reasoning or ids or item.get("role") == "assistant"):
                if "role" in item or self.result_id(item) is not None:
                    is_turn_open = False
                continue
            # Reasoning that follows text or a call begins the next turn.
            if not is_turn_open or (is_reasoning and not follows_reasoning):
                turns.append((position, [], []))
            is_turn_open = True
            follows_reasoning = is_reasoning
            _, call_ids, pieces = turns[-1]
            call_ids += ids
            if is_reasoning:
                pieces.append(text_of(item.get("content")))
        return [
            AssistantTurn(start, call_ids, "\n".join(filter(None, pieces)) or None)
            for start, call_ids, pieces in turns
        ]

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
        text = request.get("text") or {}
        return text.get("format") or {}

    def thinking(self, request: JSON) -> bool | None:
        reasoning = request.get("reasoning") or {}
        if reasoning.get("effort") is None:
            return None
        return bool(reasoning["effort"] != "none")

    def without_thinking(self, request: JSON) -> JSON:
        return _with_effort(request, "none")

    def final_text(self, reply: JSON) -> str | None:
        return output.final_text(reply)

    def with_final_text(self, reply: JSON, text: str) -> JSON:
        return output.with_final_text(reply, text)


def _tool_call(item: JSON) -> ToolCall:
    # A tool search has no name, and its arguments are an object.
    arguments = arguments_text(item.get("input") or item.get("arguments") or "")
    return ToolCall(item.get("call_id") or "", item.get("name") or "tool_search", arguments)


def _is_run_by_client(tool_search: JSON) -> bool:
    return bool(tool_search.get("call_id")) and tool_search.get("execution") != "server"


def _is_reasoning(item: JSON) -> bool:
    return item.get("type") == "reasoning"


def _with_effort(request: JSON, effort: str) -> JSON:
    reasoning = request.get("reasoning") or {}
    return {**request, "reasoning": {**reasoning, "effort": effort}}


RESPONSES = Responses()
