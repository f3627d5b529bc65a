"""A response and its events, in the shape that OpenAI specifies."""

import secrets
from functools import partial

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats import sse
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.reply import Answer, Reader
from deepseek_asgi.formats.responses.reader import ResponsesReader
from deepseek_asgi.formats.tool_view import ToolView

# A response repeats these settings. The client gets its own back, not our repaired ones.
_ECHOED = (
    *("instructions", "previous_response_id", "metadata", "tool_choice", "parallel_tool_calls"),
    *("max_output_tokens", "top_p", "user", "safety_identifier", "prompt_cache_key"),
    *("truncation", "max_tool_calls"),
)


class ResponsesAnswer(Answer):
    def __init__(self, request: JSON, tools: ToolView) -> None:
        super().__init__(request, tools)
        self.id = "resp_" + secrets.token_hex(24)
        self._start_part(0)
        self._events_sent = 0
        self._is_stored = request.get("store") is not False

    def _start_part(self, part: int) -> Reader:
        self._reader = ResponsesReader(self.tools, partial(_with_own_fields, self.request, self.id))
        return self._reader

    def outputs(self) -> list[list[JSON]]:
        return [self._reader.response["output"]] if self._reader.response else []

    def mark_stored(self, stored_id: str | None) -> None:
        self._is_stored = stored_id is not None

    def reply(self) -> JSON:
        response = {**(self._reader.response or {}), "store": self._is_stored}
        if usage := self.usage():
            cache = {"cached_tokens": 0, "cache_write_tokens": 0}
            response["usage"] = usage | {
                "input_tokens_details": cache | (usage.get("input_tokens_details") or {}),
                "output_tokens_details": {"reasoning_tokens": 0}
                | (usage.get("output_tokens_details") or {}),
            }
        return response

    def closing_events(self) -> list[JSON]:
        return [{**self._reader.ending, "response": self.reply()}]

    def frame(self, events: list[JSON], *, last: bool = False) -> bytes:
        for number, event in enumerate(events, self._events_sent):
            event["sequence_number"] = number
        self._events_sent += len(events)
        return sse.frame_named(events)

    @staticmethod
    def error_event(error: GatewayError) -> JSON:
        # The specification's fields, and beside them the nested object on which the SDK raises.
        envelope = error.envelope()
        return {**envelope["error"], "type": "error", **envelope}


def _with_own_fields(request: JSON, response_id: str, response: JSON) -> JSON:
    echoed = {field: request[field] for field in _ECHOED if request.get(field) is not None}
    text = (response.get("text") or {}) | (request.get("text") or {})
    response = {"error": None, "incomplete_details": None, "instructions": None} | response
    response |= {
        **echoed,
        "id": response_id,
        "store": request.get("store") is not False,
        "tools": [_echo_tool(tool) for tool in request.get("tools") or ()],
        "text": {field: value for field, value in text.items() if value is not None},
    }
    # The specification has no null for these.
    return without(response, *(key for key in ("usage", "user") if not response.get(key)))


def _echo_tool(tool: JSON) -> JSON:
    return {"parameters": None, "strict": None, **tool} if tool["type"] == "function" else tool
