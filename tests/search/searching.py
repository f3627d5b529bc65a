"""A DeepSeek with web search, as its guide to web tools describes it. No recording backs this."""

import json
import re
from dataclasses import dataclass

from deepseek_asgi.testing import Reply
from deepseek_asgi.testing.script import default_reply
from tests.support.judge import refusal

TOOL = {"type": "deepseek_web_search"}
URL = "https://example.com/iceland"
CITED = "冰岛 has 394,000 people"
# The emoji is one code point, two UTF-16 units and four bytes.
TEXT = f"\n🌋 {CITED}."
FAILURE = "The model failed to generate a complete response. Please retry."

SOURCE = {"type": "url", "url": URL, "title": "Iceland", "snippet": "394,000", "site_icon": None}
QUERY = {"type": "search", "queries": ["Iceland population"]}
OPEN_PAGE = {"type": "open_page", "url": URL}
PAGE_ERROR = {"status": "failed", "error": {"code": "unavailable"}}
_SEARCHES = {"server_tool_use": {"tool_search": 1, "tool_fetch": 0, "tool_image_search": 0}}
_KNOWN_ITEMS = ("message", "reasoning", "web_search_call", "function_call", "function_call_output")


def judge(request):
    """For `Simulator.judge`. DeepSeek's validator lacks the search, and is shown all the rest."""
    body = request.body
    message = None
    if declares_search(body):
        is_chat = "messages" in body
        message = _tools_refusal(body) or (_chat_refusal if is_chat else _responses_refusal)(body)
        body = {field: value for field, value in body.items() if field != "tools"}
    message = message or refusal(request.path, body)
    return Reply(message, status=400) if message else None


def declares_search(body):
    return any(tool["type"] == TOOL["type"] for tool in body.get("tools") or ())


def _tools_refusal(body):
    types = [tool["type"] for tool in body["tools"]]
    if body["model"] != "deepseek-flash":
        return "only deepseek-flash has `deepseek_web_search`"
    if types.count(TOOL["type"]) > 1:
        return "tools: `deepseek_web_search` can only be declared once"
    if not all(each.startswith("deepseek_") for each in types):
        return "tools: other tools cannot be used together with `deepseek_web_search`"
    for field in ("allowed_domains", "blocked_domains", "user_location"):
        if any(field in tool for tool in body["tools"]):
            return f"tools: `{field}` is not supported by `deepseek_web_search`"
    if isinstance(body.get("tool_choice"), dict):
        return "tool_choice: `deepseek_web_search` cannot be forced"
    return None


def _refusal_of_fields(body, output_format, *fields):
    if output_format and output_format["type"] != "text":
        return "only a text format is supported"
    return next((f"`{field}` is not supported" for field in fields if field in body), None)


def _chat_refusal(body):
    if body["messages"][-1].get("server_tool_calls"):
        return "messages: the last `assistant` message used `deepseek_web_search`"
    fields = ("web_search_options", "logprobs", "top_logprobs")
    return _refusal_of_fields(body, body.get("response_format"), *fields)


def _responses_refusal(body):
    items = body["input"] if isinstance(body["input"], list) else [{"role": "user"}]
    if any(item.get("type", "message") not in _KNOWN_ITEMS for item in items):
        return "input: unknown item type"
    if items[-1].get("role") == "assistant" or items[-1].get("type") == "reasoning":
        return "input: continuing a reply is not supported"
    fields = ("top_logprobs", "previous_response_id", "conversation")
    return _refusal_of_fields(body, body.get("text", {}).get("format"), *fields)


@dataclass
class Search:
    """For `Simulator.answer`: a search and a page that fails to open, at once, and then `text`."""

    text: str = TEXT
    # Whether the generation fails under HTTP 200, and whether before the calls have ended.
    fails: bool = False
    fails_early: bool = False

    def __call__(self, request):
        body = request.body
        if not declares_search(body):
            return default_reply(request)
        writer = _Chat(self) if "messages" in body else _Response(self, body)
        if not body.get("stream"):
            return Reply(body=b"\n\n" + json.dumps(writer.whole()).encode())
        return Reply(body="".join([": keep-alive\n\n", *writer.frames()]).encode())

    def words(self):
        return re.findall(r"\s+|\S+", self.text)

    def citations(self):
        if CITED not in self.text:
            return []
        start = self.text.index(CITED)
        span = {"start_index": start, "end_index": start + len(CITED)}
        return [{"url": URL, "title": "Iceland", **span}]


_CHAT_CALL = {"type": TOOL["type"], "kind": "deep_search", "status": "completed"}
CHAT_CALLS = [
    {**_CHAT_CALL, "index": 0, "id": "srvtoolu_ds_00", "action": QUERY, "sources": [SOURCE]},
    {**_CHAT_CALL, "index": 1, "id": "srvtoolu_ds_01", "action": OPEN_PAGE, **PAGE_ERROR},
]
STEPS = [{"index": 0, "reasoning_content": "Look it up.", "calls": CHAT_CALLS}]


