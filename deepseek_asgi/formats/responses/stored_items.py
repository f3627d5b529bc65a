"""Stored items as the API lists them: a response's input, and a conversation's items."""

import re
from collections.abc import Mapping

from deepseek_asgi.formats.codec import JSON, digest, encode
from deepseek_asgi.formats.responses.pages import after_cursor, in_order, limit_of, page_of

_LISTED_ID = re.compile(r"item_([0-9a-f]{48})([0-9a-f]{1,8})")


def listed_id(response_id: str, position: int) -> str:
    """Make an id for an item that came without one. It says where the item is stored."""
    return f"item_{response_id.removeprefix('resp_')}{position:x}"


def place_of(item_id: str) -> tuple[str, int] | None:
    """Return the response and the position that a `listed_id` names, or None for another id."""
    match = _LISTED_ID.fullmatch(item_id)
    if match is None:
        return None
    return f"resp_{match[1]}", int(match[2], 16)


def page(items: list[JSON], query: Mapping[str, str]) -> JSON:
    """Return the page that the query's `order`, `limit` and `after` ask for. Ids must be unique."""
    listed = in_order(items, query)
    limit = limit_of(query)
    listed = after_cursor(listed, query, "'after' is not the id of one of these items.")
    return page_of([as_resource(item) for item in listed[:limit]], has_more=len(listed) > limit)


def with_unique_ids(response_id: str, items: list[JSON]) -> list[JSON]:
    """Give a response's input items ids. A repeated one would send paging round in circles."""
    by_id: dict[str, JSON] = {}
    for position, item in enumerate(items):
        item_id = item.get("id")
        if not item_id or item_id in by_id:
            item_id = listed_id(response_id, position)
        by_id[item_id] = {**item, "id": item_id}
    return list(by_id.values())


def with_own_ids(messages: list[JSON]) -> list[JSON]:
    """Give an id to each message that has none. It is always the same, so recordings replay."""
    return [
        {**message, "id": message.get("id") or f"msg_{digest(encode([position, message]))}"}
        for position, message in enumerate(messages)
    ]


def as_resource(item: JSON) -> JSON:
    """Return an item with the fields that the specification requires of one that is stored."""
    item = {**item, "status": item.get("status") or "completed"}
    if "role" not in item:
        if item.get("type") == "reasoning":
            item.setdefault("summary", [])
        return item
    content = item.get("content") or []
    if isinstance(content, str):
        kind = "output_text" if item["role"] == "assistant" else "input_text"
        content = [{"type": kind, "text": content}]
    defaults: dict[str, JSON] = {
        "output_text": {"annotations": [], "logprobs": []},
        "input_image": {"detail": "auto"},
    }
    parts = [defaults.get(part["type"], {}) | part for part in content]
    return {**item, "type": "message", "content": parts}
