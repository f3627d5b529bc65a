"""Estimates of tokens, for when no upstream has counted them.

The constants are fitted to the `usage` of recorded DeepSeek calls. A text's size is its length in
English characters, of which a Chinese one counts as two.
"""

from typing import TYPE_CHECKING, Any, cast

from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.steps import Steps

if TYPE_CHECKING:
    from deepseek_asgi.formats.base import Dialect, Format

SIZE_OF_A_TOKEN = 4
# What DeepSeek bills for an image at most. A file's length can't be known here.
MEDIA_TOKENS = 1024
# The markers around a message, and those around a tool call.
ITEM_TOKENS = 4
CALL_TOKENS = 32
# What DeepSeek writes at a prompt's start to explain tools, thinking and an output format.
TOOLS_PREAMBLE_TOKENS = 215
THINKING_PREAMBLE_TOKENS = 79
FORMAT_PREAMBLE_TOKENS = 22

_ITEMS_IN_A_STEP = 200
_MEDIA_PARTS = ("image_url", "input_image", "file", "input_file")
_CALL_TYPES = ("function", "custom", "function_call", "custom_tool_call")
# The model is not shown these fields of an item.
_UNSEEN_FIELDS = frozenset(
    {"type", "role", "id", "call_id", "tool_call_id", "status", "encrypted_content", "signature"}
)


def text_size(text: str | bytes | bytearray) -> int:
    """Return the mean of a text's characters and its bytes in UTF-8."""
    if text.isascii():
        return len(text)
    if isinstance(text, str):
        return (len(text) + len(text.encode(errors="replace"))) // 2
    return (len(text.decode(errors="replace")) + len(text)) // 2


def tokens_in(size: int) -> int:
    """Estimate the tokens in a text of this size."""
    return max(size // SIZE_OF_A_TOKEN, 1) if size else 0


def item_tokens(item: JSON, *, with_reasoning: bool = True) -> int:
    """Estimate the tokens of one message or item of a history."""
    if not with_reasoning and item.get("type") == "reasoning":
        return 0
    tokens = ITEM_TOKENS
    size = 0
    pending: list[Any] = [item]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            size += text_size(value)
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, dict) and _is_media(value):
            tokens += MEDIA_TOKENS
        elif isinstance(value, dict):
            tokens += CALL_TOKENS * (value.get("type") in _CALL_TYPES)
            pending += _seen_values(value, with_reasoning)
    return tokens + tokens_in(size)


def _is_media(value: JSON) -> bool:
    # A message could pose as an image, to be counted as less than it is.
    return value.get("type") in _MEDIA_PARTS and "role" not in value


def _seen_values(value: JSON, with_reasoning: bool) -> list[Any]:
    if "tools" in value:
        # A schema's keys are in the prompt too.
        return [encode(value).decode()]
    unseen = _UNSEEN_FIELDS if with_reasoning else _UNSEEN_FIELDS | {"reasoning_content"}
    if value.get("type") == "reasoning" and value.get("content"):
        unseen |= {"summary"}
    return [child for field, child in value.items() if field not in unseen]


def prompt_tokens(format: "Format", request: JSON) -> Steps[int]:
    """Estimate the tokens of a request's prompt."""
    if not format.history_field:
        return item_tokens({"prompt": request.get("prompt"), "suffix": request.get("suffix")})
    dialect = cast("Dialect", format)
    tokens = tokens_in(text_size(str(request.get("instructions") or "")))
    tools = request.get("tools") or request.get("functions")
    if tools:
        shown = _shown_tools(tools, dialect.history(request))
        tokens += TOOLS_PREAMBLE_TOKENS + _json_tokens(shown)
    if dialect.thinking(request) is not False:
        tokens += THINKING_PREAMBLE_TOKENS
    output_format = dialect.output_format(request)
    if output_format.get("type", "text") != "text":
        tokens += FORMAT_PREAMBLE_TOKENS + _json_tokens(output_format)
    for position, item in enumerate(dialect.history(request)):
        if position % _ITEMS_IN_A_STEP == 0:
            yield
        # Without tools, DeepSeek leaves earlier reasoning out.
        tokens += item_tokens(item, with_reasoning=bool(tools))
    return tokens


def _shown_tools(tools: list[JSON], history: list[JSON]) -> list[JSON]:
    """Return the declared tools that count. A deferred one does once a chat message names it.

    In Responses, the item that loads one holds it in full, and is counted with the history.
    """
    if not any(tool.get("defer_loading") for tool in tools):
        return tools
    lists = [item["tools"] for item in history if isinstance(item.get("tools"), list)]
    loaded = {_function_name(tool) for each in lists for tool in each} - {None}
    return [
        tool for tool in tools if not tool.get("defer_loading") or _function_name(tool) in loaded
    ]


def _function_name(tool: object) -> str | None:
    match tool:
        case {"function": {"name": str(name)}}:
            return name
    return None


def _json_tokens(value: object) -> int:
    return tokens_in(text_size(encode(value)))
