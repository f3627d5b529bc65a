"""Shapes: the types that our code relies on in a request or an answer.

A value is checked against its shape, which is then thrown away. The value travels on as plain
JSON, so fields that we don't know pass through. Ranges are left to the upstream, and whatever a
repair can fix is let in. This module has the checks, and the shapes that formats share.
"""

import re
from typing import Annotated, cast

import msgspec
from msgspec import Meta, Struct

from deepseek_asgi.errors import bad_request, malformed_answer, nested_too_deeply
from deepseek_asgi.formats.codec import JSON, decode_object

Name = Annotated[str, Meta(min_length=1)]
# The bound keeps the matching of aliases and allowed models quick.
ModelName = Annotated[str, Meta(min_length=1, max_length=65_536)]

_TEXT_PART_TYPES = ("text", "input_text", "output_text", "reasoning_text", "summary_text")


class Shape(Struct, kw_only=True, gc=False):
    """The base class of shapes."""

    def require(self, field: str) -> None:
        """Refuse a null in a field that only some values of this shape need."""
        if getattr(self, field) is None:
            raise ValueError(f"Object missing required field `{field}`")


class Part(Shape):
    """One part of a message's content."""

    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | JSON | None = None
    file: JSON | None = None

    def __post_init__(self) -> None:
        if self.type in _TEXT_PART_TYPES:
            self.require("text")


class StreamOptions(Shape):
    include_usage: bool | None = None


class GenerationRequest(Shape, kw_only=True):
    """The fields that a request has in every format."""

    model: ModelName
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_logprobs: int | None = None
    user: str | None = None
    safety_identifier: str | None = None
    store: bool | None = None
    parallel_tool_calls: bool | None = None


class ChoicesRequest(GenerationRequest, kw_only=True):
    """The fields that chat and text completions share."""

    n: Annotated[int, Meta(ge=1)] | None = None
    max_tokens: Annotated[float, Meta(ge=0, multiple_of=1)] | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None


def decode_request(body: bytes) -> JSON:
    """Decode a client's request."""
    try:
        return decode_object(body)
    except RecursionError:
        raise nested_too_deeply() from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        message = f"The request body must be a JSON object in UTF-8: {error}."
        raise bad_request(message, None, "invalid_json") from None


def check_request(request: JSON, shape: type[Shape], within: str = "") -> None:
    """Raise a 400 unless the request has the shape. It names the field, as OpenAI's would.

    For a part of a request, `within` is that part's place.
    """
    try:
        msgspec.convert(request, shape)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        param = f"{within}.{place.removesuffix('`')}".strip(".")
        missing = re.fullmatch(r"Object missing required field `(\w+)`", problem)
        if missing:
            param = f"{param}.{missing[1]}".lstrip(".")
            message = f"Missing required parameter: '{param}'."
            raise bad_request(message, param, "missing_required_parameter") from None
        raise bad_request(f"Invalid '{param}': {problem[:200]}.", param) from None


def batch_of(event_shape: type[Shape]) -> type[Shape]:
    """Return the shape for `check_events`. A whole batch is checked faster than its events."""
    fields = [("events", list[event_shape])]  # type: ignore[valid-type]
    return cast(type[Shape], msgspec.defstruct("Batch", fields, bases=(Shape,)))


def check_events(events: list[JSON], batch_shape: type[Shape]) -> None:
    """Do `check_answer` for each of a stream's events."""
    check_answer({"events": events}, batch_shape)


def check_answer(answer: JSON, shape: type[Shape]) -> None:
    """Raise `upstream_malformed` unless what an upstream sent has the shape.

    Code that reads it afterwards needs no guard, so an exception there is our own bug.
    """
    try:
        msgspec.convert(answer, shape)
    except msgspec.ValidationError as error:
        raise malformed_answer(str(error)[:200]) from error
