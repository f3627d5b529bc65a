"""The single-prompt format: a chat's messages as one labelled text."""

import re
from typing import NamedTuple

from deepseek_asgi.wire.codec import JSON
from deepseek_asgi.wire.dialect import text_of

CUE = "Assistant:"
STOPS = tuple(f"\n{label}:" for label in ("User", "Assistant", "System", "Developer", "Tool"))

# The start of a line, by any line break, that a model could read as a label.
_FORGED_LABEL = re.compile(
    r"(?<=[\n\r\v\f\x1c-\x1e\x85\u2028\u2029])"
    r"(?=[ \t\xa0\u2000-\u200f\u2060\u3000\ufeff]*+"
    r"(?:system|developer|user|assistant|tool|function|latest_reminder)[ \t]*+[:\uff1a])",
    re.IGNORECASE,
)


class Prompt(NamedTuple):
    text: str
    changes: list[str]


def flatten(messages: list[JSON]) -> Prompt:
    changes = ["parts-left-out"] if any(map(_has_more_than_text, messages)) else []
    texts = [text_of(message.get("content")) for message in messages]
    if len(messages) == 1 and messages[0]["role"] == "user":
        return Prompt(texts[0], changes)
    quoted = [_FORGED_LABEL.sub("> ", text) for text in texts]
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
