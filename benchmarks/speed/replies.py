"""What the mock upstream says, in DeepSeek's two formats."""

from typing import Any, NamedTuple

from msgspec.json import encode

from benchmarks.speed import MODEL

JSON = dict[str, Any]

_WORDS = (
    *(" the", " stream", " of", " tokens", ","),
    *(" naïve", " 你好", ' "quoted"', ".\n", " gateway"),
)
_ID = "5f0c9a52-7b1e-4c8d-9a36-2e41d7c0b8f3"
_CREATED = 1790000000
_PROMPT_TOKENS = 12
WHOLE_REPLY_TOKENS = 5


class Script(NamedTuple):
    """A stream's events: those before the text, one for each token, and those after."""

    opening: list[bytes]
    deltas: list[bytes]
    closing: list[bytes]


def tokens(count: int) -> list[str]:
    """Each is numbered, so that one that is lost, repeated or moved shows."""
    return [f"{_WORDS[position % len(_WORDS)]}{position}" for position in range(count)]


def chat_reply(text: str) -> bytes:
    message = {"role": "assistant", "content": text}
    return encode(_completion("chat.completion", {"message": message}, WHOLE_REPLY_TOKENS))


def chat_script(count: int) -> Script:
    def event(delta: JSON, total: int | None = None) -> bytes:
        chunk = _completion("chat.completion.chunk", {"delta": delta}, total)
        return b"data: %s\n\n" % encode(chunk)

    deltas = [{"content": token} for token in tokens(count)]
    deltas[0] = {"role": "assistant", **deltas[0]}
    closing = [event({"content": ""}, count), b"data: [DONE]\n\n"]
    return Script([], [event(delta) for delta in deltas], closing)


def _completion(kind: str, text: JSON, total: int | None) -> JSON:
    completion = {
        "id": _ID,
        "object": kind,
        "created": _CREATED,
        "model": MODEL,
        "system_fingerprint": "fp_ffc7281d48_prod0820_fp8_kvcache",
        "choices": [
            {"index": 0, **text, "logprobs": None, "finish_reason": "stop" if total else None}
        ],
    }
    if total:
        completion["usage"] = {
            "prompt_tokens": _PROMPT_TOKENS,
            "completion_tokens": total,
            "total_tokens": _PROMPT_TOKENS + total,
            "prompt_tokens_details": {"cached_tokens": 0},
            "prompt_cache_hit_tokens": 0,
            "prompt_cache_miss_tokens": _PROMPT_TOKENS,
        }
    return completion


def responses_reply(text: str) -> bytes:
    return encode(_finished_response(text, WHOLE_REPLY_TOKENS))


def responses_script(count: int) -> Script:
    text = "".join(tokens(count))
    place = {"output_index": 0, "item_id": _ID, "content_index": 0}
    announced = _message(text) | {"content": [], "status": "in_progress"}
    opening = [
        ("created", {"response": _response()}),
        ("in_progress", {"response": _response()}),
        ("output_item.added", {"output_index": 0, "item": announced}),
        ("content_part.added", {**place, "part": _part("")}),
    ]
    deltas = [("output_text.delta", {**place, "delta": token}) for token in tokens(count)]
    closing = [
        ("output_text.done", {**place, "text": text}),
        ("content_part.done", {**place, "part": _part(text)}),
        ("output_item.done", {"output_index": 0, "item": _message(text)}),
        ("completed", {"response": _finished_response(text, count)}),
    ]
    events = []
    for number, (kind, fields) in enumerate(opening + deltas + closing):
        event = {"type": f"response.{kind}", **fields, "sequence_number": number}
        events.append(b"event: response.%s\ndata: %s\n\n" % (kind.encode(), encode(event)))
    start, end = len(opening), len(opening) + count
    return Script(events[:start], events[start:end], events[end:])


def _part(text: str) -> JSON:
    return {"type": "output_text", "text": text, "annotations": []}


def _message(text: str) -> JSON:
    head = {"type": "message", "id": _ID, "role": "assistant", "status": "completed"}
    return {**head, "content": [_part(text)]}


def _response() -> JSON:
    return {
        "id": _ID,
        "object": "response",
        "created_at": _CREATED,
        "model": MODEL,
        "status": "in_progress",
        **dict.fromkeys(("error", "incomplete_details", "instructions", "usage", "user")),
        "output": [],
        "metadata": {},
        "parallel_tool_calls": True,
        "store": False,
        "temperature": 1.0,
        "top_p": 1.0,
        "text": {"format": {"type": "text"}, "verbosity": None},
        "tool_choice": "auto",
        "tools": [],
    }


def _finished_response(text: str, total: int) -> JSON:
    usage = {
        "input_tokens": _PROMPT_TOKENS,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": total,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": _PROMPT_TOKENS + total,
    }
    return _response() | {"status": "completed", "output": [_message(text)], "usage": usage}
