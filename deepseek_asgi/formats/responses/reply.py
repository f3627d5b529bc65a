"""A response and its events, in the shape that OpenAI specifies."""

import time
from functools import partial

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON, without_nulls
from deepseek_asgi.formats.ids import conversation_of, new_response_id
from deepseek_asgi.formats.reply import Reader, ReplyBuilder
from deepseek_asgi.formats.responses.endings import ending_events, unfinished
from deepseek_asgi.formats.responses.reader import ResponsesReader
from deepseek_asgi.formats.tokens import Tokens
from deepseek_asgi.formats.tool_view import ToolView

_OPENING_EVENTS = ("response.created", "response.queued")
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


class ResponsesReply(ReplyBuilder):
    """Builds a response. It has an id of ours, and its events are numbered anew."""

    def __init__(self, request: JSON) -> None:
        # The reader of the output that `keep_output` has kept.
        self._kept_reader: ResponsesReader | None = None
        super().__init__(request)
        self.id = new_response_id()
        self.resume_id = self.id
        self._with_own_fields = partial(_with_own_fields, request, self.id, int(time.time()))
        self._events_sent = 0
        self._is_stored = request.get("store") is not False
        # The response, if `abort` has ended it.
        self._unfinished: JSON | None = None
        options = request.get("prompt_cache_options")
        self.comparison_id = options.get("comparison_response_id") if options else None
        self._diagnostics: JSON | None = None
        # Whether `abort` has withheld output from the client, as when `after` refuses it.
        self.is_withheld = False
        self.is_background = bool(request.get("background"))
        self.is_stream = self.is_stream or self.is_background
        # Whether a later turn can go on from it.
        self._is_kept = self._is_stored or bool(conversation_of(request))
        self.keeps_partial_output = self.is_background or (self.is_stream and self._is_kept)

    def queued(self) -> JSON:
        """Return a background response as it is before any upstream is asked."""
        return self._with_own_fields({"status": "queued", "output": []})

    def opening_events(self) -> list[JSON]:
        """Return a background response's first events, which don't wait for an upstream."""
        response = self.queued()
        self._events_sent = 2
        return [
            {"type": "response.created", "response": response, "sequence_number": 0},
            {"type": "response.queued", "response": response, "sequence_number": 1},
        ]

    def outlives_client(self) -> bool:
        return self._is_kept and self._events_sent > 0 and not self.is_background

    def abort(self, error: GatewayError, *, keeps_output: bool) -> None:
        reader = self._latest_reader
        output = reader.output_so_far() if reader else []
        self.is_withheld = bool(output) and not keeps_output
        if not keeps_output:
            output = []
        self._unfinished = unfinished(self._with_own_fields({}), error, output)
        self._is_stored = False

    def begin(self, tools: ToolView, choice_count: int) -> None:
        super().begin(tools, choice_count)
        self._latest_reader = self._kept_reader
        if self._kept_reader:
            self._readers.append(self._kept_reader)

    def keep_output(self) -> None:
        """Keep the output and usage so far. The next upstream's answer is added to them."""
        self._kept_reader = self._latest_reader

    def for_side_call(self) -> "ResponsesReply":
        """Return a reply for a call that the client doesn't see, such as that for a summary."""
        reply = ResponsesReply({**self.request, "store": False, "conversation": None})
        reply.keeps_partial_output = False
        return reply

    def _new_reader(self, choice: int) -> Reader:
        reader = ResponsesReader(self.tools, self._with_own_fields, self.keeps_partial_output)
        earlier = self._latest_reader if self.is_stream else self._kept_reader
        if earlier and earlier.has_started_stream:
            reader.continue_from(earlier)
        self._latest_reader = reader
        return reader

    def outputs(self) -> list[list[JSON]]:
        if self._unfinished:
            return [self._unfinished["output"]]
        if self._latest_reader and self._latest_reader.response:
            return [self._latest_reader.response["output"]]
        return []

    def written(self) -> list[list[JSON]]:
        return [self._latest_reader.written()] if self._latest_reader else []

    def finish_reasons(self) -> list[str | None]:
        return self._latest_reader.finish_reasons() if self._latest_reader else []

    def last_prompt_tokens(self) -> int:
        """Return the prompt tokens of the last attempt, or 0 if the upstream has not said."""
        return Tokens.read(self._latest_reader and self._latest_reader.usage).prompt

    def add_diagnostics(self, diagnostics: JSON) -> None:
        self._diagnostics = diagnostics

    def mark_stored(self, stored_id: str | None) -> None:
        self._is_stored = stored_id is not None

    def reply(self) -> JSON:
        reader = self._latest_reader
        response = self._unfinished or (reader and reader.response)
        assert response, "a reply follows an attempt"
        response = {**response, "store": self._is_stored}
        usage = self.usage()
        if usage:
            response["usage"] = _with_details(usage)
        if self._diagnostics:
            response["prompt_cache_diagnostics"] = self._diagnostics
        return response

    def outgoing(self, events: list[JSON]) -> list[JSON]:
        if self.is_background:
            events = [event for event in events if event["type"] not in _OPENING_EVENTS]
        for event in events:
            event["sequence_number"] = self._events_sent
            self._events_sent += 1
        return events

    def closing_events(self) -> list[JSON]:
        assert self._latest_reader, "a reply follows an attempt"
        return self.outgoing([{**self._latest_reader.final_event, "response": self.reply()}])

    def error_events(self, error: GatewayError) -> list[JSON]:
        failed = {**unfinished(self._with_own_fields({}), error, []), "store": False}
        return self.outgoing(ending_events(failed, error))


def _with_own_fields(request: JSON, response_id: str, created_at: int, upstream: JSON) -> JSON:
    """Return the upstream's response with our id, and with the settings that the client sent."""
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
    if request.get("reasoning"):
        # The upstream's own says what was used.
        response.setdefault("reasoning", request["reasoning"])
    response["id"] = response_id
    if request.get("background"):
        response["background"] = True
    if conversation_id := conversation_of(request):
        response["conversation"] = {"id": conversation_id}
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
    if response.get("status") in ("queued", "in_progress"):
        # As OpenAI sends it, and as the Open Responses specification requires.
        response["usage"] = None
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
