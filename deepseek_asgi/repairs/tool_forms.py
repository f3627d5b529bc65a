"""Repairs of the kinds and names of tools that DeepSeek lacks.

Such a tool is declared as a plain function, and the draft's `tool_view` says how to undo that.
"""

import hashlib
import re
from collections.abc import Callable

import msgspec

from deepseek_asgi.formats.chat import CHAT, legacy_call_ids
from deepseek_asgi.formats.chat.tool_calls import arguments_text
from deepseek_asgi.formats.codec import JSON, encode, without
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.tool_view import ClientTool, custom_input
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.rule import NO_ARGUMENTS, a_tool, rule

GOOD_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")


def edit_mentions(draft: Draft, edit: Callable[[JSON], JSON]) -> Draft:
    """Pass the earlier calls and a named `tool_choice` through `edit`."""
    dialect = draft.dialect
    choice = draft.body.get("tool_choice")
    if isinstance(choice, dict) and choice["type"] in ("function", "custom"):
        edited = dialect.wire_tool(without(edit(dialect.flat_tool(choice)), "arguments"))
        if edited != choice:
            draft = draft.edit(tool_choice=edited)
    return draft.edit_calls(edit)


def with_client_tools(draft: Draft, tools: dict[str, ClientTool]) -> Draft:
    """Note how the client declared these tools, by their names at the upstream."""
    if not tools:
        return draft
    return draft.replace(tool_view=draft.tool_view.with_tools(tools))


@rule(
    "tool-shape",
    "Nests a tool or a `tool_choice` that came flat, as Responses has it and Cursor sends it.",
    formats=(CHAT,),
    when="tools tool_choice",
    example={"tools": [{"type": "function", "name": "clock"}]},
    refusal="missing field `function`",
)
def tool_shape(draft: Draft) -> Draft:
    choice = draft.body.get("tool_choice")
    if isinstance(choice, dict) and _is_flat(choice):
        draft = draft.edit(tool_choice=_nested(choice))
    tools = draft.body.get("tools") or []
    flat_tools = [tool for tool in tools if not tool.get("function") and _is_flat(tool)]
    if not flat_tools:
        return draft
    custom_names = {tool["name"] for tool in flat_tools if tool["type"] == "custom"}

    def as_custom_call(call: JSON) -> JSON:
        # Cursor sends a custom tool's earlier call as a function's, with the input as arguments.
        if call["type"] == "custom" or call["name"] not in custom_names:
            return call
        text = custom_input(arguments_text(call.get("arguments")))
        return {"type": "custom", "name": call["name"], "input": text}

    draft = draft.edit(tools=[_nested(tool) if _is_flat(tool) else tool for tool in tools])
    return draft.edit_calls(as_custom_call)


def _is_flat(tool: JSON) -> bool:
    return tool["type"] in ("function", "custom") and tool.get(tool["type"]) is None


def _nested(flat: JSON) -> JSON:
    return CHAT.wire_tool(without(flat, "function", "custom"))


@rule(
    "legacy-functions",
    "Sends `functions`, `function_call` and the `function` role as tools, and answers in kind.",
    formats=(CHAT,),
    when="functions .function_call role:function",
    example={
        "functions": [{"name": "clock", "parameters": NO_ARGUMENTS}],
        "function_call": {"name": "clock"},
        "thinking": {"type": "disabled"},
    },
    understood=lambda reply: reply["choices"][0]["finish_reason"].endswith(("call", "calls")),
)
def legacy_functions(draft: Draft) -> Draft:
    history = list(draft.history)
    ids = legacy_call_ids(history)
    call_id = ""
    for position, message in enumerate(draft.history):
        if position in ids:
            call_id = ids[position]
            call = {"id": call_id, "type": "function", "function": message["function_call"]}
            history[position] = {**without(message, "function_call"), "tool_calls": [call]}
        elif message["role"] == "function":
            history[position] = CHAT.result(call_id, message.get("content") or "")
    draft = draft.with_history(history)
    functions = draft.body.get("functions")
    if not functions:
        return draft
    tools = [{**function, "type": "function"} for function in functions]
    choice = draft.body.get("function_call")
    if isinstance(choice, dict):
        choice = {"type": "function", "function": choice}
    if not draft.tools:
        view = msgspec.structs.replace(draft.tool_view, legacy_functions=True, first_call_only=True)
        draft = draft.replace(tool_view=view)
    return draft.with_tools(draft.tools + tools).edit(
        functions=None, function_call=None, tool_choice=draft.body.get("tool_choice") or choice
    )


