"""The types that we rely on in a request.

These are checked and thrown away: the request travels as plain JSON, so that fields we don't know
pass through. Ranges are left to the upstream, and what a repair can mend is let in.
"""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from deepseek_asgi.errors import bad_request
from deepseek_asgi.formats.codec import JSON

Name = Annotated[str, Meta(min_length=1)]


class Shape(Struct, kw_only=True, gc=False):
    def _need(self, field: str) -> None:
        if getattr(self, field) is None:
            raise ValueError(f"Object missing required field `{field}`")


class Part(Shape):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | JSON | None = None
    file: JSON | None = None

    def __post_init__(self) -> None:
        if self.type in ("text", "input_text", "output_text", "reasoning_text", "summary_text"):
            self._need("text")


class Named(Shape):
    name: Name
    description: str | None = None
    format: JSON | None = None


class Arguments(Shape):
    name: str
    arguments: str | JSON | None = None
    input: str | None = None


class Call(Shape):
    id: str
    type: Literal["function", "custom"] = "function"
    function: Arguments | None = None
    custom: Arguments | None = None

    def __post_init__(self) -> None:
        self._need(self.type)


class Message(Shape):
    role: Literal["system", "developer", "user", "assistant", "tool", "function", "latest_reminder"]
    content: str | list[Part] | None = None
    name: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[Call] | None = None
    tool_call_id: str | None = None
    function_call: Arguments | None = None


class Tool(Shape):
    """A tool, or a mention of one in `tool_choice`."""

    type: str
    function: Named | None = None
    custom: Named | None = None
    allowed_tools: "AllowedTools | None" = None

    def __post_init__(self) -> None:
        if self.type in ("function", "custom", "allowed_tools"):
            self._need(self.type)


class Mention(Shape):
    type: str


class AllowedTools(Shape):
    tools: list[Mention]
    mode: Literal["auto", "required"] = "auto"


class OutputSchema(Shape):
    schema: JSON | None = None
    description: str | None = None


class ResponseFormat(Shape):
    type: str
    json_schema: OutputSchema | None = None

    def __post_init__(self) -> None:
        if self.type == "json_schema":
            self._need("json_schema")


class StreamOptions(Shape):
    include_usage: bool | None = None


class Generation(Shape, kw_only=True):
    model: Name
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_logprobs: int | None = None
    user: str | None = None
    safety_identifier: str | None = None
    store: bool | None = None
    parallel_tool_calls: bool | None = None


class Choices(Generation, kw_only=True):
    n: Annotated[int, Meta(ge=1)] | None = None
    max_tokens: Annotated[float, Meta(ge=0, multiple_of=1)] | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None


class ChatRequest(Choices, kw_only=True):
    messages: Annotated[list[Message], Meta(min_length=1)]
    conversation_id: str | None = None
    max_completion_tokens: Annotated[float, Meta(ge=1, multiple_of=1)] | None = None
    logprobs: bool | None = None
    modalities: list[str] | None = None
    thinking: bool | JSON | None = None
    reasoning_effort: str | None = None
    response_format: ResponseFormat | None = None
    tools: list[Tool] | None = None
    tool_choice: Literal["none", "auto", "required"] | Tool | None = None
    functions: list[Named] | None = None
    function_call: Literal["none", "auto"] | Named | None = None


class CompletionRequest(Choices, kw_only=True):
    prompt: str | Annotated[list[Any], Meta(min_length=1)]
    suffix: str | None = None


def check(request: JSON, shape: type[Shape]) -> None:
    """Refuse a request that doesn't have the shape, naming the field as OpenAI would."""
    try:
        msgspec.convert(request, shape)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        param = place.removesuffix("`")
        if missing := re.fullmatch(r"Object missing required field `(\w+)`", problem):
            param = f"{param}.{missing[1]}".lstrip(".")
            message = f"Missing required parameter: '{param}'."
            raise bad_request(message, param, "missing_required_parameter") from None
        raise bad_request(f"Invalid '{param}': {problem[:200]}.", param) from None
