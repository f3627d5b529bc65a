"""The outline of a prompt: what DeepSeek writes into it from a request, in its order.

It leaves out DeepSeek's own markers and preambles. So it is no prompt, but two outlines first
differ where the two prompts do. Only a message with no text can be taken for a change in error.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from deepseek_asgi.formats.base import Dialect
from deepseek_asgi.formats.codec import DECODE_ERRORS, JSON, decode, digest, encode, without
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.repairs.output import is_format_instruction
from deepseek_asgi.repairs.profiles import DEEPSEEK, FLASH, PRO
from deepseek_asgi.usage.record import PromptPart

_LEVELS = {"minimal": "low", "medium": "high", "xhigh": "high", "ultra": "max"}
# DeepSeek runs these itself, or ignores them.
_HOSTED_TOOLS = ("web_search", "deepseek_web_search", "file_search", "code_interpreter", "mcp")


class Section(NamedTuple):
    """A stretch of a prompt. `position` is that of the message that it comes from, if any."""

    part: PromptPart
    text: str
    position: int | None = None
    is_reasoning: bool = False


def outline_of(dialect: Dialect, request: JSON, upstream: int = 0) -> Steps[list[Section]]:
    """Return the outline of a request, as the upstream at this place in the order gets it."""
    model = request["model"]
    is_pro = model == PRO
    if model in DEEPSEEK.known_models and not is_pro:
        model = FLASH
    instructions, history = _take_instructions(dialect, request, is_pro)
    tools = _tools_text(dialect, request, is_pro)
    effort = _effort(dialect, request)
    user = request.get("user" if dialect is RESPONSES else "user_id")
    sections = [
        Section("model", f"{model} at upstream {upstream + 1}" if upstream else model),
        # DeepSeek keeps a cache for each user id.
        Section("user", str(user or "")),
        # Pro writes nothing for either of these two.
        Section("effort", "none or low" if is_pro and effort in ("none", "low") else effort),
        *instructions,
        Section("tools", tools),
        Section("format", _format_text(dialect.output_format(request))),
    ]
    shows_reasoning = bool(tools) and effort != "none"
    turns = dialect.turns(dialect.history(request))
    reasoning = {turn.start: turn.reasoning or "" for turn in turns}
    for position, item in _with_results_in_order(dialect, history):
        yield
        if position in reasoning:
            if position == turns[0].start:
                sections.append(Section("effort", "thinking" if shows_reasoning else "none"))
            if shows_reasoning:
                text = reasoning[position]
                sections.append(Section("message", text, position, is_reasoning=True))
        if is_format_instruction(item):
            sections.append(Section("format", _content_text(item["content"])))
        elif item.get("type") not in ("reasoning", "web_search_call"):
            sections.append(Section("message", _item_text(dialect, item), position))
    return sections


def _effort(dialect: Dialect, request: JSON) -> str:
    if dialect.thinking(request) is False:
        return "none"
    asked = request.get("reasoning_effort")
    if dialect is RESPONSES:
        asked = (request.get("reasoning") or {}).get("effort")
    # With thinking switched on beside it, "none" stands for the default.
    if asked in (None, "none"):
        return "high"
    return _LEVELS.get(str(asked), str(asked))


def _take_instructions(
    dialect: Dialect, request: JSON, is_pro: bool
) -> tuple[list[Section], list[tuple[int, JSON]]]:
    """Return the system text that goes ahead of the tools, and the rest of the history."""
    history = list(enumerate(dialect.history(request)))
    has_field = dialect is RESPONSES and request.get("instructions")
    texts = [request["instructions"]] if has_field else []
    if is_pro:
        leading = {at: item for at, item in history if item.get("role") == "system"}
    else:
        # Only one system text leads: the `instructions` field, or else the first message.
        first = [] if has_field else history[:1]
        leading = {at: item for at, item in first if item.get("role") in ("system", "developer")}
    format_texts: list[str] = []
    for item in leading.values():
        text = _content_text(item.get("content"))
        if is_format_instruction(item):
            format_texts.append(text)
        else:
            texts.append(text)
    sections = [
        Section("instructions", "\n\n".join(texts)),
        Section("format", "".join(format_texts)),
    ]
    return sections, [(at, item) for at, item in history if at not in leading]


def _tools_text(dialect: Dialect, request: JSON, is_pro: bool) -> str:
    choice = request.get("tool_choice")
    if choice == "none":
        return ""
    tools = [dialect.flat_tool(tool) for tool in request.get("tools") or ()]
    if isinstance(choice, dict) and (forced := dialect.flat_tool(choice).get("name")):
        tools = [tool for tool in tools if tool.get("name") == forced]
    return "\n".join(
        _tool_text(tool)
        for tool in tools
        if tool["type"] not in _HOSTED_TOOLS and not (is_pro and tool["type"] == "tool_search")
    )


def _tool_text(tool: JSON) -> str:
    shown = {field: tool[field] for field in ("description", "parameters") if tool.get(field)}
    line = f"{tool.get('name') or tool['type']} {_json(shown)}"
    members = tool.get("tools") if tool["type"] == "namespace" else None
    return "\n".join([line, *map(_tool_text, members or ())])


def _format_text(output_format: JSON) -> str:
    kind = output_format.get("type", "text")
    return "" if kind == "text" else _json(output_format.get("schema", kind))


def _with_results_in_order(
    dialect: Dialect, history: list[tuple[int, JSON]]
) -> Iterator[tuple[int, JSON]]:
    """Put each turn's tool results in the order of their calls, as DeepSeek does."""
    calls = (call_id for _, item in history for call_id in dialect.call_ids(item))
    ranks: dict[str | None, int] = {call_id: rank for rank, call_id in enumerate(calls)}
    for _, stretch in groupby(history, lambda entry: dialect.result_id(entry[1]) is None):
        yield from sorted(stretch, key=lambda entry: ranks.get(dialect.result_id(entry[1]), 0))


def _item_text(dialect: Dialect, item: JSON) -> str:
    if dialect.result_field in item and dialect.result_id(item) is not None:
        return f"tool: {_content_text(item[dialect.result_field])}"
    lines = [_call_text(call) for call in dialect.flat_calls([item])]
    if "role" in item:
        lines.insert(0, f"{item['role']}: {_content_text(item.get('content'))}")
    return "\n".join(lines) or _json(without(item, "id", "call_id", "status"))


def _call_text(call: JSON) -> str:
    arguments = call.get("arguments", call.get("input"))
    # DeepSeek writes the arguments anew, so their spacing is no change.
    with suppress(*DECODE_ERRORS):
        arguments = _json(decode(arguments) if isinstance(arguments, str) else arguments)
    return f"{call.get('name')}({arguments})"


def _content_text(content: str | list[JSON] | None) -> str:
    if not isinstance(content, list):
        return content or ""
    return "\n\n".join(map(_part_text, content))


def _part_text(part: JSON) -> str:
    text = part.get("text")
    return text if isinstance(text, str) else f"[{part.get('type')} {digest(encode(part))}]"


def _json(value: Any) -> str:
    return encode(value).decode()
