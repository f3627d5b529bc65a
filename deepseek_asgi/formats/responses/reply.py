"""A response and its events, in the shape that OpenAI specifies."""

import secrets
import time
from functools import partial

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON, without_nulls
from deepseek_asgi.formats.reply import Reader, ReplyBuilder
from deepseek_asgi.formats.responses.reader import ResponsesReader
from deepseek_asgi.formats.tool_view import ToolView

# A response repeats these settings. The client gets its own back, not our repaired ones.
_ECHOED = (
    "previous_response_id",
    "metadata",
    "tool_choice",
    "parallel_tool_calls",
    "max_output_tokens",
    "top_p",
    "user",
    "safety_identifier",
    "prompt_cache_key",
    "truncation",
    "max_tool_calls",
)
# The codes that agents act on in a failed response. OpenAI sends them, though its specification
# lists only the last.
_FAILURE_CODES = (
    "context_length_exceeded",
    "insufficient_quota",
    "server_is_overloaded",
    "rate_limit_exceeded",
)


class ResponsesReply(ReplyBuilder):
    """Builds a response. It has an id of ours, and its events are numbered anew."""

    def __init__(self, request: JSON) -> None:
        super().__init__(request)
        self.id = "resp_" + secrets.token_hex(24)
        self._with_own_fields = partial(_with_own_fields, request, self.id, int(time.time()))
        self._events_sent = 0
        self._is_stored = request.get("store") is not False

    def begin(self, tools: ToolView, choice_count: int) -> None:
        super().begin(tools, choice_count)
        self._latest_reader: ResponsesReader | None = None

    def _new_reader(self, choice: int) -> Reader:
        reader = ResponsesReader(self.tools, self._with_own_fields, self.keeps_partial_output)
        if self._latest_reader and self._latest_reader.has_given_events:
            reader.carry_on(self._latest_reader)
        self._latest_reader = reader
        return reader

    def outputs(self) -> list[list[JSON]]:
        if self._latest_reader and self._latest_reader.response:
            return [self._latest_reader.response["output"]]
        return []

    def written(self) -> list[list[JSON]]:
        return [self._latest_reader.written()] if self._latest_reader else []

    def finish_reasons(self) -> list[str | None]:
        return self._latest_reader.finish_reasons() if self._latest_reader else []

    def mark_stored(self, stored_id: str | None) -> None:
        self._is_stored = stored_id is not None

    def reply(self) -> JSON:
        assert self._latest_reader, "a reply follows an attempt"
        response = {**self._latest_reader.response, "store": self._is_stored}
        usage = self.usage()
        if usage:
            response["usage"] = _with_details(usage)
        return response

    def outgoing(self, events: list[JSON]) -> list[JSON]:
        for event in events:
            event["sequence_number"] = self._events_sent
            self._events_sent += 1
        return events

    def closing_events(self) -> list[JSON]:
        assert self._latest_reader, "a reply follows an attempt"
        return self.outgoing([{**self._latest_reader.final_event, "response": self.reply()}])

    def error_events(self, error: GatewayError) -> list[JSON]:
        # The specification's fields, and beside them the nested object on which the SDK raises.
        envelope = error.envelope()
        error_event = {**envelope["error"], "type": "error", **envelope}
        # Codex ignores that event, and shows the reason from this one.
        failure = {"code": _failure_code(error), "message": error.message}
        failed = self._with_own_fields({"status": "failed", "error": failure, "output": []})
        failed["store"] = False
        return self.outgoing([error_event, {"type": "response.failed", "response": failed}])


def _failure_code(error: GatewayError) -> str:
    if error.code and error.code in _FAILURE_CODES:
        return error.code
    return "invalid_prompt" if error.type == "invalid_request_error" else "server_error"


def _with_own_fields(request: JSON, response_id: str, created_at: int, upstream: JSON) -> JSON:
    response = {
        # The specification requires these, and not every server gives them.
        "object": "response",
        "created_at": created_at,
        "model": request["model"],
        "error": None,
        "incomplete_details": None,
        "metadata": {},
        "parallel_tool_calls": True,
        "temperature": request.get("temperature"),
        "tool_choice": "auto",
        "top_p": None,
        **upstream,
    }
    for field in _ECHOED:
        if request.get(field) is not None:
            response[field] = request[field]
    response["id"] = response_id
    # Never the upstream's, which may be made of a system message that the host has added.
    response["instructions"] = request.get("instructions")
    response["store"] = request.get("store") is not False
    response["tools"] = [_echo_tool(tool) for tool in request.get("tools") or ()]
    response["text"] = without_nulls((upstream.get("text") or {}) | (request.get("text") or {}))
    # The specification has no null for these.
    if not request.get("user"):
        response.pop("user", None)
    if not (response.get("usage") and isinstance(response["usage"], dict)):
        response.pop("usage", None)
    return response


def _echo_tool(tool: JSON) -> JSON:
    if tool["type"] == "function":
        return {"parameters": None, "strict": None, **tool}
    return tool


def _with_details(usage: JSON) -> JSON:
    """Return a `usage` object with the details that the specification requires."""
    details = {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    for field in details:
        if isinstance(usage.get(field), dict):
            details[field] |= usage[field]
    return usage | details
