"""The types that we rely on in a request to `/responses`."""

from typing import Annotated, Any, Literal

from msgspec import Meta, ValidationError, convert

from deepseek_asgi.wire.codec import JSON
from deepseek_asgi.wire.shapes import Generation, Name, Part, Shape


class Item(Shape):
    type: str | None = None
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[Part] | None = None
    summary: list[Part] | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    input: Any = None
    output: Any = None

    def __post_init__(self) -> None:
        if self.type in ("function_call", "custom_tool_call"):
            self._need("call_id")
            self._need("name")
        elif self.type in ("function_call_output", "custom_tool_call_output"):
            # Hosted tools have outputs of other shapes, so this can't be the field's type.
            try:
                convert(self.output, str | list[Part] | None)
            except ValidationError as error:
                raise ValueError("Expected `output` to be a string or a list of parts") from error
        elif self.type == "item_reference":
            self._need("id")
        elif self.type == "message" or (self.type is None and self.id is None):
            self._need("role")


class Tool(Shape):
    """A tool, or a mention of one in `tool_choice`."""

    type: str
    name: Name | None = None
    namespace: str | None = None
    description: str | None = None
    format: JSON | None = None
    tools: "list[Tool] | None" = None
    mode: Literal["auto", "required"] = "auto"

    def __post_init__(self) -> None:
        if self.type in ("function", "custom", "namespace"):
            self._need("name")
        if self.type in ("namespace", "allowed_tools"):
            self._need("tools")


class TextFormat(Shape):
    type: str
    schema: JSON | None = None


class Text(Shape):
    format: TextFormat | None = None


class Reasoning(Shape):
    effort: str | None = None


class ResponsesRequest(Generation, kw_only=True):
    input: str | list[Item] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    background: bool | None = None
    max_output_tokens: Annotated[float, Meta(ge=1, multiple_of=1)] | None = None
    reasoning: Reasoning | None = None
    text: Text | None = None
    tools: list[Tool] | None = None
    tool_choice: Literal["none", "auto", "required"] | Tool | None = None
    metadata: JSON | None = None