class _Chat:
    def __init__(self, search):
        self.search = search
        self.head = {"id": "a-uuid", "created": 1, "model": "deepseek-flash"}
        self.usage = {"prompt_tokens": 900, "completion_tokens": 70, "total_tokens": 970}
        self.usage |= _SEARCHES
        self.failure = {"error": {"message": FAILURE, "type": "api_error"}, "usage": self.usage}
        self.closing = {"server_tool_calls": STEPS}
        if search.citations():
            self.closing["annotations"] = [
                {"type": "url_citation", "url_citation": each} for each in search.citations()
            ]

    def whole(self):
        if self.search.fails:
            return self.failure
        message = {"role": "assistant", "reasoning_content": "Enough.", "content": self.search.text}
        choice = {"index": 0, "message": message | self.closing, "finish_reason": "stop"}
        return {**self.head, "object": "chat.completion", "choices": [choice], "usage": self.usage}

    def frames(self):
        chunks = [self._chunk({"role": "assistant", "content": None, "reasoning_content": ""})]
        chunks.append(self._chunk({"reasoning_content": "Look it up."}))
        events = [{"type": "step_reasoning_done"}]
        for kind in ("call_started", "call_completed"):
            events += [{"type": kind, "call": call} for call in CHAT_CALLS]
        chunks += [self._chunk({}, server_tool_event={**each, "step": 0}) for each in events]
        chunks.append(self._chunk({"reasoning_content": "Enough."}))
        chunks += [self._chunk({"content": word}) for word in self.search.words()]
        if self.search.fails:
            chunks.append({**self._chunk({}), "choices": [], **self.failure})
        else:
            chunks.append(self._chunk(self.closing, finish_reason="stop") | {"usage": self.usage})
        frames = [f"data: {json.dumps(chunk)}\n\n" for chunk in chunks]
        return frames if self.search.fails else [*frames, "data: [DONE]\n\n"]

    def _chunk(self, delta, **fields):
        choice = {"index": 0, "delta": delta, "finish_reason": None, **fields}
        return {**self.head, "object": "chat.completion.chunk", "choices": [choice]}


_CALL_ITEM = {"type": "web_search_call", "kind": "deep_search", "status": "completed"}
CALL_ITEMS = [
    {**_CALL_ITEM, "id": "srvtoolu_ds_00", "action": QUERY | {"sources": [SOURCE]}},
    {**_CALL_ITEM, "id": "srvtoolu_ds_01", "action": OPEN_PAGE, **PAGE_ERROR},
]


class _Response:
    def __init__(self, search, request):
        self.search = search
        self.head = {"id": "a-uuid", "object": "response", "created_at": 1, "store": False}
        self.head |= {"model": "deepseek-flash", "tools": request["tools"], "tool_choice": "auto"}
        thought = {"type": "reasoning_text", "text": "Look it up."}
        self.reasoning = {"type": "reasoning", "id": "r-uuid", "summary": [], "content": [thought]}
        annotations = [{"type": "url_citation", **each} for each in search.citations()]
        self.part = {"type": "output_text", "text": search.text, "annotations": annotations}
        self.message = {"type": "message", "id": "m-uuid", "role": "assistant"}
        self.message |= {"status": "completed", "content": [self.part]}

    def whole(self):
        usage = {"input_tokens": 900, "output_tokens": 70, "total_tokens": 970, **_SEARCHES}
        output = [self.reasoning, *CALL_ITEMS, self.message]
        response = {**self.head, "status": "completed", "output": output, "usage": usage}
        if self.search.fails:
            response |= {"status": "failed", "error": {"code": "server_error", "message": FAILURE}}
        return response

    def frames(self):
        opened = {**self.head, "status": "in_progress", "output": []}
        events = [("created", {"response": opened}), ("in_progress", {"response": opened})]
        events += [*self._reasoning_events(), *self._call_openings()]
        if not self.search.fails_early:
            events += [*self._call_endings(), *self._message_events()]
        events.append((self.whole()["status"], {"response": self.whole()}))
        for number, (kind, fields) in enumerate(events):
            event = {"type": f"response.{kind}", "sequence_number": number, **fields}
            yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"

    def _reasoning_events(self):
        place = {"output_index": 0, "item_id": "r-uuid", "content_index": 0}
        yield "output_item.added", {"output_index": 0, "item": self.reasoning | {"content": []}}
        yield "reasoning_text.delta", {**place, "delta": "Look it up."}
        yield "reasoning_text.done", {**place, "text": "Look it up."}
        yield "output_item.done", {"output_index": 0, "item": self.reasoning}

    def _call_openings(self):
        for index, (item, action) in enumerate(zip(CALL_ITEMS, (QUERY, OPEN_PAGE), strict=True), 1):
            opened = {**_CALL_ITEM, "id": item["id"], "status": "in_progress", "action": action}
            yield "output_item.added", {"output_index": index, "item": opened}
            for step in ("in_progress", "searching"):
                yield f"web_search_call.{step}", {"output_index": index, "item_id": item["id"]}

    def _call_endings(self):
        for index, item in enumerate(CALL_ITEMS, 1):
            yield "web_search_call.completed", {"output_index": index, "item_id": item["id"]}
            yield "output_item.done", {"output_index": index, "item": item}

    def _message_events(self):
        place = {"output_index": 3, "item_id": "m-uuid", "content_index": 0}
        opened = self.message | {"status": "in_progress", "content": []}
        yield "output_item.added", {"output_index": 3, "item": opened}
        yield "content_part.added", {**place, "part": self.part | {"text": "", "annotations": []}}
        for word in self.search.words():
            yield "output_text.delta", {**place, "delta": word}
        for index, each in enumerate(self.part["annotations"]):
            fields = {"annotation_index": index, "annotation": each}
            yield "output_text.annotation.added", place | fields
        if self.search.fails:
            return
        yield "output_text.done", {**place, "text": self.search.text}
        yield "content_part.done", {**place, "part": self.part}
        yield "output_item.done", {"output_index": 3, "item": self.message}
