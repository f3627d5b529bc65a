"""The messages that ask the model for a summary, and that give it one."""

from deepseek_asgi.formats.codec import JSON

_REQUEST = """\
Stop here, and don't go on with the task or call any tool. The conversation so far is about to be \
replaced by a summary, from which you will have to carry on with nothing else. Write that summary \
now, as plain text in the user's language. Include:
- what the user wants, with their latest request word for word if it is short, and every \
constraint or preference that they gave;
- what has been done and decided, and what was tried and failed;
- the exact names, paths, numbers and results that you will need again;
- what is left to do, and the next step.
If there is an earlier summary above, carry over all of it that still matters. Leave out the \
system's instructions, which you will be given again. Reply with the summary alone."""
_SUMMARY_TAG = "<conversation_summary>\n"
_ABOUT_A_SUMMARY = (
    "The conversation so far has been replaced by this summary, which you wrote. Carry on from it, "
    "and don't do again what it says is done."
)
_ABOUT_A_LOST_SUMMARY = (
    "Another service replaced the earlier part of this conversation with a summary, which can't be "
    "read here. Ask the user for anything that is missing."
)


def summary_request() -> JSON:
    """Return the message that asks for a summary of all that is ahead of it."""
    return {"role": "user", "content": _REQUEST}


def summary_message(summary: str | None) -> JSON:
    """Return the message that stands for a compacted history. None is a summary that we lack."""
    text = _ABOUT_A_LOST_SUMMARY if summary is None else f"{_ABOUT_A_SUMMARY}\n\n{summary}"
    return {"role": "user", "content": f"{_SUMMARY_TAG}{text}\n</conversation_summary>"}


def is_summary(item: JSON) -> bool:
    """Return whether an item of the upstream's request is such a message."""
    content = item.get("content")
    return isinstance(content, str) and content.startswith(_SUMMARY_TAG)
