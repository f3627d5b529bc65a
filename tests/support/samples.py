"""Pieces of requests and answers."""

import json

from deepseek_asgi.testing import Reply

OBJECT = {"type": "object", "properties": {"part": {"type": "string"}}, "required": ["part"]}
PIXEL = "data:image/png;base64,iVBORw0KGgo="
IMAGE = {"type": "image_url", "image_url": {"url": PIXEL}}


def user(text="Bolts left?"):
    return {"role": "user", "content": text}


def assistant(text="Seven.", **fields):
    return {"role": "assistant", "content": text, **fields}


def tool(name="stock", parameters=OBJECT, **fields):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **fields}}


def call(call_id, name="stock", arguments="{}"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*ids, reasoning="Look."):
    thought = {} if reasoning is None else {"reasoning_content": reasoning}
    return assistant(None, tool_calls=[call(each) for each in ids], **thought)


def result(call_id, text="7"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def flat_tool(name="stock", **fields):
    return {"type": "function", "name": name, "parameters": OBJECT, **fields}


def call_item(call_id, name="stock", arguments="{}"):
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}


def output_item(call_id, text="7"):
    return {"type": "function_call_output", "call_id": call_id, "output": text}


def thought_item(text="Look."):
    return {
        "type": "reasoning",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": text}],
    }


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def completion(finish_reason="stop", **message):
    message = {"role": "assistant", **message}
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


def exactly(*objects, stream=False, status=200):
    """An upstream's reply, or its events, as they are given."""
    if not stream:
        return Reply(status=status, body=json.dumps(objects[-1]).encode())
    return Reply(body="".join(f"data: {json.dumps(each)}\n\n" for each in objects).encode())
