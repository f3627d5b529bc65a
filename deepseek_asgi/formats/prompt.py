"""The single-prompt format: a chat's messages as one labelled text."""

import re
from typing import NamedTuple

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.formats.limits import check_prompt

CUE = "Assistant:"
STOPS = tuple(f"\n{label}:" for label in ("User", "Assistant", "System", "Developer", "Tool"))

_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
# Spaces of any width, and characters that don't show.
_BLANKS = r"[\t\x1f \xa0\xad\u1680\u180e\u2000-\u200f\u202a-\u202f\u205f-\u2069\u3000\ufeff]*+"
_ROLES = "system|developer|user|assistant|tool|function|latest_reminder"
# The break before a line that a model could read as a label.
_FORGED_LABEL = re.compile(rf"[{_BREAKS}](?={_BLANKS}(?i:{_ROLES}){_BLANKS}[:\uff1a])")


class Prompt(NamedTuple):
    """A flattened chat, and the names of the changes that flattening it took."""

    text: str
    changes: list[str]


def flatten(messages: list[JSON]) -> Prompt:
    """Write a chat's messages as one prompt."""
    changes = []
    if any(map(_has_more_than_text, messages)):
        changes.append("parts-left-out")
    texts = [text_of(message.get("content")) for message in messages]
    check_prompt(texts, _BREAKS)
    if len(messages) == 1 and messages[0]["role"] == "user":
        return Prompt(texts[0], changes)
    quoted = [_FORGED_LABEL.sub(lambda line_break: line_break[0] + "> ", text) for text in texts]
    if quoted != texts:
        changes.append("labels-quoted")
    paragraphs = [
        f"{message['role'].capitalize()}: {text}"
        for message, text in zip(messages, quoted, strict=True)
    ]
    return Prompt("\n\n".join([*paragraphs, CUE]), changes)


def _has_more_than_text(message: JSON) -> bool:
    content = message.get("content")
    if isinstance(content, list) and any(part.get("text") is None for part in content):
        return True
    return bool(message.get("tool_calls") or message.get("function_call"))
