"""A message's content, which is a string or a list of parts in every format."""

from deepseek_asgi.formats.codec import JSON

# What the model sees in the place of a part.
UNREADABLE = "[An attachment that this model can't read was here.]"

_CIPHERTEXT_START = "gAAAAA"


def unencrypted_text(part: JSON) -> str | None:
    """Return the plain text that Codex puts in `encrypted_content`, unless OpenAI wrote that."""
    text = part.get("encrypted_content")
    if isinstance(text, str) and not text.startswith(_CIPHERTEXT_START):
        return text
    return None


def text_of(content: str | list[JSON] | None, separator: str = "\n") -> str:
    """Return the text of a message's content. Parts that hold no text are left out."""
    if isinstance(content, list):
        return separator.join(part["text"] for part in content if part.get("text") is not None)
    return content or ""
