"""The shapes of chat requests, replies and chunks."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.shapes import ChoicesRequest, Name, Part, Shape

# Requests.


class ToolDefinition(Shape):
    name: Name
    description: str | None = None
    format: JSON | None = None


class Arguments(Shape):
    name: str
    arguments: str | JSON | None = None
    input: str | None = None


class ToolCall(Shape):
    id: str
    type: Literal["function", "custom"] = "function"
    function: Arguments | None = None
    custom: Arguments | None = None

    def __post_init__(self) -> None:
        self.require(self.type)


class Message(Shape):
    role: Literal["system", "developer", "user", "assistant", "tool", "function", "latest_reminder"]
    content: str | list[Part] | None = None
    name: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    function_call: Arguments | None = None


class Tool(Shape):
    """A tool, or a mention of one in `tool_choice`."""

    type: str
    function: ToolDefinition | None = None
    custom: ToolDefinition | None = None
    allowed_tools: "AllowedTools | None" = None
    # Cursor sends a definition flat, as Responses has it.
    name: str | None = None
    description: str | None = None
    format: JSON | None = None

    def __post_init__(self) -> None:
        if self.type == "allowed_tools" or (self.type in ("function", "custom") and not self.name):
            self.require(self.type)


class ToolMention(Shape):
    type: str


class AllowedTools(Shape):
    tools: list[ToolMention]
    mode: Literal["auto", "required"] = "auto"


class OutputSchema(Shape):
    schema: JSON | None = None
    description: str | None = None


class ResponseFormat(Shape):
    type: str
    json_schema: OutputSchema | None = None

    def __post_init__(self) -> None:
        if self.type == "json_schema":
            self.require("json_schema")


class ChatRequest(ChoicesRequest, kw_only=True):
    messages: Annotated[list[Message], Meta(min_length=1)]
    conversation_id: str | None = None
    max_completion_tokens: Annotated[float, Meta(ge=1, multiple_of=1)] | None = None
    logprobs: bool | None = None
    modalities: list[str] | None = None
    thinking: bool | Literal["enabled", "disabled", "auto", "on", "off"] | JSON | None = None
    reasoning_effort: str | None = None
    response_format: ResponseFormat | None = None
    tools: list[Tool] | None = None
    tool_choice: Literal["none", "auto", "required"] | Tool | None = None
    functions: list[ToolDefinition] | None = None
    function_call: Literal["none", "auto"] | ToolDefinition | None = None


# Answers. Only what our code reads is checked, since servers vary in the rest.


class AnswerFunction(Shape):
    name: str
    arguments: Any = None


class AnswerToolCall(Shape):
    function: AnswerFunction
    id: str | None = None


class AnswerFields(Shape):
    """What a whole message and a delta share."""

    role: str | None = None
    content: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    function_call: JSON | None = None


class AnswerMessage(AnswerFields):
    tool_calls: list[AnswerToolCall] | None = None


class ReplyChoice(Shape, kw_only=True):
    index: int = 0
    message: AnswerMessage
    finish_reason: str | None


class ChatCompletion(Shape):
    choices: list[ReplyChoice]


class FunctionDelta(Shape):
    name: str | None = None
    arguments: str | None = None


class ToolCallDelta(Shape):
    index: int | None = None
    id: str | None = None
    function: FunctionDelta | UnsetType = UNSET


class Delta(AnswerFields):
    tool_calls: list[ToolCallDelta] | None = None


class ChunkChoice(Shape, kw_only=True):
    index: int = 0
    delta: Delta
    finish_reason: str | None = None


class ChatChunk(Shape):
    choices: list[ChunkChoice]
