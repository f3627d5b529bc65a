"""The shapes of a Messages request.

A block is checked only once its type is known, since a type that we don't know may use the same
fields in any way.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.shapes import ModelName, Name, Shape

# The types of an image's or a document's source, and the fields that each needs.
SOURCE_FIELDS = {
    "base64": ("data", "media_type"),
    "url": ("url",),
    "file": ("file_id",),
    "text": ("data",),
    "content": ("content",),
}

# Blocks.


class AnyBlock(Shape):
    type: str


class Text(Shape):
    text: str


class Thinking(Shape):
    thinking: str


class Compaction(Shape):
    content: str | None = None


class Source(Shape):
    type: str
    data: str | None = None
    media_type: str | None = None
    url: str | None = None
    file_id: str | None = None
    content: str | list[AnyBlock] | None = None

    def __post_init__(self) -> None:
        for field in SOURCE_FIELDS.get(self.type, ()):
            self.require(field)


class Image(Shape):
    source: Source


class Citations(Shape):
    enabled: bool | None = None


class Document(Shape):
    source: Source
    title: str | None = None
    context: str | None = None
    citations: Citations | None = None


class SearchResult(Shape):
    content: list[AnyBlock]
    source: str
    title: str
    citations: Citations | None = None


class ToolUse(Shape):
    id: str
    name: Name
    input: Any = None


class ToolResult(Shape):
    tool_use_id: str
    content: str | list[AnyBlock] | None = None
    is_error: bool | None = None


class ToolReference(Shape):
    tool_name: str


class Tool(Shape):
    type: str | None = None
    name: Name | None = None
    description: str | None = None
    input_schema: JSON | None = None
    input_examples: list[Any] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None

    def __post_init__(self) -> None:
        if self.type in (None, "custom") or self.input_schema is not None:
            self.require("name")


class ChangedTool(Shape):
    name: str | None = None
    definition: Tool | None = None


class ToolChange(Shape):
    tool: ChangedTool


# The request.


class Message(Shape):
    role: Literal["user", "assistant", "system"]
    content: str | list[AnyBlock] | None = None

    def __post_init__(self) -> None:
        if self.role != "system":
            self.require("content")


class ToolChoice(Shape):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None

    def __post_init__(self) -> None:
        if self.type == "tool":
            self.require("name")


class ThinkingConfig(Shape):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]


class OutputFormat(Shape):
    type: Literal["json_schema"]
    schema: JSON


class OutputConfig(Shape):
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    format: OutputFormat | None = None


class Metadata(Shape):
    user_id: str | None = None


class Thread(Shape):
    type: str


class MessagesRequest(Shape, kw_only=True):
    model: ModelName
    messages: Annotated[list[Message], Meta(min_length=1)]
    system: str | list[AnyBlock] | None = None
    max_tokens: Annotated[float, Meta(ge=0, multiple_of=1)] | None = None
    stream: bool | None = None
    temperature: float | None = None
    top_p: float | None = None
    stop_sequences: list[str] | None = None
    tools: list[Tool] | None = None
    tool_choice: ToolChoice | None = None
    thinking: ThinkingConfig | None = None
    output_config: OutputConfig | None = None
    # Where the format stood before `output_config`.
    output_format: OutputFormat | None = None
    metadata: Metadata | None = None
    thread: Thread | None = None
