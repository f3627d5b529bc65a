"""Cursor pagination, as in OpenAI's list routes: `order`, `limit` and `after`."""

import re
from collections.abc import Mapping

from deepseek_asgi.errors import bad_request
from deepseek_asgi.formats.codec import JSON

DEFAULT_LIMIT = 20
MAX_LIMIT = 100


def limit_of(
    query: Mapping[str, str], default: int = DEFAULT_LIMIT, maximum: int = MAX_LIMIT
) -> int:
    """Return the length of the page that a query asks for."""
    limit = query.get("limit", str(default))
    if not re.fullmatch(r"[0-9]{1,5}", limit) or not 1 <= int(limit) <= maximum:
        raise bad_request(f"'limit' must be a number from 1 to {maximum}.", "limit")
    return int(limit)


def in_order(oldest_first: list[JSON], query: Mapping[str, str]) -> list[JSON]:
    """Return objects in the order that a query asks for. The default is the newest first."""
    order = query.get("order", "desc")
    if order not in ("asc", "desc"):
        raise bad_request("'order' must be 'asc' or 'desc'.", "order")
    return oldest_first[::-1] if order == "desc" else oldest_first


def after_cursor(objects: list[JSON], query: Mapping[str, str], if_unknown: str) -> list[JSON]:
    """Return the objects that follow the query's `after`. `if_unknown` is the error's message."""
    after = query.get("after")
    if not after:
        return objects
    ids = [each["id"] for each in objects]
    if after not in ids:
        raise bad_request(if_unknown, "after")
    return objects[ids.index(after) + 1 :]


def page_of(data: list[JSON], has_more: bool = False) -> JSON:
    """Return objects that have ids as a page."""
    return {
        "object": "list",
        "data": data,
        "first_id": data[0]["id"] if data else "",
        "last_id": data[-1]["id"] if data else "",
        "has_more": has_more,
    }
