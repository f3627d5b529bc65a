"""Repairs of tools that Responses declares in groups: in a namespace, or in an input item."""

from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.responses.shapes import TOOL_LISTS
from deepseek_asgi.formats.tool_view import ClientTool
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.rule import ASK, rule
from deepseek_asgi.repairs.tool_forms import GOOD_NAME, edit_mentions, with_client_tools


@rule(
    "loaded-tools",
    "Declares in `tools` those that an input item adds, where DeepSeek would miss or refuse them.",
    formats=(RESPONSES,),
    when=".tools",
    example={"input": [{"type": "additional_tools", "role": "developer", "tools": []}, ASK]},
)
def loaded_tools(draft: Draft) -> Draft:
    history: list[JSON] = []
    loaded: list[JSON] = []
    for item in draft.history:
        tools = item.get("tools") if item.get("type") in TOOL_LISTS else None
        if item.get("type") == "additional_tools":
            loaded += tools or []
        elif tools and item.get("call_id") and not _are_loaded_natively(draft, tools):
            loaded += tools
            names = ", ".join(tool.get("name") or tool["type"] for tool in tools)
            history.append(RESPONSES.result(item["call_id"], f"Now available: {names}."))
        else:
            history.append(item)
    loaded_names = {tool.get("name") for tool in loaded}
    declared = [
        tool
        for tool in draft.tools
        if not (tool.get("defer_loading") and tool.get("name") in loaded_names)
    ]
    return draft.with_history(history).with_tools(declared + list(map(_undeferred, loaded)))


def _are_loaded_natively(draft: Draft, tools: list[JSON]) -> bool:
    return "tool_search" in draft.profile.native_tools and all(map(_is_plain_tool, tools))


def _is_plain_tool(tool: JSON) -> bool:
    inner = tool.get("tools") or []
    is_plain = tool["type"] != "custom" and GOOD_NAME.fullmatch(tool.get("name") or "")
    return bool(is_plain) and all(map(_is_plain_tool, inner))


def _undeferred(tool: JSON) -> JSON:
    tool = without(tool, "defer_loading")
    if tool.get("tools"):
        tool["tools"] = [_undeferred(inner) for inner in tool["tools"]]
    return tool


@rule(
    "tool-namespaces",
    "Declares the tools of a namespace one by one, as `namespace__name`.",
    formats=(RESPONSES,),
    when="tools",
    example={
        "tools": [
            {"type": "namespace", "name": "time", "tools": [{"type": "custom", "name": "at"}]}
        ]
    },
    refusal="not allowed inside a namespace",
)
def tool_namespaces(draft: Draft) -> Draft:
    tools = []
    known = {}
    for group in draft.tools:
        if group["type"] != "namespace":
            tools.append(group)
            continue
        for tool in group["tools"]:
            name = tool.get("name")
            if name:
                descriptions = [group.get("description"), tool.get("description")]
                about = "\n\n".join(filter(None, descriptions))
                tool = {**tool, "name": f"{group['name']}__{name}", "description": about}
                known[tool["name"]] = ClientTool(name, namespace=group["name"])
            tools.append(tool)

    flattened = {tool.namespace for tool in known.values()}

    def qualify(mention: JSON) -> JSON:
        namespace = mention.get("namespace")
        if namespace not in flattened:
            return mention
        return {**without(mention, "namespace"), "name": f"{namespace}__{mention['name']}"}

    return with_client_tools(edit_mentions(draft.with_tools(tools), qualify), known)
