"""Repairs that only Responses needs: for turns that span items, and types that DeepSeek lacks."""

from itertools import groupby, pairwise

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.repairs.content import as_known_part
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.profiles import PRO
from deepseek_asgi.repairs.rule import ASK, a_call_item, rule
from deepseek_asgi.repairs.summaries import summary_message

# These are the beginnings of types, since many come with a date or another suffix.
_HOSTED_TOOLS = (
    "file_search",
    "code_interpreter",
    "computer",
    "mcp",
    "image_generation",
    "local_shell",
    "shell",
    "apply_patch",
    "programmatic_tool_calling",
    "tool_search",
)
_UNREAD_ITEMS = (
    "file_search_call",
    "code_interpreter_call",
    "computer_call",
    "mcp_",
    "image_generation_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
    "compaction",
    "program",
)
_READ_TOOLS = ("function", "custom", "tool_search", "web_search", "web_search_2025_08_26")
READ_ITEMS = frozenset(
    {
        "message",
        "reasoning",
        "function_call",
        "function_call_output",
        "custom_tool_call",
        "custom_tool_call_output",
        "tool_search_call",
        "tool_search_output",
        "web_search_call",
    }
)
# The order of a turn's items.
_REASONING, _TEXT, _CALL = range(3)

_A_REASONING_ITEM = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Look."}]}
_A_MESSAGE = {"role": "assistant", "content": "One moment."}


def is_openai_search(tool: JSON) -> bool:
    """Return whether a tool, or a mention of one, is OpenAI's web search of any date."""
    return bool(tool["type"].startswith("web_search"))


def runs_on_pro(draft: Draft, tool: JSON) -> bool:
    """Return whether a tool is a web search that the upstream runs as it is, as Pro does."""
    has_search = draft.model == PRO and "web_search" in draft.profile.native_tools
    is_known = is_openai_search(tool) and not tool["type"].startswith("web_search_preview")
    return has_search and is_known and draft.format is RESPONSES


@rule(
    "hosted-tools",
    "Leaves out tools that OpenAI would run and DeepSeek ignores, such as `file_search`, or "
    "a web search that `web-search` can't run.",
    formats=(RESPONSES,),
    when="tools tool_choice",
    example={"tools": [{"type": "file_search"}], "tool_choice": {"type": "file_search"}},
    refusal="unknown variant `file_search`",
)
def hosted_tools(draft: Draft) -> Draft:
    native_tools = draft.profile.native_tools

    def is_ignored(tool: JSON) -> bool:
        kind: str = tool["type"]
        if is_openai_search(tool):
            return not runs_on_pro(draft, tool)
        if tool.get("execution") == "client" and "tool_search" in native_tools:
            return False
        return kind.startswith(_HOSTED_TOOLS)

    choice = draft.body.get("tool_choice")
    if isinstance(choice, dict) and is_ignored(choice):
        draft = draft.edit(tool_choice=None)
    return draft.with_tools([tool for tool in draft.tools if not is_ignored(tool)])


@rule(
    "unknown-tools",
    "Reports a tool of a type that DeepSeek is not known to read. It is still sent.",
    formats=(RESPONSES,),
    when="tools",
    example={"tools": [{"type": "telescope"}]},
)
def unknown_tools(draft: Draft) -> Draft:
    unknown = {tool["type"] for tool in draft.tools}.difference(_READ_TOOLS)
    if draft.model != PRO:
        # Flash has DeepSeek's own hosted tools.
        unknown = {kind for kind in unknown if not kind.startswith("deepseek_")}
    return draft.report_if(unknown)


@rule(
    "hosted-items",
    "Reports that the model doesn't see a hosted tool's earlier work.",
    formats=(RESPONSES,),
    when=".type",
    example={"input": [{"type": "file_search_call", "id": "fs_1"}, ASK]},
)
def hosted_items(draft: Draft) -> Draft:
    unread: tuple[str, ...] = _UNREAD_ITEMS
    if draft.model != PRO and "web_search_call" in draft.item_types:
        # Even of its own search, Flash gets back only a page that comes with its `signature`.
        calls = (item for item in draft.history if item.get("type") == "web_search_call")
        if not all(call.get("signature") for call in calls):
            unread += ("web_search_call",)
    return draft.report_if(any(kind.startswith(unread) for kind in draft.item_types))


@rule(
    "unknown-items",
    "Reports an input item of a type that DeepSeek is not known to read. It is still sent.",
    formats=(RESPONSES,),
    when=".type",
    example={"input": [{"type": "telescope_call"}, ASK]},
)
def unknown_items(draft: Draft) -> Draft:
    unknown = draft.item_types - READ_ITEMS
    return draft.report_if(any(not kind.startswith(_UNREAD_ITEMS) for kind in unknown))


