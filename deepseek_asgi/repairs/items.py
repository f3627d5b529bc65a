"""What only the Responses route has: a turn spread over items, and tools that OpenAI hosts."""

from itertools import groupby, pairwise

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.profiles import PRO
from deepseek_asgi.repairs.rule import ASK, a_call_item, rule

_HOSTED_TOOLS = (
    *("web_search", "file_search", "code_interpreter", "computer", "mcp", "image_generation"),
    *("local_shell", "shell", "apply_patch", "programmatic_tool_calling", "tool_search"),
)
_UNREAD_ITEMS = (
    *(
        "file_search_call",
        "code_interpreter_call",
        "computer_call",
        "mcp_",
        "image_generation_call",
    ),
    *("local_shell_call", "shell_call", "apply_patch_call", "compaction", "program"),
)

_THOUGHT = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Look."}]}
_REMARK = {"role": "assistant", "content": "One moment."}


@rule(
    "hosted-tools",
    "Leaves out tools that OpenAI would run and DeepSeek ignores, such as `web_search` on Flash.",
    formats=(RESPONSES,),
    when="tools tool_choice",
    example={"tools": [{"type": "file_search"}], "tool_choice": {"type": "file_search"}},
    refusal="unknown variant `file_search`",
)
def hosted_tools(draft: Draft) -> Draft:
    def is_ignored(tool: JSON) -> bool:
        kind: str = tool["type"]
        if kind.startswith("web_search") and draft.body["model"] == PRO:
            return kind.startswith("web_search_preview")
        return kind.startswith(_HOSTED_TOOLS) and tool.get("execution") != "client"

    choice = draft.body.get("tool_choice")
    if isinstance(choice, dict) and is_ignored(choice):
        draft = draft.edit(tool_choice=None)
    return draft.with_tools([tool for tool in draft.tools if not is_ignored(tool)])


@rule(
    "hosted-items",
    "Reports that the model doesn't see a hosted tool's earlier work, or a compacted history.",
    formats=(RESPONSES,),
    when=".type",
    example={"input": [{"type": "compaction", "encrypted_content": "a"}, ASK]},
)
def hosted_items(draft: Draft) -> Draft:
    unread = _UNREAD_ITEMS if draft.body["model"] == PRO else (*_UNREAD_ITEMS, "web_search_call")
    kinds = {item.get("type") or "" for item in draft.history}
    return draft.report_if(any(kind.startswith(unread) for kind in kinds))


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
    "interleaved-calls",
    "Puts a turn's reasoning and text ahead of its calls, where they came between or after them.",
    formats=(RESPONSES,),
    when=".call_id",
    example={"input": [ASK, _THOUGHT, a_call_item("a"), _REMARK, RESPONSES.result("a", "Noon.")]},
    refusal="No tool output found",
)
def interleaved_calls(draft: Draft) -> Draft:
    def rank(item: JSON) -> int:
        return 2 if RESPONSES.call_ids(item) else int(item.get("type") != "reasoning")

    if draft.is_well_paired:
        return draft
    runs = [list(run) for _, run in groupby(draft.history, RESPONSES.is_by_model)]
    for run, following in pairwise(runs):
        ranks = list(map(rank, run))
        if 2 in ranks and RESPONSES.result_id(following[0]) is not None:
            first_call = ranks.index(2)
            if min(ranks[first_call:]) < 2:
                run.sort(key=rank)
    return draft.with_history([item for run in runs for item in run])


@rule(
    "separated-calls",
    "Rejoins parallel calls that came back as pairs of call and result, if we remember their turn.",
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
        ids = RESPONSES.call_ids(item)
        thought = draft.remembered.get(ids[0]) if ids else None
        if thought is None or thought.turn != previous_turn:
            history += results
            results = []
        previous_turn = thought.turn if thought else None
        history.append(item)
    return draft.with_history(history + results)
