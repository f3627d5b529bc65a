"""Repairs that serve OpenAI's web search with DeepSeek's own, which Flash has.

DeepSeek writes its calls and citations in OpenAI's shapes, so answers need no translation. All
that is said of it here comes from DeepSeek's docs, and not from a recording.
"""

from deepseek_asgi.errors import bad_request, unsupported
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.items import READ_ITEMS, hosted_tools, is_openai_search, runs_on_pro
from deepseek_asgi.repairs.output import with_instruction
from deepseek_asgi.repairs.profiles import FLASH, PRO, SEARCH_TOOL
from deepseek_asgi.repairs.rule import rule

SEARCH_INSTRUCTION = "Search the web before you answer, even if you think that you know the answer."

# The options of a search that only tune it, each with the value that asks for nothing.
_HINTS = {"user_location": None, "search_context_size": "medium", "search_content_types": ["text"]}
# The options that bound what a search may reach. Ignoring one would mislead.
_BOUNDS = ("filters", "allowed_domains", "blocked_domains", "external_web_access")
# The fields of a request that DeepSeek ignores beside its search, likewise with that value.
_IGNORED_FIELDS = {
    "temperature": 1,
    "top_p": 1,
    "stop": None,
    "seed": None,
    "parallel_tool_calls": True,
}
_LOGPROBS_FIELDS = ("logprobs", "top_logprobs")


def has_only_server_tools(draft: Draft) -> bool:
    """Return whether a request has tools, and DeepSeek runs all of them itself."""
    tools = draft.body.get("tools") or ()
    return bool(tools) and all(map(_is_server_tool, tools))


def _is_server_tool(tool: JSON) -> bool:
    return bool(tool["type"].startswith("deepseek_"))


def _searches(draft: Draft) -> list[JSON]:
    """Return the options of each of OpenAI's searches that a request asks for."""
    searches = [tool for tool in draft.tools if is_openai_search(tool)]
    if draft.format is CHAT and "web_search_options" in draft.traits:
        searches.append(draft.body["web_search_options"])
    return searches


def _obstacle(draft: Draft) -> str | None:
    """Return why DeepSeek's search can't serve a request, or None if it can."""
    if SEARCH_TOOL not in draft.profile.native_tools:
        return "there is none through responses_via_chat, or on a generic or single-prompt backend"
    if draft.underlying_model:
        return "the upstream has its own name for the model, so it is not known to have a search"
    if draft.model == PRO:
        return f"{PRO} has only the tool `web_search` of the Responses API. Use that, or {FLASH}"
    if draft.model not in draft.profile.known_models:
        return f"this model is not known to have a search. Use {FLASH}"
    if not draft.policy.allow_server_tools:
        return "the gateway's owner has not set allow_server_tools"
    if web_search.name in draft.policy.disabled:
        return f"the gateway's owner has `{web_search.name}` in disabled_repairs"
    return _conflict(draft)


def _conflict(draft: Draft) -> str | None:
    """Return what a request has that doesn't go with DeepSeek's search, if anything."""
    has_others = not all(is_openai_search(tool) or _is_server_tool(tool) for tool in draft.tools)
    if has_others or any(item.get("tools") for item in draft.history):
        return "DeepSeek is not known to search beside other tools. Declare the search alone"
    if draft.dialect.output_format(draft.body).get("type", "text") != "text":
        return "DeepSeek doesn't search for an answer in JSON. Ask for text"
    if any(map(draft.body.get, _LOGPROBS_FIELDS)):
        return "DeepSeek gives no logprobs beside a search"
    if draft.history and _is_continued(draft, draft.history[-1]):
        return "DeepSeek can't continue this answer with a search. End with the user's message"
    return None


def _is_continued(draft: Draft, last: JSON) -> bool:
    if draft.format is CHAT:
        return bool(last.get("server_tool_calls"))
    return last.get("role") == "assistant" or last.get("type") in ("reasoning", "web_search_call")


def _is_forced(draft: Draft) -> bool:
    """Return whether `tool_choice` leaves the model nothing to do but search."""
    choice = draft.body["tool_choice"]
    if isinstance(choice, dict):
        return is_openai_search(choice)
    has_only_searches = bool(_searches(draft)) and all(map(is_openai_search, draft.tools))
    return choice == "required" and has_only_searches


@rule(
    "lone-search",
    "Refuses a request whose only tool is a web search that can't run. Claude Code would "
    "pass the model's guesses off as results.",
    when="web_search_options",
    is_for_messages=True,
)
def lone_search(draft: Draft) -> Draft:
    obstacle = _obstacle(draft)
    if obstacle:
        raise unsupported(f"This request is for a web search, but {obstacle}.", "tools")
    return draft


