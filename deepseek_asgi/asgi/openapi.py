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
_PAGE = {"after": _STRING, "limit": {"type": "integer"}}
_ITEMS_PAGE = {**_PAGE, "order": {"enum": ["asc", "desc"]}}
_HISTORY = {
    "model": _STRING,
    "input": {"anyOf": [_STRING, _OBJECTS]},
    "previous_response_id": _STRING,
}
_HELLO = {"model": FLASH, "input": "Hello"}
_GREETING = [{"role": "user", "content": "Hello"}]
_MESSAGES = {"messages": _OBJECTS, "system": {"anyOf": [_STRING, _OBJECTS]}, "tools": _OBJECTS}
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
    """The description of one method of one path."""

    name: str
    # The body's main fields, and an example of those that it needs.
    fields: JSON | None = None
    example: JSON | None = None
    query: JSON | None = None
    # Whether it takes `model` and `stream`, if it has a body.
    generates: bool = True
    body_type: str = "application/json"
    vendor: str = "OpenAI"


_OPERATIONS = {
    "POST /chat/completions": _Operation(
        "create_chat_completion",
        {"messages": _OBJECTS, "tools": _OBJECTS, "conversation_id": _STRING},
        {"messages": _GREETING},
    ),
    "POST /responses": _Operation(
        "create_response",
        {
            "input": {"anyOf": [_STRING, _OBJECTS]},
            "instructions": _STRING,
            "tools": _OBJECTS,
            "previous_response_id": _STRING,
            "conversation": _STRING,
            "background": {"type": "boolean"},
        },
        {"input": "Hello"},
    ),
    "POST /responses/compact": _Operation("compact_response", _HISTORY, _HELLO, generates=False),
    "POST /responses/input_tokens": _Operation(
        "count_input_tokens", _HISTORY, _HELLO, generates=False
    ),
    "GET /responses/{response_id}": _Operation(
        "retrieve_response",
        query={"stream": {"type": "boolean"}, "starting_after": {"type": "integer"}},
    ),
    "DELETE /responses/{response_id}": _Operation("delete_response"),
    "GET /responses/{response_id}/input_items": _Operation("list_input_items", query=_ITEMS_PAGE),
    "POST /responses/{response_id}/cancel": _Operation("cancel_response"),
    "GET /conversations": _Operation("list_conversations", query=_PAGE),
    "POST /conversations": _Operation(
        "create_conversation", {"items": _OBJECTS, "metadata": _OBJECT}, generates=False
    ),
    "GET /conversations/{conversation_id}": _Operation("retrieve_conversation"),
    "POST /conversations/{conversation_id}": _Operation(
        "update_conversation",
        {"metadata": _OBJECT},
        {"metadata": {"title": "Hello"}},
        generates=False,
    ),
    "DELETE /conversations/{conversation_id}": _Operation("delete_conversation"),
    "GET /conversations/{conversation_id}/items": _Operation(
        "list_conversation_items", query=_ITEMS_PAGE
    ),
    "POST /conversations/{conversation_id}/items": _Operation(
        "create_conversation_items",
        {"items": _OBJECTS},
        {"items": _GREETING},
        generates=False,
    ),
    "GET /conversations/{conversation_id}/items/{item_id}": _Operation(
        "retrieve_conversation_item"
    ),
    "DELETE /conversations/{conversation_id}/items/{item_id}": _Operation(
        "delete_conversation_item"
    ),
    "GET /files": _Operation("list_files", query={**_ITEMS_PAGE, "purpose": _STRING}),
    "POST /files": _Operation(
        "create_file",
        {"file": {"type": "string", "format": "binary"}, "purpose": _STRING},
        {"purpose": "user_data"},
        generates=False,
        body_type="multipart/form-data",
    ),
    "GET /files/{file_id}": _Operation("retrieve_file"),
    "DELETE /files/{file_id}": _Operation("delete_file"),
    "GET /files/{file_id}/content": _Operation("retrieve_file_content"),
    "POST /messages": _Operation(
        "create_message",
        {**_MESSAGES, "max_tokens": {"type": "integer"}},
        {"messages": _GREETING, "max_tokens": 1024},
        vendor="Anthropic",
    ),
    "POST /messages/count_tokens": _Operation(
        "count_message_tokens",
        {"model": _STRING, **_MESSAGES},
        {"model": FLASH, "messages": _GREETING},
        generates=False,
        vendor="Anthropic",
    ),
    "POST /completions": _Operation(
        "create_completion", {"prompt": _STRING, "suffix": _STRING}, {"prompt": "def add(a, b):"}
    ),
    "GET /models": _Operation("list_models"),
    "GET /models/{model:path}": _Operation("retrieve_model"),
}


def parameters_of(path: Path) -> list[str]:
    """Return the names of a path's parameters."""
    return re.findall(r"\{(\w+)", path.template)


def operation(method: str, path: Path) -> dict[str, Any]:
    """Return the keywords of FastAPI's `add_api_route` that describe a route."""
    described = _OPERATIONS[f"{method} {path.template}"]
    parameters = [
        {"name": name, "in": "query", "schema": schema}
        for name, schema in (described.query or {}).items()
    ]
    for name in parameters_of(path):
        parameters.append({"name": name, "in": "path", "required": True, "schema": _STRING})
    extra: JSON = {"parameters": parameters} if parameters else {}
    content: JSON = {"application/json": {"schema": _OBJECT}}
    if described.fields:
        extra["requestBody"] = _request_body(described)
    if described.fields and described.generates:
        content["text/event-stream"] = {"schema": _STRING}
    failure = {"description": "An error", "content": {"application/json": {"schema": _ERROR}}}
    return {
        "name": described.name,
        "description": f"As in {described.vendor}'s API, whose SDKs can call it.",
        "responses": {200: {"content": content}, "default": failure},
        "openapi_extra": extra,
    }


def _request_body(described: _Operation) -> JSON:
    schema = {**_OBJECT, "properties": described.fields}
    example = described.example or {}
    if described.generates:
        properties = {"model": _STRING, **(described.fields or {}), "stream": {"type": "boolean"}}
        schema |= {"required": ["model"], "properties": properties}
        example = {"model": FLASH, **example}
    content = {"schema": schema, "example": example}
    return {"required": True, "content": {described.body_type: content}}
