"""The message that the model gets in the place of a compaction item."""

from deepseek_asgi.formats.codec import JSON

_SUMMARY_TAG = "<conversation_summary>\n"
_ABOUT_A_SUMMARY = (
    "The conversation so far has been replaced by this summary, which you wrote. Carry on from it, "
    "and don't do again what it says is done."
)
_ABOUT_A_LOST_SUMMARY = (
    "Another service replaced the earlier part of this conversation with a summary, which can't be "
    "read here. Ask the user for anything that is missing."
)


def summary_message(summary: str | None) -> JSON:
    """Return the message that stands for a compacted history. None is a summary that we lack."""
    text = _ABOUT_A_LOST_SUMMARY if summary is None else f"{_ABOUT_A_SUMMARY}\n\n{summary}"
    return {"role": "user", "content": f"{_SUMMARY_TAG}{text}\n</conversation_summary>"}


def is_summary(item: JSON) -> bool:
    """Return whether an item of the upstream's request is such a message."""
    content = item.get("content")
    return isinstance(content, str) and content.startswith(_SUMMARY_TAG)
