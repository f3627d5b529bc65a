"""Repairs of the schemas of tools, and of `strict`."""

from collections.abc import Callable

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.rule import A_DAY, NO_ARGUMENTS, a_tool, rule
from deepseek_asgi.repairs.strict import (
    check_strict_size,
    is_enforceable_tool,
    with_own_definitions,
)

_TYPES_WITH_PARAMETERS = ("function", "tool_search")
_WITH_DEFINITIONS = {
    "type": "object",
    "properties": {"zone": {"$ref": "#/$defs/Zone"}},
    "$defs": {"Zone": {"type": "string"}},
}


def _offered(draft: Draft) -> list[JSON]:
    """Return the tools that DeepSeek checks. Under `tool_choice: "none"` it checks none."""
    if draft.body.get("tool_choice") == "none":
        return []
    return [tool for tool in draft.tools if tool["type"] in ("function", "custom", "tool_search")]


def _edit_parameters(draft: Draft, edit: Callable[[object, JSON], object]) -> Draft:
    if draft.body.get("tool_choice") == "none":
        return draft
    tools = []
    for tool in draft.tools:
        if tool["type"] in _TYPES_WITH_PARAMETERS and tool.get("parameters") is not None:
            tool = {**tool, "parameters": edit(tool["parameters"], tool)}
        tools.append(tool)
    return draft.with_tools(tools)


def has_strict_tools(draft: Draft) -> bool:
    """Return whether DeepSeek will have to enforce any tool's schema."""
    return any(tool.get("strict") for tool in _offered(draft))


def _without_strict(draft: Draft) -> Draft:
    return draft.with_tools([without(tool, "strict") for tool in draft.tools])


@rule(
    "parameters-root",
    "Makes `parameters` that are empty, or have no `type`, a schema of an object.",
    when="tools",
    example={"tools": [a_tool(parameters={})]},
    refusal="schema must be a JSON Schema of",
)
def parameters_root(draft: Draft) -> Draft:
    def as_object(parameters: object, tool: JSON) -> object:
        if not parameters or not isinstance(parameters, dict):
            return NO_ARGUMENTS
        # Arguments are always an object, so a root of another type is the caller's to fix.
        if parameters.get("type") in ("object", "array", "string", "number", "integer", "boolean"):
            return parameters
        return {**parameters, "type": "object"}

    return _edit_parameters(draft, as_object)


@rule(
    "strict-schema",
    "Drops `strict` where a schema is outside the subset that DeepSeek can enforce.",
    when="tools",
    example={"tools": [a_tool(parameters=A_DAY, strict=True)]},
    refusal="Invalid tool parameters schema",
)
def strict_schema(draft: Draft) -> Draft:
    strict = [tool.get("parameters") for tool in _offered(draft) if tool.get("strict")]
    if not strict:
        return draft
    check_strict_size(strict, "tools")
    if all(schema is None or is_enforceable_tool(schema) for schema in strict):
        return draft
    return _without_strict(draft)


@rule(
    "strict-definitions",
    "Moves a strict tool's `$defs` to `$def`, or the model would not see its nested types.",
    when="tools",
    example={"tools": [a_tool(parameters=_WITH_DEFINITIONS, strict=True)]},
)
def strict_definitions(draft: Draft) -> Draft:
    if not has_strict_tools(draft):
        return draft
    return _edit_parameters(
        draft, lambda schema, tool: with_own_definitions(schema) if tool.get("strict") else schema
    )


@rule(
    "strict-mixed",
    "Drops `strict` where only some of the tools have it.",
    when="tools",
    example={"tools": [a_tool(strict=True), a_tool("date")]},
    refusal="Cannot use strict tool with non-strict tool",
)
def strict_mixed(draft: Draft) -> Draft:
    kinds = {bool(tool.get("strict")) for tool in _offered(draft)}
    if len(kinds) > 1:
        return _without_strict(draft)
    return draft


@rule(
    "strict-with-format",
    "Beside strict tools, leaves out the format `text`; for another format, drops `strict`.",
    when="tools",
    example={"tools": [a_tool(strict=True)], "response_format": {"type": "text"}},
    refusal="response_format should not be used with tools",
)
def strict_with_format(draft: Draft) -> Draft:
    kind = draft.dialect.output_format(draft.body).get("type")
    if kind is None or not has_strict_tools(draft):
        return draft
    if kind != "text":
        return _without_strict(draft)
    if draft.format is CHAT:
        return draft.edit(response_format=None)
    return draft


@rule(
    "sloppy-schema",
    "Fixes `parameters` that are not valid JSON Schema, and leaves out only what can't be fixed.",
    when="tools",
    example={"tools": [a_tool(parameters={**NO_ARGUMENTS, "required": None})]},
    refusal="Invalid schema for function",
)
def sloppy_schema(draft: Draft) -> Draft:
    if draft.body.get("tool_choice") == "none":
        return draft
    given = [None if tool.get("strict") else tool.get("parameters") for tool in draft.tools]
    repaired = draft.schema_checker.tool_schemas(given)
    if repaired is given:
        return draft
    tools = []
    for tool, old, new in zip(draft.tools, given, repaired, strict=True):
        if new is not old and tool["type"] in _TYPES_WITH_PARAMETERS:
            tool = {**tool, "parameters": new}
        tools.append(tool)
    return draft.with_tools(tools)


@rule(
    "strict-beta",
    "Sends strict tools to the `/beta` route, the only one that promises to enforce them.",
    formats=(CHAT,),
    when="tools",
    example={"tools": [a_tool(strict=True)]},
)
def strict_beta(draft: Draft) -> Draft:
    if has_strict_tools(draft) and not draft.beta:
        return draft.replace(beta=True)
    return draft
