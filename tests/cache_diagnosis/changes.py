"""An agent's turn in each format, and the ways in which the next one can differ from it."""

import copy
from collections.abc import Callable
from typing import NamedTuple

from tests.support.samples import (
    OBJECT,
    assistant,
    call_item,
    calling,
    flat_tool,
    output_item,
    result,
    thought_item,
    tool,
    user,
)

FLASH, PRO = "deepseek-flash", "deepseek-v4-pro"


def prose(topic, lines=60):
    return "".join(f"Line {number} of what is known about {topic}.\n" for number in range(lines))


SYSTEM = prose("the rules, in JSON")
QUESTIONS = [user(prose(topic)) for topic in ("bolts", "nuts", "washers")]


def chat_turn(model):
    return {
        "model": model,
        "tools": [tool(name, description=prose(name, 20)) for name in ("stock", "price")],
        "messages": [
            {"role": "system", "content": SYSTEM},
            QUESTIONS[0],
            calling("a", "b", reasoning=prose("looking", 10)),
            result("a", prose("shelf one")),
            result("b", prose("shelf two")),
            assistant(prose("the count"), reasoning_content="Sum."),
            QUESTIONS[1],
        ],
    }


def responses_turn(model):
    return {
        "model": model,
        "instructions": SYSTEM,
        "tools": [flat_tool(name, description=prose(name, 20)) for name in ("stock", "price")],
        "input": [
            QUESTIONS[0],
            thought_item(prose("looking", 10)),
            call_item("a"),
            call_item("b"),
            output_item("a", prose("shelf one")),
            output_item("b", prose("shelf two")),
            thought_item("Sum."),
            assistant(prose("the count")),
            QUESTIONS[1],
        ],
    }


def history(request):
    return request.get("messages") or request["input"]


def next_turn(request, answer_text):
    following = copy.deepcopy(request)
    history(following).extend([assistant(answer_text), QUESTIONS[2]])
    return following


class Change(NamedTuple):
    """An edit of a request, and the part that it changes in the prompt, if any."""

    name: str
    part: str | None
    edit: Callable[[dict], object]


def _set(chat, responses=None):
    return lambda request: request.update(chat if "messages" in request else responses or chat)


def _effort(effort):
    return _set({"reasoning_effort": effort}, {"reasoning": {"effort": effort}})


def _edit_system(request):
    text = SYSTEM.replace("Line 30 ", "Line 30, at 10:41, ")
    if "messages" in request:
        request["messages"][0]["content"] = text
    else:
        request["instructions"] = text


def _flat(tool):
    return tool.get("function", tool)


def _result(request, call_id):
    return next(
        item
        for item in history(request)
        if item.get("tool_call_id") == call_id or ("output" in item and item["call_id"] == call_id)
    )


def _clear_result(request):
    item = _result(request, "b")
    item["output" if "output" in item else "content"] = "[cleared]"


def _swap_results(request):
    items = history(request)
    first = items.index(_result(request, "a"))
    items[first : first + 2] = items[first + 1], items[first]


def _edit_calls(request, **fields):
    for item in history(request):
        for call in item.get("tool_calls") or [item] * ("arguments" in item):
            _flat(call).update(fields)


def _rename_calls(request):
    for item in history(request):
        for holder in (item, *item.get("tool_calls", ())):
            for field in holder.keys() & {"id", "call_id", "tool_call_id"}:
                holder[field] += "_2"


def _edit_reasoning(request):
    if "messages" in request:
        request["messages"][2]["reasoning_content"] = "Other."
    else:
        request["input"][1] = thought_item("Other.")


def _as_parts(request):
    kind = "text" if "messages" in request else "input_text"
    question = next(item for item in history(request) if item.get("role") == "user")
    question["content"] = [{"type": kind, "text": question["content"]}]


def _trim(request):
    items = history(request)
    del items["messages" in request : items.index(QUESTIONS[1])]


def _other_model(request):
    request["model"] = PRO if request["model"] == FLASH else FLASH


CHANGES = [
    Change("nothing", None, lambda request: None),
    Change("sampling", None, _set({"temperature": 0.3, "stream": True})),
    Change("an effort of the same level", None, _effort("medium")),
    Change("the order of tools, which is restored", None, lambda r: r["tools"].reverse()),
    Change("the order of results", None, _swap_results),
    Change("the spacing of arguments", None, lambda r: _edit_calls(r, arguments="{ }")),
    Change("the ids of calls", None, _rename_calls),
    Change("a string as one part", None, _as_parts),
    Change("plain text as the format", None, _set(
        {"response_format": {"type": "text"}}, {"text": {"format": {"type": "text"}}}
    )),
    Change("a late system message", None, lambda r: history(r).insert(
        -1, {"role": "system", "content": "It is noon."}
    )),
    Change("the model", "model", _other_model),
    Change("more effort", "effort", _effort("max")),
    Change("less effort", "effort", _effort("low")),
    Change("no thinking", "effort", _effort("none")),
    Change("a forced call", "effort", _set({"tool_choice": "required"})),
    Change("the system prompt", "instructions", _edit_system),
    Change("a tool more", "tools", lambda r: r["tools"].append(
        tool("order") if "messages" in r else flat_tool("order")
    )),
    Change("a tool less", "tools", lambda r: r["tools"].pop()),
    Change("a tool's words", "tools", lambda r: _flat(r["tools"][1]).update(description="Price.")),
    Change("no tools", "tools", _set({"tool_choice": "none"})),
    Change("JSON mode", "format", _set(
        {"response_format": {"type": "json_object"}},
        {"text": {"format": {"type": "json_schema", "name": "a", "schema": OBJECT}}},
    )),
    Change("a cleared result", "message", _clear_result),
    Change("a call's arguments", "message", lambda r: _edit_calls(r, arguments='{"part":"M6"}')),
    Change("earlier reasoning", "message", _edit_reasoning),
    Change("a trimmed history", "message", _trim),
]  # fmt: skip
