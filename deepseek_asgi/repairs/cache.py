"""Repairs that keep one turn's prompt a prefix of the next, so that DeepSeek's cache hits."""

from itertools import takewhile

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.profiles import PRO
from deepseek_asgi.repairs.rule import ASK, rule


@rule(
    "late-system",
    "Sends a system message in mid-history as a reminder, since Pro would move it to the front.",
    when="role:system",
    example={"model": PRO, "messages": [ASK, {"role": "system", "content": "Be brief."}]},
)
def late_system(draft: Draft) -> Draft:
    if draft.model != PRO:
        return draft

    def as_reminder(item: JSON) -> JSON:
        if item.get("role") != "system":
            return item
        # DeepSeek joins parts with a blank line too.
        text = text_of(item.get("content"), "\n\n")
        if draft.format is CHAT:
            return {"role": "latest_reminder", "content": text}
        # Responses lacks that role. This is how DeepSeek's own Anthropic route keeps one in place.
        return {"role": "user", "content": f"<system-reminder>\n{text}\n</system-reminder>"}

    history = draft.history
    opening = list(takewhile(lambda item: item.get("role") in ("system", "developer"), history))
    return draft.with_history(opening + [as_reminder(item) for item in history[len(opening) :]])


@rule(
    "tool-order",
    "Puts tools back in the order in which the caller first sent the same ones.",
    when="tools",
)
def tool_order(draft: Draft) -> Draft:
    if not draft.tool_order:
        return draft
    tools = draft.body["tools"]
    return draft.edit(tools=[tools[position] for position in draft.tool_order]).replace(
        tool_order=()
    )
