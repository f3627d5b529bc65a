"""A message's content, which is a string or a list of parts in every format."""

from deepseek_asgi.formats.codec import JSON


def text_of(content: str | list[JSON] | None, separator: str = "\n") -> str:
    """Return the text of a message's content. Parts that hold no text are left out."""
    if isinstance(content, list):
        return separator.join(part["text"] for part in content if part.get("text") is not None)
    return content or ""
