"""The model list, with the fields that Anthropic's SDKs need beside OpenAI's."""

from deepseek_asgi.formats.codec import JSON

# What Anthropic gives for a date that is not known.
_EPOCH = "1970-01-01T00:00:00Z"


def model_info(entry: JSON) -> JSON:
    """Add to an entry of OpenAI's list."""
    return {
        **entry,
        "type": "model",
        "display_name": entry.get("name") or entry["id"],
        "created_at": _EPOCH,
        "lifecycle": "active",
        "max_input_tokens": entry.get("context_window"),
        "max_tokens": entry.get("max_output_tokens"),
    }


def model_page(entries: list[JSON]) -> JSON:
    """Return the whole list as its only page."""
    return {
        "object": "list",
        "data": [model_info(entry) for entry in entries],
        "has_more": False,
        "first_id": entries[0]["id"] if entries else None,
        "last_id": entries[-1]["id"] if entries else None,
    }
