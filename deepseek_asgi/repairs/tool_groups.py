"""Repairs of tools that Responses declares in groups: in a namespace, or in an input item."""

from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.responses.shapes import TOOL_LISTS
from deepseek_asgi.formats.tool_view import ClientTool
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.profiles import PRO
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
    # DeepSeek reads a search's tools where they are, which keeps the prompt's prefix. But they get
    # no repairs there, and none may repeat a function's name.
    readable = _readable_searches(draft)
    taken = set(_function_names(draft.tools))
    left_in_place: set[str] = set()
    for position, item in enumerate(draft.history):
        if item.get("type") not in TOOL_LISTS:
            history.append(item)
            continue
        tools = item["tools"]
        names = _function_names(tools)
        are_new = taken.isdisjoint(names) and len(set(names)) == len(names)
        taken.update(names)
        if position in readable and are_new:
            history.append(item)
            left_in_place.update(names)
            continue
        if RESPONSES.result_id(item):
            history.append(RESPONSES.result(item["call_id"], _announcement(tools)))
        loaded += [tool for tool in tools if left_in_place.isdisjoint(_function_names([tool]))]
    loaded_names = {tool.get("name") for tool in loaded}
    declared = [
        tool
        for tool in draft.tools
        if not (tool.get("defer_loading") and tool.get("name") in loaded_names)
    ]
    return draft.with_history(history).with_tools(declared + list(map(_undeferred, loaded)))


def has_tool_search(draft: Draft) -> bool:
    """Return whether the upstream itself reads a client's tool search and its items."""
    return "tool_search" in draft.profile.native_tools and draft.model != PRO


def _announcement(tools: list[JSON]) -> str:
    """Return what the model is told of the tools that a search found."""
    names = ", ".join(tool.get("name") or tool["type"] for tool in tools)
    return f"Now available: {names}." if names else "No tools were found."


def _function_names(tools: list[JSON]) -> list[str]:
    return [tool["name"] for tool in tools if tool["type"] == "function"]


def _readable_searches(draft: Draft) -> set[int]:
    """Return the positions of the client's search outputs whose tools need no repair."""
    if not has_tool_search(draft):
        return set()
    plain = {
        position: _without_namespaces(item["tools"])
        for position, item in enumerate(draft.history)
        if item.get("type") == "tool_search_output"
        and RESPONSES.result_id(item)
        and all(map(_is_plain_tool, item["tools"]))
    }
    positions = [position for position, tools in plain.items() for _ in tools]
    schemas = [tool.get("parameters") for tools in plain.values() for tool in tools]
    repaired = draft.schema_checker.tool_schemas(schemas)
    checked = zip(positions, schemas, repaired, strict=True)
    return plain.keys() - {position for position, old, new in checked if new is not old}


def _without_namespaces(tools: list[JSON]) -> list[JSON]:
    return [inner for tool in tools for inner in tool.get("tools") or [tool]]


def _is_plain_tool(tool: JSON) -> bool:
    if tool["type"] not in ("function", "namespace") or not GOOD_NAME.fullmatch(tool["name"]):
        return False
    parameters = tool.get("parameters")
    is_object = isinstance(parameters, dict) and parameters.get("type") == "object"
    # A search is never strict, and DeepSeek refuses a mix.
    if tool.get("strict") or not (is_object or parameters is None):
        return False
    return all(map(_is_plain_tool, tool.get("tools") or ()))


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
