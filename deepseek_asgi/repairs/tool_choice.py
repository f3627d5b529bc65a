"""Repairs of which tools the model may or must call."""

import msgspec

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.items import is_openai_search
from deepseek_asgi.repairs.rule import a_tool, rule

_FORCED: JSON = {"tools": [a_tool()], "tool_choice": "required"}
_ONLY_THE_CLOCK = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [a_tool()]}}


@rule(
    "allowed-tools",
    "Declares only the tools that `allowed_tools` lists, with its mode as the `tool_choice`.",
    when="tool_choice",
    example={"tools": [a_tool(), a_tool("date")], "tool_choice": _ONLY_THE_CLOCK},
    refusal="allowed_tools",
)
def allowed_tools(draft: Draft) -> Draft:
    choice = draft.body["tool_choice"]
    if not isinstance(choice, dict) or choice["type"] != "allowed_tools":
        return draft
    choice = draft.dialect.flat_tool(choice)
    mentions = map(draft.dialect.flat_tool, choice["tools"])
    allowed = {_identity(mention, mention.get("namespace")) for mention in mentions}
    tools = []
    for tool in draft.tools:
        if _identity(tool) in allowed:
            tools.append(tool)
        elif tool["type"] == "namespace" and draft.dialect.calls_are_items:
            inner = [each for each in tool["tools"] if _identity(each, tool["name"]) in allowed]
            if inner:
                tools.append({**tool, "tools": inner})
    mode = choice.get("mode", "auto") if tools else None
    return draft.with_tools(tools).edit(tool_choice=mode)


def _identity(tool: JSON, namespace: object = None) -> str:
    # One search has several types, and OpenAI's `tool_choice` doesn't take them all.
    kind = "web_search" if is_openai_search(tool) else tool["type"]
    return repr((kind, namespace, tool.get("name")))


def _is_forced(draft: Draft) -> bool:
    return bool(draft.body.get("tools")) and draft.body["tool_choice"] not in ("auto", "none")


@rule(
    "forced-tool",
    "Turns default thinking off for a request that forces a tool call.",
    when="tool_choice",
    example=_FORCED,
    refusal="Thinking mode does not support this tool_choice",
)
def forced_tool(draft: Draft) -> Draft:
    if _is_forced(draft) and draft.dialect.thinking(draft.body) is None:
        return draft.replace(body=draft.dialect.without_thinking(draft.body))
    return draft


@rule(
    "forced-tool-over-thinking",
    "Keeps a forced tool call and turns thinking off, where the request asked for both.",
    when="tool_choice",
    example={**_FORCED, "reasoning_effort": "high"},
    refusal="Thinking mode does not support this tool_choice",
)
def forced_tool_over_thinking(draft: Draft) -> Draft:
    if _is_forced(draft) and draft.dialect.thinking(draft.body):
        return draft.replace(body=draft.dialect.without_thinking(draft.body))
    return draft


@rule(
    "one-call",
    "Honours `parallel_tool_calls: false` by passing on only the first call of a turn.",
    when="parallel_tool_calls",
    example={"tools": [a_tool()], "parallel_tool_calls": False},
)
def one_call(draft: Draft) -> Draft:
    if draft.body["parallel_tool_calls"] or not draft.body.get("tools"):
        return draft
    view = msgspec.structs.replace(draft.tool_view, first_call_only=True)
    return draft.edit(parallel_tool_calls=None).replace(tool_view=view)
