"""What a host's /docs says of our routes. The schemas have only the main fields."""

import re
from typing import Any, NamedTuple

from deepseek_asgi.asgi.routing import Path
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.repairs.profiles import FLASH

TAG = "OpenAI API"

_STRING = {"type": "string"}
_OBJECT = {"type": "object", "additionalProperties": True}
_OBJECTS = {"type": "array", "items": _OBJECT}
_ERROR = {
    "type": "object",
    "properties": {
        "error": {
            "type": "object",
            "properties": {
                "message": _STRING,
                "type": _STRING,
                "param": {"type": ["string", "null"]},
                "code": {"type": ["string", "null"]},
            },
        }
    },
}


class _Operation(NamedTuple):
    name: str
    # The body's fields beside `model` and `stream`, and an example of those that it needs.
    fields: JSON | None = None
    example: JSON | None = None
    query: JSON | None = None


_OPERATIONS = {
    "POST /chat/completions": _Operation(
        "create_chat_completion",
        {"messages": _OBJECTS, "tools": _OBJECTS, "conversation_id": _STRING},
        {"messages": [{"role": "user", "content": "Hello"}]},
    ),
    "POST /responses": _Operation(
        "create_response",
        {
            "input": {"anyOf": [_STRING, _OBJECTS]},
            "instructions": _STRING,
            "tools": _OBJECTS,
            "previous_response_id": _STRING,
        },
        {"input": "Hello"},
    ),
    "GET /responses/{response_id}": _Operation("retrieve_response"),
    "DELETE /responses/{response_id}": _Operation("delete_response"),
    "GET /responses/{response_id}/input_items": _Operation(
        "list_input_items",
        query={"after": _STRING, "limit": {"type": "integer"}, "order": {"enum": ["asc", "desc"]}},
    ),
    "POST /completions": _Operation(
        "create_completion", {"prompt": _STRING, "suffix": _STRING}, {"prompt": "def add(a, b):"}
    ),
    "GET /models": _Operation("list_models"),
    "GET /models/{model:path}": _Operation("retrieve_model"),
}


def parameter_of(path: Path) -> str:
    """Return the name of a path's parameter, or an empty string if it has none."""
    found = re.search(r"\{(\w+)", path.template)
    return found[1] if found else ""


def operation(method: str, path: Path) -> dict[str, Any]:
    """Return the keywords of FastAPI's `add_api_route` that describe a route."""
    described = _OPERATIONS[f"{method} {path.template}"]
    parameters = [
        {"name": name, "in": "query", "schema": schema}
        for name, schema in (described.query or {}).items()
    ]
    if path.pattern:
        name = parameter_of(path)
        parameters.append({"name": name, "in": "path", "required": True, "schema": _STRING})
    extra: JSON = {"parameters": parameters} if parameters else {}
    content: JSON = {"application/json": {"schema": _OBJECT}}
    if described.fields:
        extra["requestBody"] = _request_body(described.fields, described.example or {})
        content["text/event-stream"] = {"schema": _STRING}
    failure = {"description": "An error", "content": {"application/json": {"schema": _ERROR}}}
    return {
        "name": described.name,
        "description": "As in OpenAI's API, whose SDKs can call it.",
        "responses": {200: {"content": content}, "default": failure},
        "openapi_extra": extra,
    }


def _request_body(fields: JSON, example: JSON) -> JSON:
    properties = {"model": _STRING, **fields, "stream": {"type": "boolean"}}
    schema = {**_OBJECT, "required": ["model"], "properties": properties}
    content = {"schema": schema, "example": {"model": FLASH, **example}}
    return {"required": True, "content": {"application/json": content}}
