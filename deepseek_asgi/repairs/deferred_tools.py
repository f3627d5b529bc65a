"""The repair of tools that a chat history loads on its way, as a Messages request's may."""

import msgspec

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.chat.shapes import LoadingMessage
from deepseek_asgi.formats.codec import JSON, encode, without
from deepseek_asgi.formats.shapes import check_request
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.profiles import FLASH
from deepseek_asgi.repairs.rule import rule
from deepseek_asgi.repairs.tool_schemas import strict_mixed

# How Flash is told of such tools on DeepSeek's own Anthropic route.
_HEADING = "\n\n### Updated Tool Schemas\n\n"


@rule(
    "deferred-tools",
    "Shows Flash a deferred tool where the history loads it, so that the cache keeps hitting. "
    "For any other model, adds it to `tools`.",
    formats=(CHAT,),
    when=".defer_loading",
)
def deferred_tools(draft: Draft) -> Draft:
    loaded: list[JSON] = []
    for position, message in enumerate(draft.history):
        if _loads_tools(message):
            check_request(message, LoadingMessage, f"messages[{position}]")
            loaded += map(CHAT.flat_tool, message["tools"])
    if not loaded:
        return draft
    in_place = _can_stay_in_place(draft)
    history = []
    for message in draft.history:
        if not _loads_tools(message):
            history.append(message)
            continue
        content = message["content"] + (_announcement(message["tools"]) if in_place else "")
        if content:
            history.append({**without(message, "tools", "defer_loading"), "content": content})
    draft = draft.with_history(history)
    if in_place:
        if any(tool.get("strict") for tool in loaded):
            draft = draft.with_changes(strict_mixed.name)
        return draft.replace(loaded_tools=tuple(loaded))
    # A tool that is defined anew keeps its place, and takes its later definition.
    return draft.with_tools(
        list({tool.get("name"): tool for tool in draft.tools + loaded}.values())
    )


def _loads_tools(message: JSON) -> bool:
    return message["role"] == "system" and "tools" in message and bool(message.get("defer_loading"))


def _can_stay_in_place(draft: Draft) -> bool:
    is_flash = draft.body["model"] == FLASH and FLASH in draft.profile.known_models
    # With strict tools or a forced choice, the model may be held to the tools that are declared.
    has_lax_tool = not all(tool.get("strict") for tool in draft.tools)
    is_free = draft.body.get("tool_choice") in (None, "auto", "none")
    return is_flash and has_lax_tool and is_free


def _announcement(tools: list[JSON]) -> str:
    lines = []
    for tool in map(CHAT.flat_tool, tools):
        schema = {
            "name": tool["name"],
            "description": tool.get("description") or "",
            "parameters": tool.get("parameters") or {},
        }
        lines.append(msgspec.json.format(encode(schema), indent=0).decode())
    return _HEADING + "\n".join(lines)
