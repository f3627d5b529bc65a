"""Lists that are given a page at a time."""

import re
from collections.abc import Mapping

from deepseek_asgi.errors import bad_request
from deepseek_asgi.formats.codec import JSON

MAX_PAGE = 100


def limit_of(query: Mapping[str, str]) -> int:
    """Return the length of the page that a query asks for."""
    limit = query.get("limit", "20")
    if not re.fullmatch(r"[0-9]{1,3}", limit) or not 1 <= int(limit) <= MAX_PAGE:
        raise bad_request(f"'limit' must be a number from 1 to {MAX_PAGE}.", "limit")
    return int(limit)


def page_of(data: list[JSON], has_more: bool = False) -> JSON:
    """Return objects that have ids as a page."""
    return {
        "object": "list",
        "data": data,
        "first_id": data[0]["id"] if data else "",
        "last_id": data[-1]["id"] if data else "",
        "has_more": has_more,
    }