@rule(
    "custom-tools",
    "Declares a custom tool as a function of one string. Its grammar is shown, not enforced.",
    when="tools tool_choice .tool_calls .call_id",
    example={"tools": [{"type": "custom", "custom": {"name": "sql"}}]},
    refusal="unknown variant `custom`",
)
def custom_tools(draft: Draft) -> Draft:
    has_apply_patch = draft.format is RESPONSES and "apply_patch" in draft.profile.native_tools

    def is_unsupported(tool: JSON) -> bool:
        if tool["type"] != "custom":
            return False
        return not (has_apply_patch and tool["name"] == "apply_patch")

    def as_function(tool: JSON) -> JSON:
        return _as_function(tool) if is_unsupported(tool) else tool

    def as_function_call(mention: JSON) -> JSON:
        if not is_unsupported(mention):
            return mention
        arguments = encode({"input": mention.get("input") or ""}).decode()
        return {**without(mention, "input"), "type": "function", "arguments": arguments}

    known = {
        tool["name"]: msgspec.structs.replace(draft.tool_view[tool["name"]], custom=True)
        for tool in draft.tools
        if is_unsupported(tool)
    }
    if known:
        draft = draft.with_tools([as_function(tool) for tool in draft.tools])
    return with_client_tools(edit_mentions(draft, as_function_call), known)


def _as_function(custom: JSON) -> JSON:
    grammar = custom.get("format") or {}
    if isinstance(grammar.get("grammar"), dict):
        # Chat nests it one level deeper than Responses.
        grammar = grammar["grammar"]
    about = "The tool's whole input, as plain text."
    if grammar.get("definition"):
        about += f" It must match this {grammar.get('syntax')} grammar:\n{grammar['definition']}"
    parameters = {
        "type": "object",
        "properties": {"input": {"type": "string", "description": about}},
        "required": ["input"],
    }
    return {**without(custom, "format"), "type": "function", "parameters": parameters}


@rule(
    "tool-names",
    "Renames a tool whose name has dots, slashes or the like, and restores the name in the reply.",
    when="tools",
    example={"tools": [a_tool("time.now")]},
    refusal="string does not match pattern",
)
def tool_names(draft: Draft) -> Draft:
    names = [tool["name"] for tool in draft.tools if tool["type"] == "function"]
    new_names = {name: _safe_name(name) for name in names if not GOOD_NAME.fullmatch(name)}
    if not new_names:
        return draft

    def rename(named: JSON) -> JSON:
        if named["type"] == "function" and named["name"] in new_names:
            return {**named, "name": new_names[named["name"]]}
        return named

    known = {new: draft.tool_view[old] for old, new in new_names.items()}
    draft = draft.with_tools([rename(tool) for tool in draft.tools])
    return with_client_tools(edit_mentions(draft, rename), known)


def _safe_name(name: str) -> str:
    # The digest keeps `a.b` apart from `a/b` and `a_b`, whatever other tools there are.
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{re.sub(r'[^a-zA-Z0-9_-]', '_', name[:119])}_{digest}"


@rule(
    "repeated-tool",
    "Keeps only the first of the tools that share a name.",
    when="tools",
    example={"tools": [a_tool(), a_tool()]},
    refusal="Tool names must be unique",
)
def repeated_tool(draft: Draft) -> Draft:
    first: dict[object, JSON] = {}
    for position, tool in enumerate(draft.tools):
        identity = tool["name"] if tool["type"] in ("function", "custom") else position
        first.setdefault(identity, tool)
    return draft.with_tools(list(first.values()))
