"""The output items of a response."""

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.formats.estimates import text_size

CALL_TYPES = ("function_call", "custom_tool_call", "tool_search_call")


def final_text(response: JSON) -> str | None:
    """Return a response's text, unless the model was cut off or called a tool."""
    output = response["output"]
    if response.get("status") != "completed" or any(item["type"] in CALL_TYPES for item in output):
        return None
    return "".join(text_of(item["content"], "") for item in output if item["type"] == "message")


def finish_reason(response: JSON) -> str | None:
    """Return how a response has ended, in chat's words, or None if it has not."""
    match response:
        case {"status": "incomplete", "incomplete_details": {"reason": str(reason)}}:
            return "length" if reason == "max_output_tokens" else reason
        case {"status": "completed", "output": output}:
            return "tool_calls" if any(item["type"] in CALL_TYPES for item in output) else "stop"
    return None


def written_size(item: JSON) -> int:
    """Return the size of what the model wrote in an output item."""
    arguments = item.get("arguments") or item.get("input") or ""
    return text_size(text_of(item.get("content"))) + text_size(str(arguments))


def with_final_text(response: JSON, text: str) -> JSON:
    """Return a copy of a response with all its text in its first part, replaced by `text`."""
    output = []
    for item in response["output"]:
        if item["type"] == "message":
            parts = []
            for part in item["content"]:
                parts.append({**part, "text": text})
                text = ""
            item = {**item, "content": parts}
        output.append(item)
    return {**response, "output": output}
