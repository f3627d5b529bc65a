"""The shapes of text completion requests, replies and chunks."""

from typing import Annotated, Any

from msgspec import Meta

from deepseek_asgi.formats.shapes import ChoicesRequest, Shape


class CompletionRequest(ChoicesRequest, kw_only=True):
    prompt: str | Annotated[list[Any], Meta(min_length=1)]
    suffix: str | None = None


class ReplyChoice(Shape, kw_only=True):
    index: int = 0
    text: str | None = None
    finish_reason: str | None


class Completion(Shape):
    choices: list[ReplyChoice]


class ChunkChoice(Shape):
    index: int = 0
    text: str | None = None
    finish_reason: str | None = None


class CompletionChunk(Shape):
    choices: list[ChunkChoice]
