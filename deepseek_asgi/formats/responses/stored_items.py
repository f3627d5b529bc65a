"""A stored response's input, as `GET /responses/{id}/input_items` lists it."""

import re
from collections.abc import Mapping

from deepseek_asgi.errors import bad_request
from deepseek_asgi.formats.codec import JSON

MAX_PAGE = 100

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


def page(response_id: str, items: list[JSON], query: Mapping[str, str]) -> JSON:
    """Return the page of `items` that the query's `order`, `limit` and `after` ask for."""
    order = query.get("order", "desc")
    limit = query.get("limit", "20")
    after = query.get("after")
    if order not in ("asc", "desc"):
        raise bad_request("'order' must be 'asc' or 'desc'.", "order")
    if not re.fullmatch(r"[0-9]{1,3}", limit) or not 1 <= int(limit) <= MAX_PAGE:
        raise bad_request(f"'limit' must be a number from 1 to {MAX_PAGE}.", "limit")
    listed = _with_unique_ids(response_id, items)
    if order == "desc":
        listed.reverse()
    if after is not None:
        ids = [item["id"] for item in listed]
        if after not in ids:
            raise bad_request("'after' is not the id of one of this response's items.", "after")
        listed = listed[ids.index(after) + 1 :]
    data = [_as_resource(item) for item in listed[: int(limit)]]
    return {
        "object": "list",
        "data": data,
        "first_id": data[0]["id"] if data else "",
        "last_id": data[-1]["id"] if data else "",
        "has_more": len(listed) > len(data),
    }


def _with_unique_ids(response_id: str, items: list[JSON]) -> list[JSON]:
    # Paging is by id, so a repeated one would send a client round in circles.
    by_id: dict[str, JSON] = {}
    for position, item in enumerate(items):
        item_id = item.get("id")
        if not item_id or item_id in by_id:
            item_id = listed_id(response_id, position)
        by_id[item_id] = {**item, "id": item_id}
    return list(by_id.values())


def _as_resource(item: JSON) -> JSON:
    item = {**item, "status": item.get("status") or "completed"}
    if "role" not in item:
        if item.get("type") == "reasoning":
            item.setdefault("summary", [])
        return item
    content = item.get("content") or []
    if isinstance(content, str):
        kind = "output_text" if item["role"] == "assistant" else "input_text"
        content = [{"type": kind, "text": content}]
    required: dict[str, JSON] = {
        "output_text": {"annotations": [], "logprobs": []},
        "input_image": {"detail": "auto"},
    }
    parts = [required.get(part["type"], {}) | part for part in content]
    return {**item, "type": "message", "content": parts}