@rule(
    "forced-search",
    "Asks for a forced web search in a system message, since DeepSeek lets the model decide. "
    "Refuses the request if no search can run.",
    when="tool_choice",
)
def forced_search(draft: Draft) -> Draft:
    if not _is_forced(draft) or any(runs_on_pro(draft, tool) for tool in draft.tools):
        return draft
    obstacle = _obstacle(draft) if _searches(draft) else "`tools` doesn't declare one"
    if obstacle is None:
        return with_instruction(draft, SEARCH_INSTRUCTION)
    if hosted_tools.name in draft.policy.disabled:
        # The tool is not left out, so it is for the upstream to judge.
        return draft
    raise unsupported(f"`tool_choice` forces a web search, but {obstacle}.", "tool_choice")


@rule(
    "web-search",
    "With `allow_server_tools`: runs DeepSeek's search on Flash, for OpenAI's web search as the "
    "only tool or for `web_search_options`.",
    when="tools web_search_options",
)
def web_search(draft: Draft) -> Draft:
    searches = _searches(draft)
    if not searches or _obstacle(draft) or not _may_search(draft):
        return draft
    ignored = _fields_in_use(draft.body, _IGNORED_FIELDS)
    other_options: JSON = {}
    for options in searches:
        _check_options(draft, options)
        ignored += _fields_in_use(options, _HINTS)
        other_options |= without(options, *_HINTS, *_BOUNDS)
    tools = [tool for tool in draft.tools if _is_server_tool(tool)]
    if all(tool["type"] != SEARCH_TOOL for tool in tools):
        tools.append({**other_options, "type": SEARCH_TOOL})
    names = [f"ignored-{field}" for field in dict.fromkeys(ignored)]
    draft = draft.with_changes(*(name for name in names if name not in draft.policy.disabled))
    return _without_search_fields(draft.with_tools(tools))


def _may_search(draft: Draft) -> bool:
    choice = draft.body.get("tool_choice")
    return choice in (None, "auto", "required") or _is_forced(draft)


def _fields_in_use(holder: JSON, defaults: JSON) -> list[str]:
    return [field for field, usual in defaults.items() if holder.get(field) not in (None, usual)]


def _check_options(draft: Draft, options: object) -> None:
    param = "tools" if options in draft.tools else "web_search_options"
    if not isinstance(options, dict):
        raise bad_request("`web_search_options` must be an object.", param)
    filters = options.get("filters")
    has_filters = any(filters.values()) if isinstance(filters, dict) else filters
    if has_filters or options.get("allowed_domains") or options.get("blocked_domains"):
        message = (
            "DeepSeek's search can't keep to `allowed_domains`, `blocked_domains` or other "
            "`filters`. Leave them out to search the whole web."
        )
        raise unsupported(message, param)
    if options.get("external_web_access") is False:
        message = "DeepSeek's search is always live, so `external_web_access` can't be false."
        raise unsupported(message, param)


def _without_search_fields(draft: Draft) -> Draft:
    """Leave out the fields that DeepSeek refuses beside its search, or that other rules act on."""
    unset = {field: None for field in _LOGPROBS_FIELDS if not draft.body.get(field)}
    return draft.edit(web_search_options=None, tool_choice=None, parallel_tool_calls=None, **unset)


@rule(
    "items-beside-search",
    "Leaves out the input items that DeepSeek doesn't read, since beside its search it refuses "
    "them.",
    formats=(RESPONSES,),
    when=".type",
)
def items_beside_search(draft: Draft) -> Draft:
    return _without_unread_items(draft) if has_only_server_tools(draft) else draft


def _without_unread_items(draft: Draft) -> Draft:
    items = [item for item in draft.history if (item.get("type") or "message") in READ_ITEMS]
    return draft.with_history(items)


def without_search(draft: Draft) -> Draft:
    """Undo these repairs, for the normal form. An earlier release left the search out."""
    draft = draft.with_tools([tool for tool in draft.tools if tool["type"] != SEARCH_TOOL])
    if not all(map(_is_server_tool, draft.tools)):
        return draft
    instruction = {"role": "system", "content": SEARCH_INSTRUCTION}
    history = [item for item in draft.history if item != instruction]
    # An `input` that was a string has become a list wherever the instruction was added.
    draft = draft.edit(**{draft.dialect.history_field: history})
    if draft.format is RESPONSES:
        draft = _without_unread_items(draft)
    return _without_search_fields(draft)
