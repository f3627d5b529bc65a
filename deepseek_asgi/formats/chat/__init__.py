"""The chat completions format, `/chat/completions`."""

import hashlib
from collections.abc import Callable, Sequence

from deepseek_asgi.formats.base import AssistantTurn, Dialect, Output, ToolCall
from deepseek_asgi.formats.chat import shapes
from deepseek_asgi.formats.chat.reply import ChatReply
from deepseek_asgi.formats.chat.thinking import MODES, OWN_IN_CHAT, foreign_switch
from deepseek_asgi.formats.chat.tool_calls import arguments_text
from deepseek_asgi.formats.codec import JSON, encode, without
from deepseek_asgi.formats.shapes import batch_of

# Chat nests these under a field that is named for their type.
_NESTED_TYPES = ("function", "custom", "allowed_tools", "json_schema")


class Chat(Dialect):
    """The chat completions format."""

    name = "chat"
    path = "/chat/completions"
    request_shape = shapes.ChatRequest
    reply_shape = shapes.ChatCompletion
    batch_shape = batch_of(shapes.ChatChunk)
    reply_builder = ChatReply
    token_cap_field = "max_tokens"
    history_field = "messages"
    result_id_field = "tool_call_id"
    result_field = "content"
    part_fields = ("content",)
    text_part_type = "text"
    own_text_types = ("text",)
    calls_are_items = False
    blank_reasoning = ""

    def with_defaults(self, request: JSON, defaults: JSON) -> JSON:
        if self.thinking(request) is not None or foreign_switch(request, OWN_IN_CHAT):
            defaults = without(defaults, "thinking", "reasoning_effort")
        if request.get("max_tokens") is not None:
            defaults = without(defaults, "max_completion_tokens")
        return super().with_defaults(request, defaults)

    def read_output(self, items: list[JSON]) -> Output:
        message = items[0] if items else {}
        calls = [
            _tool_call(call["id"], call.get("custom") or call["function"])
            for call in message.get("tool_calls") or ()
        ]
        if message.get("function_call"):
            calls.append(_tool_call("", message["function_call"]))
        text = (message.get("content") or "") + (message.get("refusal") or "")
        return Output(text, message.get("reasoning_content") or "", calls)

    def is_by_model(self, item: JSON) -> bool:
        return bool(item["role"] == "assistant")

    def call_ids(self, item: JSON) -> Sequence[str]:
        calls = item.get("tool_calls")
        if not calls or item["role"] != "assistant":
            return ()
        return [call["id"] for call in calls]

    def with_call_ids(self, item: JSON, ids: Sequence[str]) -> JSON:
        calls = zip(item["tool_calls"], ids, strict=True)
        return {**item, "tool_calls": [{**call, "id": call_id} for call, call_id in calls]}

    def flat_calls(self, history: list[JSON]) -> list[JSON]:
        return [_flat_call(call) for item in history for call in item.get("tool_calls") or ()]

    def edit_calls(self, item: JSON, edit: Callable[[JSON], JSON]) -> JSON:
        if not item.get("tool_calls"):
            return item
        calls = []
        for call in item["tool_calls"]:
            flat = _flat_call(call)
            edited = edit(flat)
            if edited is not flat:
                call = without(call, "function", "custom") | self.wire_tool(edited)
            calls.append(call)
        return {**item, "tool_calls": calls}

    def result_id(self, item: JSON) -> str | None:
        if item["role"] != "tool":
            return None
        return item.get("tool_call_id") or ""

    def result(self, call_id: str, text: str) -> JSON:
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def turns(self, history: list[JSON]) -> list[AssistantTurn]:
        legacy_ids = legacy_call_ids(history)
        turns = []
        for position, message in enumerate(history):
            if message["role"] != "assistant":
                continue
            ids = [legacy_ids[position]] if position in legacy_ids else self.call_ids(message)
            turns.append(AssistantTurn(position, ids, message.get("reasoning_content")))
        return turns

    def with_reasoning(self, history: list[JSON], texts: dict[int, str]) -> list[JSON]:
        edited = list(history)
        for position, text in texts.items():
            edited[position] = {**history[position], "reasoning_content": text}
        return edited

    def flat_tool(self, tool: JSON) -> JSON:
        kind = tool["type"]
        if kind in _NESTED_TYPES and isinstance(tool.get(kind), dict):
            return {**tool[kind], "type": kind}
        return tool

    def wire_tool(self, flat: JSON) -> JSON:
        kind = flat["type"]
        if kind in _NESTED_TYPES:
            return {"type": kind, kind: without(flat, "type")}
        return flat

    def output_format(self, request: JSON) -> JSON:
        wanted = request.get("response_format")
        return self.flat_tool(wanted) if wanted else {}

    def thinking(self, request: JSON) -> bool | None:
        thinking = request.get("thinking")
        if isinstance(thinking, dict):
            thinking = thinking.get("type", thinking.get("enabled"))
            if not isinstance(thinking, str | bool):
                return True
        if isinstance(thinking, str):
            return MODES.get(thinking, True)
        if thinking is not None:
            return bool(thinking)
        effort = request.get("reasoning_effort")
        if effort is not None:
            return bool(effort != "none")
        return None

    def without_thinking(self, request: JSON) -> JSON:
        return {**request, "thinking": {"type": "disabled"}}

    def final_text(self, reply: JSON) -> str | None:
        match reply["choices"]:
            case [{"finish_reason": "stop", "message": message}, *_]:
                if not message.get("tool_calls"):
                    return message.get("content") or ""
        return None

    def with_final_text(self, reply: JSON, text: str) -> JSON:
        first, *others = reply["choices"]
        message = {**first["message"], "content": text}
        return {**reply, "choices": [{**first, "message": message}, *others]}


def _tool_call(call_id: str, function: JSON) -> ToolCall:
    arguments = function.get("input") or function.get("arguments") or ""
    return ToolCall(call_id, function.get("name") or "", arguments_text(arguments))


def _flat_call(call: JSON) -> JSON:
    # A call without a type stays without one, for the `call-shape` repair to find.
    return {**call[call.get("type", "function")], "type": call.get("type")}


def legacy_call_ids(history: list[JSON]) -> dict[int, str]:
    """Make an id for each `function_call`, which has none. The result goes by position.

    Each id is a hash of all that led to the call. So it is the same whenever the turn comes back,
    and another conversation never gets this one's reasoning.
    """
    if not any(message.get("function_call") for message in history):
        return {}
    ids = {}
    so_far = hashlib.sha256()
    for position, message in enumerate(history):
        call = message.get("function_call") or {}
        content = message.get("content") or ""
        so_far.update(encode([message["role"], content, call.get("name"), call.get("arguments")]))
        if call and not message.get("tool_calls"):
            ids[position] = "call_" + so_far.hexdigest()[:24]
    return ids


CHAT = Chat()
