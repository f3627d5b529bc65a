"""The repair of a Messages request's deferred tools. It does as DeepSeek's own Anthropic route.

The translation marks each such tool with `defer_loading`. Where the history loads tools, it has a
system message that holds them as `tools`: a deferred tool by its name and the same mark, and any
other in full.
"""

import msgspec

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, encode, without
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.profiles import FLASH
from deepseek_asgi.repairs.rule import rule
from deepseek_asgi.repairs.tool_schemas import strict_mixed

_HEADING = b"\n\n### Updated Tool Schemas\n\n"


@rule(
    "deferred-tools",
    "Shows Flash a deferred tool where the history loads it. Declares it "
    "to any other model from the start. Either way, the cache keeps hitting.",
    when="tools .tools",
    is_for_messages=True,
)
def deferred_tools(draft: Draft) -> Draft:
    draft = _with_references_resolved(draft)
    tools = draft.body.get("tools", [])
    at_hand = [CHAT.flat_tool(tool) for tool in tools if not tool.get("defer_loading")]
    loaded = [CHAT.flat_tool(tool) for each in draft.history for tool in each.get("tools", ())]
    if len(at_hand) == len(tools) and not loaded:
        return draft
    if not _can_load_in_place(draft, at_hand):
        # A tool that is defined anew keeps its place, and takes its later definition.
        tools = list({tool["name"]: tool for tool in draft.tools + loaded}.values())
        return _declaring(draft, tools, announces=False)
    if any(tool.get("strict") for tool in loaded):
        draft = draft.with_changes(strict_mixed.name)
    # Under any other choice, the model can't call them.
    announces = draft.body.get("tool_choice") in (None, "auto", "required")
    return _declaring(draft, at_hand, announces=announces).replace(loaded_tools=tuple(loaded))


def _with_references_resolved(draft: Draft) -> Draft:
    """Put each deferred tool's declaration where the history names it."""
    if not any("tools" in message for message in draft.history):
        return draft
    declared = {tool["function"]["name"]: tool for tool in draft.body.get("tools", ())}

    def resolved(tool: JSON) -> JSON:
        return declared[tool["function"]["name"]] if tool.get("defer_loading") else tool

    history = []
    for message in draft.history:
        if "tools" in message:
            message = {**message, "tools": [resolved(tool) for tool in message["tools"]]}
        history.append(message)
    return draft.with_history(history)


def _can_load_in_place(draft: Draft, at_hand: list[JSON]) -> bool:
    is_flash = draft.body["model"] == FLASH and FLASH in draft.profile.known_models
    # DeepSeek would hold the model to the strict tools that are declared.
    return is_flash and not all(tool.get("strict") for tool in at_hand)


def _declaring(draft: Draft, tools: list[JSON], *, announces: bool) -> Draft:
    """Set the tools, and take those out of the history, where an announcement may stay."""
    history = []
    for message in draft.history:
        if "tools" not in message:
            history.append(message)
        elif content := message["content"] + (_announcement(message) if announces else ""):
            history.append({**without(message, "tools"), "content": content})
    return draft.with_history(history).edit(tools=[CHAT.wire_tool(tool) for tool in tools])


def _announcement(message: JSON) -> str:
    lines = []
    for tool in map(CHAT.flat_tool, message["tools"]):
        schema = {
            "name": tool["name"],
            "description": tool.get("description") or "",
            "parameters": tool.get("parameters") or {},
        }
        lines.append(msgspec.json.format(encode(schema), indent=0))
    # Decoded last, since one emoji makes each copy of a string take four bytes a character.
    return (_HEADING + b"\n".join(lines)).decode()
