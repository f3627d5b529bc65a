"""What the driver asks, in each format."""

import json
from functools import cache
from typing import Literal, NamedTuple

from msgspec.json import encode

from benchmarks.speed import MODEL
from benchmarks.speed.replies import JSON

# The mock counts these tags and echoes the counts, which shows that nothing was dropped on the way.
MESSAGE_TAG, TOOL_TAG = "@@m@@", "@@t@@"
ORDER_TAG = "@@mock:"
# How many tools an agent declares, and how many an application does.
AGENT_TOOLS, FEW_TOOLS = 30, 6
# These make bodies of about 400 KB, and of ten times that.
LARGE_TURNS, HUGE_TURNS = 66, 732

_ORDER_PLACE = "ORDER"
# Each message of a history names its conversation here, so no two conversations share one.
_NAME_PLACE = "CONVERSATION"
_CODE = '    if item["key"] != expected:  # naïve check\n        return handle(item, depth + 1)\n'


class Order(NamedTuple):
    """What the mock is to do. It travels in the last message, so it survives any gateway.

    whole  a reply that is not streamed
    burst  `events` events at once, each in an HTTP chunk of its own
    paced  `events` events, one every `gap_ms`
    timed  the same, and each says when it was sent
    hold   `events` events, then silence
    flood  the same `events` events again and again, for as long as they are read
    """

    mode: Literal["whole", "burst", "paced", "timed", "hold", "flood"]
    events: int = 0
    gap_ms: int = 0
    # How many turns of an agent's work come before the last message.
    turns: int = 0
    # The number of the conversation that those turns belong to.
    conversation: int = 0
    # How many tools a request without such turns declares.
    tools: int = 0
    # What a stream's events are pieces of: text, or the arguments of a call to the first tool.
    answer: Literal["text", "call"] = "text"

    def with_tools(self, answer: Literal["text", "call"] = "text") -> "Order":
        return self._replace(tools=FEW_TOOLS, answer=answer)

    @property
    def tool_count(self) -> int:
        return AGENT_TOOLS if self.turns else self.tools

    @property
    def is_stream(self) -> bool:
        return self.mode != "whole"


class Delivery(NamedTuple):
    """How the client asks to be given the answer."""

    is_stream: bool
    is_background: bool


def request_body(path: str, order: Order, request_id: str, delivery: Delivery) -> bytes:
    before, after = _template(path, delivery, order.turns, order.tool_count)
    fields = (order.mode, order.events, order.gap_ms, order.tool_count, order.answer, request_id)
    marker = f"{ORDER_TAG}{':'.join(map(str, fields))}@@"
    before = before.replace(_NAME_PLACE.encode(), b"%08d" % order.conversation)
    return b"".join((before, marker.encode(), after))


def expected_echo(order: Order, request_id: str) -> str:
    messages = 3 * order.turns + 2 if order.turns else 1
    return f"pong {request_id} {messages} {order.tool_count}"


def responses_tools(count: int) -> list[JSON]:
    return [{"type": "function", **_tool(number)} for number in range(count)]


@cache
def _template(path: str, delivery: Delivery, turns: int, tool_count: int) -> list[bytes]:
    question = {"role": "user", "content": f"{MESSAGE_TAG} Say hello. {_ORDER_PLACE}"}
    messages = [*_history(turns), question] if turns else [question]
    if path.endswith("/responses"):
        items = [item for message in messages for item in _as_items(message)]
        body = {"model": MODEL, "input": items, "stream": delivery.is_stream}
        tools = responses_tools(tool_count)
    elif path.endswith("/messages"):
        body = {"model": MODEL, "max_tokens": 8192, "stream": delivery.is_stream}
        if turns:
            body["system"] = messages.pop(0)["content"]
        body["messages"] = [_as_anthropic_message(message) for message in messages]
        tools = [_as_anthropic_tool(_tool(number)) for number in range(tool_count)]
    else:
        body = {"model": MODEL, "messages": messages, "stream": delivery.is_stream}
        tools = [{"type": "function", "function": _tool(number)} for number in range(tool_count)]
        if delivery.is_stream:
            body["stream_options"] = {"include_usage": True}
    if delivery.is_background:
        body["background"] = True
    if tools:
        body["tools"] = tools
    return encode(body).split(_ORDER_PLACE.encode())


def _history(turns: int) -> list[JSON]:
    opening = f"{MESSAGE_TAG} {_NAME_PLACE} "
    messages = [{"role": "system", "content": opening + "You are a coding agent. " * 200}]
    for turn in range(turns):
        arguments = json.dumps({"arg_0": f"src/file_{turn}.py"})
        function = {"name": f"tool_{turn % AGENT_TOOLS}", "arguments": arguments}
        call_id = f"call_{_NAME_PLACE}_{turn}"
        messages += [
            {"role": "user", "content": opening + "Please look at the next file. " * 10},
            {
                "role": "assistant",
                "content": opening + "Reading it.",
                "tool_calls": [{"id": call_id, "type": "function", "function": function}],
                "reasoning_content": "I should read the file first. " * 10,
            },
            {"role": "tool", "tool_call_id": call_id, "content": opening + _CODE * 50},
        ]
    return messages


def _tool(number: int) -> JSON:
    argument = {"type": "string", "description": "An argument of this tool. " * 3}
    return {
        "name": f"tool_{number}",
        "description": f"{TOOL_TAG} " + "Does a thing to a file. " * 15,
        "parameters": {
            "type": "object",
            "required": ["arg_0"],
            "properties": {f"arg_{position}": argument for position in range(6)},
        },
    }


def _as_items(message: JSON) -> list[JSON]:
    role, text = message["role"], message["content"]
    if role == "tool":
        call_id = message["tool_call_id"]
        return [{"type": "function_call_output", "call_id": call_id, "output": text}]
    if role != "assistant":
        return [message]
    [call] = message["tool_calls"]
    thought = {"type": "reasoning_text", "text": message["reasoning_content"]}
    return [
        {"type": "reasoning", "summary": [], "content": [thought]},
        {"role": role, "content": text},
        {"type": "function_call", "call_id": call["id"], **call["function"]},
    ]


def _as_anthropic_message(message: JSON) -> JSON:
    role, text = message["role"], message["content"]
    if role == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}
        return {"role": "user", "content": [result]}
    if role != "assistant":
        return message
    [call] = message["tool_calls"]
    name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
    blocks = [
        {"type": "thinking", "thinking": message["reasoning_content"], "signature": "signed"},
        {"type": "text", "text": text},
        {"type": "tool_use", "id": call["id"], "name": name, "input": arguments},
    ]
    return {"role": role, "content": blocks}


def _as_anthropic_tool(tool: JSON) -> JSON:
    schema = tool["parameters"]
    return {"name": tool["name"], "description": tool["description"], "input_schema": schema}
