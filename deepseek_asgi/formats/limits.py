"""The limits on what a request may hold. They bound the time and memory that it can cost.

A context of a million tokens holds about 5,000 of an agent's messages, or 60,000 JSON values.
"""

from collections.abc import Iterator

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.base import Dialect, Format
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.sizes import has_more_values
from deepseek_asgi.formats.steps import Steps

MAX_VALUES = 500_000
MAX_ITEMS = 50_000
MAX_PARTS = 50_000
MAX_CALLS = 25_000
MAX_TOOLS = 4096
# A namespace's name and description are repeated for each of its tools.
MAX_NAMESPACE_CHARACTERS = 8_000_000
# About twice the text that a context can hold.
MAX_PROMPT_CHARACTERS = 8_000_000
MAX_PROMPT_LINES = 250_000


def check_body(body: bytes) -> Steps[None]:
    """Raise if a body has too many values to be decoded."""
    # A value and its comma take at least two bytes.
    if len(body) > 2 * MAX_VALUES and (yield from has_more_values(body, MAX_VALUES)):
        raise _too_many(MAX_VALUES, "JSON values", None)


def check_values(count: int) -> None:
    """Raise if a request would have too many values."""
    _check(count, MAX_VALUES, "JSON values", None)


def check_tool_count(count: int) -> None:
    """Raise if a request would have too many tools."""
    _check(count, MAX_TOOLS, "tools", "tools")


def check_contents(format: Format, request: JSON, values: int) -> None:
    """Raise if a request, which has its format's shape and this many values, is over a limit."""
    check_values(values)
    if not isinstance(format, Dialect):
        return
    history = format.history(request)
    if values > MAX_CALLS:
        field = format.history_field
        _check(len(history), MAX_ITEMS, "messages or items", field)
        calls = sum(
            len(format.call_ids(item)) or bool(item.get("function_call")) for item in history
        )
        _check(calls, MAX_CALLS, "tool calls", field)
        parts = sum(len(history[at][name]) for at, name in format.part_lists(history))
        _check(parts, MAX_PARTS, "content parts", field)
    holders = [item for item in history if "tools" in item]
    if holders or not request.keys().isdisjoint(("tools", "functions", "tool_choice")):
        _check_tools(format, request, [request, *holders])


def check_prompt(texts: list[str], line_breaks: str) -> None:
    """Raise if these texts are too long to be made into a single prompt."""
    characters = sum(map(len, texts))
    _check(characters, MAX_PROMPT_CHARACTERS, "characters for a single prompt", "messages")
    if characters > MAX_PROMPT_LINES:
        lines = sum(map("".join(texts).count, line_breaks))
        _check(lines, MAX_PROMPT_LINES, "lines for a single prompt", "messages")


def _too_many(limit: int, what: str, param: str | None) -> GatewayError:
    message = (
        f"The request, with any history that it resumes, has more than {limit:,} {what}, "
        "which is the gateway's limit."
    )
    return GatewayError(413, message, code="request_too_large", param=param)


def _check(count: int, limit: int, what: str, param: str | None) -> None:
    if count > limit:
        raise _too_many(limit, what, param)


def _check_tools(format: Dialect, request: JSON, holders: list[JSON]) -> None:
    count = len(request["functions"]) if isinstance(request.get("functions"), list) else 0
    repeated = 0
    for holder, tools in _tool_lists(holders):
        count += len(tools)
        check_tool_count(count)
        if holder.get("type") == "namespace":
            texts = (holder.get("name"), holder.get("description"))
            repeated += len(tools) * sum(len(text) for text in texts if isinstance(text, str))
    _check(count, MAX_TOOLS, "tools", "functions")
    what = "characters in namespaces' names and descriptions, counted for each of their tools"
    _check(repeated, MAX_NAMESPACE_CHARACTERS, what, "tools")
    choice = request.get("tool_choice")
    if isinstance(choice, dict):
        for _, allowed in _tool_lists([format.flat_tool(choice)]):
            _check(len(allowed), MAX_TOOLS, "allowed tools", "tool_choice")


def _tool_lists(holders: list[JSON]) -> Iterator[tuple[JSON, list[object]]]:
    """Yield each request, item or namespace that has `tools`, at any depth, with those tools."""
    while holders:
        holder = holders.pop()
        tools = holder.get("tools")
        # Only some of these lists have a shape that was checked.
        if isinstance(tools, list):
            yield holder, tools
            holders += [tool for tool in tools if isinstance(tool, dict) and "tools" in tool]
