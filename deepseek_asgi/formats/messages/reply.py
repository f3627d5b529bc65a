"""Translates a whole chat completion into a message. `stream.py` builds on the same functions."""

import secrets

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.chat.tool_calls import arguments_text
from deepseek_asgi.formats.codec import JSON, parse
from deepseek_asgi.formats.endings import FILTERED
from deepseek_asgi.formats.messages.search import Searches, steps_in
from deepseek_asgi.formats.tokens import Tokens

_CUT_OFF = {"length": "max_tokens", FILTERED: "refusal"}


class MessageWriter:
    """Writes the answer to one request. It keeps nothing of the request's history."""

    def __init__(self, request: JSON) -> None:
        self.id = "msg_" + secrets.token_hex(16)
        # Claude Code drops its earlier thinking if a reply names another model than it asked for.
        self._model = request["model"]
        self._stop_sequences = request.get("stop_sequences") or ()

    def opening(self) -> JSON:
        """Return the message as it is before any of the answer."""
        return {
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": usage_fields({}),
        }

    def whole(self, completion: JSON, usage: JSON) -> JSON:
        """Return the message for a chat completion, which has used `usage`."""
        choice = completion["choices"][0]
        calls = choice["message"].get("tool_calls") or []
        content = self._blocks_before_calls(choice["message"])
        for call in calls:
            arguments = arguments_text(call["function"].get("arguments"))
            content.append({**tool_use(call), "input": tool_input(arguments, choice)})
        ending = self.ending(choice, has_calls=bool(calls))
        return {**self.opening(), "content": content, **ending, "usage": usage_fields(usage)}

    def _blocks_before_calls(self, message: JSON) -> list[JSON]:
        searches = Searches()
        blocks = []
        for step in steps_in(message):
            blocks += self._thinking(step)
            for call in step.get("calls") or ():
                blocks += searches.blocks(call)
        blocks += self._thinking(message)
        text = (message.get("content") or "") + (message.get("refusal") or "")
        if text:
            blocks.append({"type": "text", "text": text})
            if citations := searches.citations(message):
                blocks[-1]["citations"] = citations
        return blocks

    def _thinking(self, holder: JSON) -> list[JSON]:
        text = holder.get("reasoning_content")
        # Clients send back only thinking that has a signature. Ours is not checked.
        return [{"type": "thinking", "thinking": text, "signature": self.id}] if text else []

    def ending(self, choice: JSON, has_calls: bool) -> JSON:
        """Return the fields that say why a choice has ended."""
        normal_end = "tool_use" if has_calls else "end_turn"
        reason = _CUT_OFF.get(choice["finish_reason"], normal_end)
        # vLLM and SGLang say which stop string ended an answer. DeepSeek doesn't.
        matched = choice.get("stop_reason") or choice.get("matched_stop")
        if reason == "end_turn" and matched in self._stop_sequences:
            return {"stop_reason": "stop_sequence", "stop_sequence": matched}
        return {"stop_reason": reason, "stop_sequence": None}


def tool_use(call: JSON) -> JSON:
    """Return the block for a call, or for its first piece, with no input yet."""
    return {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": {}}


def tool_input(arguments: str, choice: JSON) -> JSON:
    """Return a call's input. It is empty if the choice's stop reason says that it was cut off."""
    value = parse(arguments.strip() or "{}")
    if isinstance(value, dict):
        return value
    if choice["finish_reason"] in _CUT_OFF:
        return {}
    message = "The model called a tool with arguments that are not a JSON object."
    raise GatewayError(502, message, code="unusable_answer").forbid_retry()


def usage_fields(usage: JSON) -> JSON:
    """Translate chat's `usage`. Anthropic counts cache reads apart from the input."""
    tokens = Tokens.read(usage)
    fields: JSON = {
        "input_tokens": max(tokens.prompt - tokens.cache_hit, 0),
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": tokens.cache_hit,
        "output_tokens": tokens.completion,
    }
    if tokens.reasoning:
        fields["output_tokens_details"] = {"thinking_tokens": tokens.reasoning}
    match usage:
        case {"server_tool_use": {"tool_search": int(searches), "tool_fetch": int(fetches)}}:
            counts = {"web_search_requests": searches, "web_fetch_requests": fetches}
            fields["server_tool_use"] = counts
    if usage.get("estimated"):
        fields["estimated"] = True
    return fields
