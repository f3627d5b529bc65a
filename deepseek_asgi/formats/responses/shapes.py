"""The types that we rely on in a request to `/responses`."""

from typing import Annotated, Any, Literal

from msgspec import Meta, ValidationError, convert

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.shapes import Generation, Name, Part, Shape

TOOL_LISTS = ("additional_tools", "tool_search_output")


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


class Item(Shape):
    type: Name | None = None
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[Part] | None = None
    summary: list[Part] | None = None
    refusal: str | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    input: Any = None
    output: Any = None
    tools: Any = None

    def __post_init__(self) -> None:
        if self.type in ("function_call", "custom_tool_call"):
            self._need("call_id")
            self._need("name")
        elif self.type in ("function_call_output", "custom_tool_call_output"):
            self._expect_output()
        elif self.type in TOOL_LISTS:
            self._expect_output()
            self._expect("tools", list[Tool], "a list of tools")
        elif self.type == "item_reference":
            self._need("id")
        elif self.type == "message" or (self.type is None and self.id is None):
            self._need("role")

    def _expect_output(self) -> None:
        if type(self.output) is not str:
            self._expect("output", list[Part] | None, "a string or a list of parts")

    def _expect(self, field: str, shape: Any, what: str) -> None:
        # Hosted tools' items have these fields in other shapes, so they can't be typed above.
        try:
            convert(getattr(self, field), shape)
        except ValidationError as error:
            raise ValueError(f"Expected `{field}` to be {what}") from error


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
