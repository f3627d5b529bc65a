"""Reads a message of any format for display. It may be a refused one, so no shape is relied on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from deepseek_asgi.cli.inspector.exact_json import compact, parse_object, visible
from deepseek_asgi.formats.codec import JSON

# The fields that hold a request's history, and those that hold a system prompt ahead of it.
HISTORY_FIELDS = ("messages", "input", "prompt")
SYSTEM_FIELDS = ("system", "instructions")
GIST_LENGTH = 120
_MAX_PARSED_ARGUMENTS = 100_000


class Part(NamedTuple):
    """A piece of a message. `kind` is text, reasoning, call, result or other."""

    kind: str
    text: str
    call_id: str = ""
    # The tool that is called.
    name: str = ""

    def call_gist(self) -> str:
        """Return a call with only its arguments' values, which is what tells calls apart."""
        arguments = None
        if len(self.text) <= _MAX_PARSED_ARGUMENTS:
            arguments = parse_object(self.text.encode())
        values = [self.text] if arguments is None else map(_text, arguments.values())
        return _line(f"{self.name}({', '.join(value[:GIST_LENGTH] for value in values)})")


class Message(NamedTuple):
    """A chat message, a Responses item or a message of Anthropic's."""

    role: str
    parts: list[Part]

    def of_kind(self, *kinds: str) -> list[Part]:
        """Return the parts of these kinds."""
        return [part for part in self.parts if part.kind in kinds]

    def gist(self) -> str:
        """Return one short line that tells this message from its neighbours."""
        calls = self.of_kind("call")
        if calls:
            return _line(", ".join(call.call_gist() for call in calls[:10]))
        texts = [part.text for part in self.of_kind("result") or self.of_kind("text") or self.parts]
        # Agents put their own notes, in tags, around the user's words.
        untagged = [text for text in texts if not text.lstrip().startswith("<")]
        return _line((untagged or texts or [""])[-1])


def read_message(item: Any, role_of_text: str = "user") -> Message:
    """Read an item of a history. `role_of_text` is for one that is only content."""
    if not isinstance(item, dict):
        return Message(role_of_text, list(_content(item)) if item else [_other(item)])
    kind = _text(item.get("type"))
    role = _text(item.get("role")) or kind or "item"
    if kind == "reasoning":
        text = _joined(item.get("content")) or _joined(item.get("summary"))
        return Message(role, [Part("reasoning", text)])
    if kind.endswith("_call"):
        return Message(role, [_call(item)])
    if kind.endswith("_output") or item.get("role") in ("tool", "function"):
        call_id = _text(item.get("call_id") or item.get("tool_call_id"))
        result = item.get("output", item.get("content", item.get("tools")))
        return Message(role, [Part("result", _joined(result), call_id, _text(item.get("name")))])
    parts = []
    reasoning = item.get("reasoning_content") or item.get("reasoning")
    if reasoning:
        parts.append(Part("reasoning", _text(reasoning)))
    parts += _content(item.get("content") or item.get("refusal"))
    parts += map(_call, _as_list(item.get("tool_calls")) + _as_list(item.get("function_call")))
    return Message(role, parts if parts or "role" in item else [_other(item)])


def history_of(request: JSON) -> list[Any]:
    """Return a request's messages, items or prompts."""
    return _as_list(next((request[field] for field in HISTORY_FIELDS if field in request), None))


def tool_name(tool: Any) -> str:
    """Return the name of a tool's definition, or else its type."""
    if not isinstance(tool, dict):
        return ""
    return _text(_definition(tool).get("name") or tool.get("type"))


def _content(content: Any) -> Iterator[Part]:
    for block in _as_list(content):
        if not isinstance(block, dict):
            yield Part("text", visible(block)) if isinstance(block, str) else _other(block)
        elif block.get("type") == "thinking":
            yield Part("reasoning", _text(block.get("thinking")))
        elif block.get("type") == "tool_use":
            yield _call(block)
        elif block.get("type") == "tool_result":
            yield Part("result", _joined(block.get("content")), _text(block.get("tool_use_id")))
        elif block.get("text") is not None or block.get("refusal"):
            yield Part("text", _text(block.get("text") or block.get("refusal")))
        else:
            yield _other(block)


def _call(call: Any) -> Part:
    if not isinstance(call, dict):
        return Part("other", f"tool call: {compact(call)}")
    definition = _definition(call)
    arguments = definition.get("arguments", definition.get("input", definition.get("action")))
    call_id = _text(call.get("call_id") or call.get("id"))
    return Part("call", _text(arguments), call_id, tool_name(call))


def _definition(tool: JSON) -> JSON:
    inner = tool.get("function") or tool.get("custom")
    return inner if isinstance(inner, dict) else tool


def _other(value: Any) -> Part:
    if isinstance(value, dict) and isinstance(value.get("type"), str):
        return Part("other", f"[{_text(value['type'])}]")
    return Part("other", compact(value))


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def _joined(content: Any) -> str:
    return "\n".join(part.text for part in _content(content))


def _text(value: Any) -> str:
    if isinstance(value, str):
        return visible(value)
    return "" if value is None else compact(value)


def _line(text: str) -> str:
    return " ".join(text[: 4 * GIST_LENGTH].split())[:GIST_LENGTH]
