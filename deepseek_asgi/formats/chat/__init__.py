"""The words of `/chat/completions`."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

from deepseek_asgi.formats import shapes
from deepseek_asgi.formats.base import AssistantTurn, Dialect
from deepseek_asgi.formats.chat.reply import ChatAnswer
from deepseek_asgi.formats.codec import JSON, encode, plain, without

_NESTED_KINDS = ("function", "custom", "allowed_tools", "json_schema")


class Chat(Dialect):
    name = "chat"
    path = "/chat/completions"
    shape = shapes.ChatRequest
    answer_type = ChatAnswer
    token_cap_field = "max_tokens"
    history_field = "messages"
    result_id_field = "tool_call_id"
    result_field = "content"
    part_fields = ("content",)
    text_part_type = "text"
    calls_are_items = False
    blank_reasoning = ""

    def with_defaults(self, request: JSON, defaults: JSON) -> JSON:
        if self.thinking(request) is not None:
            defaults = without(defaults, "thinking", "reasoning_effort")
        if request.get("max_tokens") is not None:
            defaults = without(defaults, "max_completion_tokens")
        return super().with_defaults(request, defaults)

    def call_ids(self, item: JSON) -> Sequence[str]:
        calls = item.get("tool_calls")
        return [call["id"] for call in calls] if calls and item["role"] == "assistant" else ()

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
            if (edited := edit(flat)) is not flat:
                call = without(call, "function", "custom") | self.wire_tool(edited)
            calls.append(call)
        return {**item, "tool_calls": calls}

    def result_id(self, item: JSON) -> str | None:
        return item.get("tool_call_id") or "" if item["role"] == "tool" else None

    def result(self, call_id: str, text: str) -> JSON:
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def turns(self, history: list[JSON]) -> Iterator[AssistantTurn]:
        legacy = legacy_call_ids(history)
        for position, message in enumerate(history):
            if message["role"] == "assistant":
                ids = [legacy[position]] if position in legacy else self.call_ids(message)
                yield AssistantTurn(position, ids, message.get("reasoning_content"))

    def with_reasoning(self, history: list[JSON], texts: dict[int, str]) -> list[JSON]:
        return [
            {**message, "reasoning_content": texts[position]} if position in texts else message
            for position, message in enumerate(history)
        ]

    def flat_tool(self, tool: JSON) -> JSON:
        kind = tool["type"]
        is_nested = kind in _NESTED_KINDS and isinstance(tool.get(kind), dict)
        return {**tool[kind], "type": kind} if is_nested else tool

    def wire_tool(self, flat: JSON) -> JSON:
        kind = flat["type"]
        return {"type": kind, kind: without(flat, "type")} if kind in _NESTED_KINDS else flat

    def output_format(self, request: JSON) -> JSON:
        wanted = request.get("response_format")
        return self.flat_tool(wanted) if wanted else {}

    def thinking(self, request: JSON) -> bool | None:
        thinking = request.get("thinking")
        if isinstance(thinking, dict):
            return bool(thinking.get("type") != "disabled")
        if thinking is not None:
            return bool(thinking)
        effort = request.get("reasoning_effort")
        return None if effort is None else bool(effort != "none")

    def without_thinking(self, request: JSON) -> JSON:
        return {**request, "thinking": {"type": "disabled"}}


def _flat_call(call: JSON) -> JSON:
    # A call without a type stays without one, for `call-shape` to find.
    return {**call[call.get("type", "function")], "type": call.get("type")}


def legacy_call_ids(history: list[JSON]) -> dict[int, str]:
    """Ids for each `function_call`, which has none, by position.

    Each stands for all that led to the call, so it is the same whenever the turn comes back, and
    another conversation never gets this one's reasoning.
    """
    if not any(message.get("function_call") for message in history):
        return {}
    ids, so_far = {}, hashlib.sha256()
    for position, message in enumerate(history):
        call = message.get("function_call") or {}
        said = [
            message["role"],
            plain(message.get("content")) or "",
            call.get("name"),
            call.get("arguments"),
        ]
        so_far.update(encode(said))
        if call and not message.get("tool_calls"):
            ids[position] = "call_" + so_far.hexdigest()[:24]
    return ids


CHAT = Chat()
