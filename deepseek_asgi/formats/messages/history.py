"""Translates a request's system prompt and messages into chat messages.

Each message is translated by itself and stays in its place, so that one turn's prompt is a prefix
of the next one's.
"""

from collections.abc import Iterable

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.messages import shapes
from deepseek_asgi.formats.messages.blocks import (
    LEFT_OUT,
    Block,
    BlockTranslator,
    as_content,
    blocks_in,
)
from deepseek_asgi.formats.messages.tools import Toolbox
from deepseek_asgi.formats.steps import Steps

# Claude Code's first system block. It is for Anthropic's accounts, and differs between sessions.
_BILLING_LINE = "x-anthropic-billing-header:"
_FAILED = "The tool call failed."
_MESSAGE_FIELDS = frozenset({"role", "content", "clear_at", "output_config"})


class History:
    """Gathers the chat messages for one request."""

    def __init__(self, toolbox: Toolbox, changes: list[str]) -> None:
        self._toolbox = toolbox
        self._changes = changes
        self._messages: list[JSON] = []
        # How many of them a `compaction` block has replaced. Their system messages stay.
        self._summarised_count = 0
        # The blocks of the assistant's turn, which may span several messages.
        self._turn: list[Block] = []
        # The tools that the message being read has loaded.
        self._loaded: list[JSON] = []
        # The names of the tools that the model has been told are gone.
        self._removed: set[str | None] = set()

    def translate(self, request: JSON) -> Steps[list[JSON]]:
        """Return the chat messages."""
        yield from self._add_system(blocks_in(request.get("system"), "system"))
        messages = request["messages"]
        # A closing assistant message is not an answer, but the start of one.
        asked = messages[:-1] if messages[-1]["role"] == "assistant" else messages
        last_positions = {message["role"]: position for position, message in enumerate(asked)}
        last_answer = last_positions.get("assistant", -1)
        last_question = last_positions.get("user", -1)
        for position, message in enumerate(messages):
            yield
            if not _MESSAGE_FIELDS.issuperset(message):
                self._changes.append("fields-left-out")
            blocks = blocks_in(message.get("content"), f"messages[{position}].content")
            if message["role"] == "assistant":
                for block in blocks:
                    yield
                    self._turn.append(block)
                continue
            yield from self._add_turn()
            if message["role"] == "user":
                yield from self._add_user(blocks, is_new=position > last_answer)
                continue
            if message.get("output_config"):
                self._changes.append("ignored-messages.output_config")
            is_cleared = message.get("clear_at") == "next_user_message" and position < last_question
            if not is_cleared:
                yield from self._add_system(blocks)
        yield from self._add_turn(is_last=True)
        return self._without_summarised()

    def _without_summarised(self) -> list[JSON]:
        count = self._summarised_count
        instructions = [each for each in self._messages[:count] if each["role"] == "system"]
        return instructions + self._messages[count:]

    def _add_system(self, blocks: Iterable[Block]) -> Steps[None]:
        parts = []
        for block in blocks:
            yield
            if block.kind in ("tool_addition", "tool_removal"):
                parts += self._change_tools(block)
            elif block.kind != "text":
                self._changes.append(LEFT_OUT)
            elif text := _without_billing_line(block.checked(shapes.Text)["text"]):
                parts.append(CHAT.text_part(text))
        if parts or self._loaded:
            self._add_with_loaded_tools(as_content(parts))

    def _change_tools(self, block: Block) -> list[JSON]:
        """Take a tool's addition or removal, and return what the model is to be told of it."""
        tool = block.checked(shapes.ToolChange)["tool"]
        name = (tool.get("definition") or tool).get("name")
        if block.kind == "tool_removal":
            # To take it out of `tools` would change the prompt's start.
            self._removed.add(name)
            self._changes.append("tool-removal-told")
            return [CHAT.text_part(f"The tool {name} is no longer available.")] if name else []
        if tool.get("definition"):
            self._loaded += self._toolbox.define(tool["definition"])
        else:
            self._loaded += self._toolbox.load(name)
        if name and name in self._removed:
            self._removed.remove(name)
            return [CHAT.text_part(f"The tool {name} is available again.")]
        return []

    def _add_with_loaded_tools(self, content: str | list[JSON]) -> None:
        message: JSON = {"role": "system", "content": content}
        if self._loaded:
            # How the model gets them depends on the upstream, so that is left to a repair.
            message["tools"] = self._loaded
            self._loaded = []
        self._messages.append(message)

    def _add_user(self, blocks: Iterable[Block], is_new: bool) -> Steps[None]:
        translator = BlockTranslator(self._changes, is_new=is_new)
        parts = []
        has_results = False
        for block in blocks:
            if block.kind == "tool_result":
                # Ahead of the user's own words, since chat wants results straight after the calls.
                yield from self._add_result(block)
                has_results = True
            else:
                parts += yield from translator.parts(block)
        if parts or not has_results:
            self._messages.append({"role": "user", "content": as_content(parts)})
        if self._loaded:
            self._add_with_loaded_tools("")

    def _add_result(self, block: Block) -> Steps[None]:
        result = block.checked(shapes.ToolResult)
        translator = BlockTranslator(self._changes, is_new=False)
        has_failed = result.get("is_error") or result.get("status") == "failed"
        parts = [CHAT.text_part(_FAILED)] if has_failed else []
        for inner in blocks_in(result.get("content"), f"{block.place}.content"):
            if inner.kind == "tool_reference":
                name = inner.checked(shapes.ToolReference)["tool_name"]
                self._loaded += self._toolbox.load(name)
                inner = Block("text", CHAT.text_part(name), inner.place)
            parts += yield from translator.parts(inner)
        yield
        self._messages.append(
            {"role": "tool", "tool_call_id": result["tool_use_id"], "content": as_content(parts)}
        )

    def _add_turn(self, is_last: bool = False) -> Steps[None]:
        """Make one message of the assistant's blocks that have been gathered, if there are any."""
        texts, thoughts, calls = [], [], []
        for block in self._turn:
            yield
            match block.kind:
                case "text":
                    texts.append(block.checked(shapes.Text)["text"])
                case "thinking":
                    thoughts.append(block.checked(shapes.Thinking)["thinking"])
                case "tool_use":
                    calls.append(_call(block.checked(shapes.ToolUse)))
                case "compaction" if block.checked(shapes.Compaction).get("content"):
                    self._summarised_count = len(self._messages)
                    texts.append(block.fields["content"])
                case _:
                    self._changes.append(LEFT_OUT)
        message: JSON = {"role": "assistant", "content": "\n\n".join(texts)}
        if any(thoughts):
            message["reasoning_content"] = "\n\n".join(thoughts)
        if calls:
            message["tool_calls"] = calls
        elif is_last:
            message["prefix"] = True
        # A closing message with nothing in it leaves the whole answer to the model.
        if calls or any(texts) or (self._turn and not is_last):
            self._messages.append(message)
        self._turn = []


def _without_billing_line(text: str) -> str:
    return text.partition("\n")[2] if text.startswith(_BILLING_LINE) else text


def _call(tool_use: JSON) -> JSON:
    arguments = encode(tool_use.get("input") or {}).decode()
    function = {"name": tool_use["name"], "arguments": arguments}
    return {"id": tool_use["id"], "type": "function", "function": function}
