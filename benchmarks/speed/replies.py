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
_CALL_ID = "call_00_Zk3vQ8mT1xLp5RbN7cYw2HdJ"
WHOLE_REPLY_TOKENS = 5
CALLED_TOOL = "tool_0"


class Script(NamedTuple):
    """A stream's events: those before the answer, one for each token, and those after."""

    opening: list[bytes]
    deltas: list[bytes]
    closing: list[bytes]


def tokens(count: int) -> list[str]:
    """Each is numbered, so that one that is lost, repeated or moved shows."""
    return [f"{_WORDS[position % len(_WORDS)]}{position}" for position in range(count)]


def argument_pieces(count: int) -> list[str]:
    """A call's arguments, with the tokens as one long string, as when a file is written."""
    pieces = [encode(token).decode()[1:-1] for token in tokens(count)]
    pieces[0] = '{"arg_0": "' + pieces[0]
    pieces[-1] += '"}'
    return pieces


def chat_reply(text: str) -> bytes:
    message = {"role": "assistant", "content": text}
    return encode(_completion("chat.completion", {"message": message}, WHOLE_REPLY_TOKENS))


def chat_script(count: int, is_call: bool) -> Script:
    finish_reason = "tool_calls" if is_call else "stop"

    def event(delta: JSON, total: int | None = None) -> bytes:
        chunk = _completion("chat.completion.chunk", {"delta": delta}, total, finish_reason)
        return b"data: %s\n\n" % encode(chunk)

    def call_delta(**fields: object) -> JSON:
        return {"tool_calls": [{"index": 0, **fields}]}

    closing = [event({"content": ""}, count), b"data: [DONE]\n\n"]
    if is_call:
        function = {"name": CALLED_TOOL, "arguments": ""}
        opening = [
            event({"role": "assistant", "content": ""}),
            event(call_delta(id=_CALL_ID, type="function", function=function)),
        ]
        deltas = [call_delta(function={"arguments": piece}) for piece in argument_pieces(count)]
        return Script(opening, [event(delta) for delta in deltas], closing)
    deltas = [{"content": token} for token in tokens(count)]
    deltas[0] = {"role": "assistant", **deltas[0]}
    return Script([], [event(delta) for delta in deltas], closing)


def _completion(kind: str, text: JSON, total: int | None, finish_reason: str = "stop") -> JSON:
    completion = {
        "id": _ID,
        "object": kind,
        "created": _CREATED,
        "model": MODEL,
        "system_fingerprint": "fp_ffc7281d48_prod0820_fp8_kvcache",
        "choices": [
            {
                "index": 0,
                **text,
                "logprobs": None,
                "finish_reason": finish_reason if total else None,
            }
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
    return encode(_finished_response(_message(text), WHOLE_REPLY_TOKENS, []))


def responses_script(count: int, is_call: bool, tools: list[JSON]) -> Script:
    """Like DeepSeek, it echoes the tools in each event that holds the response."""
    item, item_events = _call_events(count) if is_call else _message_events(count)
    named_events = [
        ("created", {"response": _response(tools)}),
        ("in_progress", {"response": _response(tools)}),
        *item_events,
        ("output_item.done", {"output_index": 0, "item": item}),
        ("completed", {"response": _finished_response(item, count, tools)}),
    ]
    events = []
    for number, (kind, fields) in enumerate(named_events):
        event = {"type": f"response.{kind}", **fields, "sequence_number": number}
        events.append(b"event: response.%s\ndata: %s\n\n" % (kind.encode(), encode(event)))
    start = [kind.endswith(".delta") for kind, _ in named_events].index(True)
    return Script(events[:start], events[start : start + count], events[start + count :])


def _message_events(count: int) -> tuple[JSON, list[tuple[str, JSON]]]:
    text = "".join(tokens(count))
    place = {"output_index": 0, "item_id": _ID, "content_index": 0}
    announced = _message(text) | {"content": [], "status": "in_progress"}
    return _message(text), [
        ("output_item.added", {"output_index": 0, "item": announced}),
        ("content_part.added", {**place, "part": _part("")}),
        *(("output_text.delta", {**place, "delta": token}) for token in tokens(count)),
        ("output_text.done", {**place, "text": text}),
        ("content_part.done", {**place, "part": _part(text)}),
    ]


def _call_events(count: int) -> tuple[JSON, list[tuple[str, JSON]]]:
    pieces = argument_pieces(count)
    arguments = "".join(pieces)
    place = {"output_index": 0, "item_id": _ID}
    call = {"type": "function_call", "id": _ID, "call_id": _CALL_ID, "name": CALLED_TOOL}
    announced = call | {"arguments": "", "status": "in_progress"}
    return call | {"arguments": arguments, "status": "completed"}, [
        ("output_item.added", {"output_index": 0, "item": announced}),
        *(("function_call_arguments.delta", {**place, "delta": piece}) for piece in pieces),
        ("function_call_arguments.done", {**place, "arguments": arguments}),
    ]


def _part(text: str) -> JSON:
    return {"type": "output_text", "text": text, "annotations": []}


def _message(text: str) -> JSON:
    head = {"type": "message", "id": _ID, "role": "assistant", "status": "completed"}
    return {**head, "content": [_part(text)]}


def _response(tools: list[JSON]) -> JSON:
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
        "tools": tools,
    }


def _finished_response(item: JSON, total: int, tools: list[JSON]) -> JSON:
    usage = {
        "input_tokens": _PROMPT_TOKENS,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": total,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": _PROMPT_TOKENS + total,
    }
    return _response(tools) | {"status": "completed", "output": [item], "usage": usage}
