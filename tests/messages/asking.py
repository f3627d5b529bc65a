"""Pieces of Messages requests, and ways to send them."""

MODEL = "claude-opus-5-6"
PRO = "deepseek-v4-pro"
THINKING = {"type": "adaptive"}


def text(words):
    return {"type": "text", "text": words}


def user(*blocks):
    return _message("user", blocks)


def assistant(*blocks):
    return _message("assistant", blocks)


def system(*blocks):
    return _message("system", blocks)


def _message(role, blocks):
    return {"role": role, "content": [text(b) if isinstance(b, str) else b for b in blocks]}


def tool(name="clock", **fields):
    return {"name": name, "description": "Tells.", "input_schema": {"type": "object"}, **fields}


def use(id="a", name="clock", **input):
    return {"type": "tool_use", "id": id, "name": name, "input": input}


def result(id="a", content="Noon.", **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **fields}


PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": PIXEL}}
NOTES = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "七"}}
FOUND = {"type": "search_result", "source": "kb://1", "title": "Tides", "content": [text("High.")]}
DEFERRED = [tool("find"), tool("tide", defer_loading=True), tool("moon", defer_loading=True)]
LOADING = [
    user("Tide?"),
    assistant(use(name="find")),
    user(result(content=[{"type": "tool_reference", "tool_name": "tide"}])),
]


def post(gateway, *messages, path="/messages", **body):
    """Send a request by plain HTTP."""
    body = {"model": MODEL, "max_tokens": 100, "messages": messages or [user("Hello")], **body}
    return gateway.post(path, **body)


def ask(gateway, stream, *messages, model=MODEL, **body):
    """Return the message as the SDK gathers it, whole or from a stream."""
    arguments = {"model": model, "max_tokens": 100, "messages": messages or [user("Hello")]}
    if not stream:
        return gateway.anthropic.messages.create(**arguments, extra_body=body)
    with gateway.anthropic.messages.stream(**arguments, extra_body=body) as events:
        return events.get_final_message()


def refusal(reply):
    assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error")
    return reply.json()["error"]["message"]


def blocks_of(message):
    return [block.model_dump(exclude_none=True, warnings=False) for block in message.content]