@rule(
    "foreign-compaction",
    "Puts a note for a compaction item that another service made, and only that one can open.",
    formats=(RESPONSES,),
    when=".encrypted_content",
    example={"input": [{"type": "compaction", "encrypted_content": "gAAAAA"}, ASK]},
)
def foreign_compaction(draft: Draft) -> Draft:
    if "compaction" not in draft.item_types:
        return draft
    note = summary_message(None)
    return draft.edit_items(lambda item: note if item.get("type") == "compaction" else item)


@rule(
    "agent-message",
    "Sends what one of Codex's agents tells another as a user message. DeepSeek would drop it.",
    formats=(RESPONSES,),
    when=".type",
    example={"input": [{"type": "agent_message", "author": "/root", "content": "Tell the time."}]},
)
def agent_message(draft: Draft) -> Draft:
    if "agent_message" not in draft.item_types:
        return draft
    return draft.edit_items(
        lambda item: _as_user_message(item) if item.get("type") == "agent_message" else item
    )


def _as_user_message(message: JSON) -> JSON:
    label = f"Message from {message.get('author') or 'another agent'}"
    if message.get("recipient"):
        label += f" to {message['recipient']}"
    content = message.get("content") or []
    if isinstance(content, str):
        content = [RESPONSES.text_part(content)]
    parts = [RESPONSES.text_part(f"[{label}]")]
    parts += [as_known_part(RESPONSES, part) for part in content]
    return {"type": "message", "role": "user", "content": parts}


@rule(
    "empty-input",
    "Leaves out an empty `input` list beside `instructions`.",
    formats=(RESPONSES,),
    when="input",
    example={"input": [], "instructions": "Say hello."},
    refusal="must not be empty",
)
def empty_input(draft: Draft) -> Draft:
    return draft.edit(input=None) if draft.body["input"] == [] else draft


@rule(
    "message-type",
    "With the generic profile only: gives an assistant's message the `type` that llama.cpp needs.",
    formats=(RESPONSES,),
    when="role:assistant",
)
def message_type(draft: Draft) -> Draft:
    def with_type(item: JSON) -> JSON:
        if item.get("role") == "assistant" and not item.get("type"):
            return {**item, "type": "message"}
        return item

    return draft.edit_items(with_type)


@rule(
    "interleaved-calls",
    "Puts a turn's reasoning and text ahead of its calls, where they came between or after them.",
    formats=(RESPONSES,),
    when=".call_id",
    example={
        "input": [
            ASK,
            _A_REASONING_ITEM,
            a_call_item("a"),
            _A_MESSAGE,
            RESPONSES.result("a", "Noon."),
        ]
    },
    refusal="No tool output found",
)
def interleaved_calls(draft: Draft) -> Draft:
    def rank(item: JSON) -> int:
        if RESPONSES.call_ids(item):
            return _CALL
        return _REASONING if item.get("type") == "reasoning" else _TEXT

    if draft.is_well_paired:
        return draft
    groups = [list(group) for _, group in groupby(draft.history, RESPONSES.is_by_model)]
    for group, following in pairwise(groups):
        ranks = [rank(item) for item in group]
        if _CALL in ranks and RESPONSES.result_id(following[0]) is not None:
            from_first_call = ranks[ranks.index(_CALL) :]
            if min(from_first_call) < _CALL:
                group.sort(key=rank)
    return draft.with_history([item for group in groups for item in group])


@rule(
    "separated-calls",
    "Rejoins parallel calls that came back as pairs of call and result, if their turn is known.",
    formats=(RESPONSES,),
    when=".call_id",
)
def separated_calls(draft: Draft) -> Draft:
    if not draft.remembered:
        return draft
    history: list[JSON] = []
    results: list[JSON] = []
    previous_turn = None
    for item in draft.history:
        if RESPONSES.result_id(item) is not None:
            results.append(item)
            continue
        turn = _remembered_turn(draft, item)
        if turn is None or turn != previous_turn:
            history += results
            results = []
        previous_turn = turn
        history.append(item)
    return draft.with_history(history + results)


def _remembered_turn(draft: Draft, item: JSON) -> str | None:
    """Return a name for the turn in which the item's call was made, if we remember it."""
    for call_id in RESPONSES.call_ids(item):
        if call_id in draft.remembered:
            return draft.remembered[call_id].first_call_id
    return None
