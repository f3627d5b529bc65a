"""The repair of tool searches, which only Flash's own Responses route reads.

The output of a search, and the tools that it found, are for `loaded-tools`.
"""

from deepseek_asgi.formats.chat.tool_calls import arguments_text
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.tool_view import ClientTool
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.rule import ASK, rule
from deepseek_asgi.repairs.tool_forms import with_client_tools
from deepseek_asgi.repairs.tool_groups import has_tool_search

# What Flash calls the search in its prompt.
_NAME = "tool_search"
_A_HOSTED_SEARCH: JSON = {"type": "tool_search_call", "call_id": None, "arguments": {}}


@rule(
    "tool-search",
    "Declares a client's `tool_search` as a function where the upstream lacks it, as Pro does.",
    formats=(RESPONSES,),
    when="tools .type",
    example={"input": [ASK, _A_HOSTED_SEARCH, ASK]},
    refusal="invalid type: null",
)
def tool_search(draft: Draft) -> Draft:
    has_tool = any(map(_is_client_search, draft.tools))
    if not has_tool and "tool_search_call" not in draft.item_types:
        return draft

    name = _free_name(draft.tools) if has_tool else _NAME
    is_native = has_tool_search(draft) and name == _NAME and not _is_forced(draft)
    history = []
    for item in draft.history:
        if item.get("type") != "tool_search_call":
            history.append(item)
        elif RESPONSES.call_ids(item):
            history.append(item if is_native else _as_function_call(item, name))
        # What remains is a hosted search, which DeepSeek refuses for its lack of a `call_id`.
    draft = draft.with_history(history)
    if has_tool and not is_native:
        return _declare_as_function(draft, name)
    return draft


def _is_client_search(tool: JSON) -> bool:
    return tool["type"] == "tool_search" and tool.get("execution") == "client"


def _is_forced(draft: Draft) -> bool:
    """Return whether `tool_choice` names the search. DeepSeek allows that only for a function."""
    choice = draft.body.get("tool_choice")
    return isinstance(choice, dict) and choice["type"] == "tool_search"


def _free_name(tools: list[JSON]) -> str:
    taken = {tool.get("name") for tool in tools if tool["type"] != "tool_search"}
    name = _NAME
    while name in taken:
        name += "_"
    return name


def _declare_as_function(draft: Draft, name: str) -> Draft:
    function = {"type": "function", "name": name}

    def as_function(tool: JSON) -> JSON:
        return without(tool, "execution") | function if _is_client_search(tool) else tool

    def as_mention(mention: JSON) -> JSON:
        return function if mention["type"] == "tool_search" else mention

    choice = draft.body.get("tool_choice")
    if isinstance(choice, dict):
        if choice["type"] == "allowed_tools":
            choice = {**choice, "tools": [as_mention(mention) for mention in choice["tools"]]}
        draft = draft.edit(tool_choice=as_mention(choice))
    draft = draft.with_tools([as_function(tool) for tool in draft.tools])
    return with_client_tools(draft, {name: ClientTool(name, search=True)})


def _as_function_call(search: JSON, name: str) -> JSON:
    call = {"type": "function_call", "call_id": search["call_id"], "name": name}
    return {**call, "arguments": arguments_text(search.get("arguments"))}
