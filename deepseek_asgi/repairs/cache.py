"""Repairs that keep one turn's prompt a prefix of the next, so that DeepSeek's cache hits."""

from itertools import takewhile

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.profiles import PRO
from deepseek_asgi.repairs.rule import ASK, rule
from deepseek_asgi.repairs.summaries import is_summary

_REMINDER_TAG = "<system-reminder>\n"


@rule(
    "late-system",
    "Sends a system message in mid-history as a reminder, since Pro would move it to the front.",
    when="role:system",
    example={"model": PRO, "messages": [ASK, {"role": "system", "content": "Be brief."}]},
)
def late_system(draft: Draft) -> Draft:
    if draft.model != PRO:
        return draft
    history = list(takewhile(_is_before_the_dialogue, draft.history))
    for item in draft.history[len(history) :]:
        if item.get("role") != "system":
            history.append(item)
            continue
        # DeepSeek joins parts with a blank line too.
        text = text_of(item.get("content"), "\n\n")
        if text:
            history.append(_reminder(draft, text))
    return draft.with_history(history)


def _is_before_the_dialogue(item: JSON) -> bool:
    if item.get("role"):
        return item["role"] in ("system", "developer") or is_summary(item)
    # The model isn't shown a hosted tool's item, so a system prompt after it is not late.
    return not RESPONSES.is_by_model(item) and RESPONSES.result_id(item) is None


def _reminder(draft: Draft, text: str) -> JSON:
    # Responses lacks that role, and so may a server that has a name of its own for the model.
    has_role = draft.format is CHAT and draft.underlying_model is None
    if has_role and not draft.translated_from:
        return {"role": "latest_reminder", "content": text}
    # This is how DeepSeek's own Anthropic route keeps one in place.
    return {"role": "user", "content": f"{_REMINDER_TAG}{text}\n</system-reminder>"}


def is_reminder(item: JSON) -> bool:
    """Return whether an item is a system message in one of the forms of `late-system`."""
    content = item.get("content")
    is_tagged = isinstance(content, str) and content.startswith(_REMINDER_TAG)
    return is_tagged or item.get("role") == "latest_reminder"


def declared_names(draft: Draft) -> list[str]:
    """Return a name for each of the request's tools. `Draft.tool_order` has positions in this list.

    The tools inside namespaces, or chat's legacy `functions`, come after those of `tools`. Tools
    that have no name go by their type.
    """
    tools = draft.body.get("tools") or ()
    if draft.format is CHAT:
        definitions = [tool.get("function") or tool.get("custom") or tool for tool in tools]
        definitions += draft.body.get("functions") or ()
        return [str(each.get("name") or each["type"]) for each in definitions]
    names = [tool.get("name") or tool["type"] for tool in tools]
    for tool in tools:
        if tool["type"] == "namespace":
            names += [f"{tool['name']}.{each.get('name')}" for each in tool["tools"]]
    return names


@rule(
    "tool-order",
    "Puts tools back in the order in which the caller first sent the same ones.",
    when="tools functions",
)
def tool_order(draft: Draft) -> Draft:
    if not draft.tool_order:
        return draft
    rank_of = {position: rank for rank, position in enumerate(draft.tool_order)}

    def in_first_order(tools: list[JSON], start: int) -> list[JSON]:
        """Sort a list of tools whose names begin at `start` in `declared_names`."""
        positions = sorted(range(len(tools)), key=lambda position: rank_of[start + position])
        return [tools[position] for position in positions]

    tools = list(draft.body.get("tools") or ())
    start = len(tools)
    fields = {}
    if draft.format is RESPONSES:
        for position, tool in enumerate(tools):
            if tool["type"] == "namespace":
                tools[position] = {**tool, "tools": in_first_order(tool["tools"], start)}
                start += len(tool["tools"])
    elif draft.body.get("functions"):
        fields["functions"] = in_first_order(draft.body["functions"], start)
    if tools:
        fields["tools"] = in_first_order(tools, 0)
    return draft.edit(**fields).replace(tool_order=())
