"""The shapes of Responses requests, responses and events."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType, ValidationError, convert

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.events import FINAL_EVENTS
from deepseek_asgi.formats.shapes import GenerationRequest, Name, Part, Shape

# The types of the input items that declare tools.
TOOL_LISTS = ("additional_tools", "tool_search_output")

# Requests.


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
            self.require("name")
        if self.type in ("namespace", "allowed_tools"):
            self.require("tools")


class Item(Shape):
    """One item of a request's input."""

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
            self.require("call_id")
            self.require("name")
        elif self.type in ("function_call_output", "custom_tool_call_output"):
            self._expect_output()
        elif self.type in TOOL_LISTS:
            self._expect_output()
            self._expect("tools", list[Tool], "a list of tools")
        elif self.type == "item_reference":
            self.require("id")
        elif self.type == "message" or (self.type is None and self.id is None):
            self.require("role")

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


class ConversationName(Shape):
    id: Name


class ContextManagement(Shape):
    type: str
    compact_threshold: Annotated[float, Meta(ge=1)] | None = None


class PromptCacheOptions(Shape):
    comparison_response_id: str | None = None


class ResponsesRequest(GenerationRequest, kw_only=True):
    input: str | list[Item] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    conversation: str | ConversationName | None = None
    background: bool | None = None
    max_output_tokens: Annotated[float, Meta(ge=1, multiple_of=1)] | None = None
    reasoning: Reasoning | None = None
    text: Text | None = None
    tools: list[Tool] | None = None
    tool_choice: Literal["none", "auto", "required"] | Tool | None = None
    metadata: JSON | None = None
    context_management: list[ContextManagement] | None = None
    prompt_cache_options: PromptCacheOptions | None = None


# The Conversations API, with OpenAI's limits.

_Key = Annotated[str, Meta(max_length=64)]
_Metadata = Annotated[dict[_Key, Annotated[str, Meta(max_length=512)]], Meta(max_length=16)]
_Items = Annotated[list[Item], Meta(max_length=20)]


class NewConversation(Shape):
    items: _Items | None = None
    metadata: _Metadata | None = None


class ConversationUpdate(Shape):
    metadata: _Metadata | None


class NewItems(Shape):
    items: _Items


# Answers.


class OutputPart(Shape):
    type: str
    text: str | None = None


class OutputItem(Shape):
    type: str
    id: str | None = None
    content: list[OutputPart] | None = None
    call_id: str | None = None
    name: str | None = None
    # A string for a function, but an object for a tool search.
    arguments: Any = None

    def __post_init__(self) -> None:
        if self.type == "message":
            self.require("content")
        elif self.type in ("function_call", "custom_tool_call"):
            self.require("call_id")
            self.require("name")
        if self.type == "function_call" and not isinstance(self.arguments, str | None):
            raise ValueError("Expected `arguments` to be a string")


class StreamedResponse(Shape):
    """A response in an event. llama.cpp opens a stream with one that has no output."""

    output: list[OutputItem] | None = None
    status: str | None = None
    text: JSON | None = None


class Response(StreamedResponse):
    def __post_init__(self) -> None:
        self.require("output")


class Event(Shape):
    type: str
    response: StreamedResponse | UnsetType = UNSET
    output_index: int = 0
    item: OutputItem | UnsetType = UNSET
    part: OutputPart | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.type in FINAL_EVENTS:
            if self.response is UNSET:
                raise ValueError("Object missing required field `response`")
            self.response.require("output")
        if self.type == "response.output_item.added" and self.item is UNSET:
            raise ValueError("Object missing required field `item`")
