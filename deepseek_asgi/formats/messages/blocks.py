"""Translates content blocks into chat's content parts."""

from collections.abc import Iterator
from typing import NamedTuple

from deepseek_asgi.errors import unsupported
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.content import UNREADABLE
from deepseek_asgi.formats.messages import shapes
from deepseek_asgi.formats.shapes import Shape, check_request
from deepseek_asgi.formats.steps import Steps

LEFT_OUT = "blocks-left-out"


class Block(NamedTuple):
    """A content block, and where it is in the request."""

    kind: str
    fields: JSON
    place: str

    def checked(self, shape: type[Shape]) -> JSON:
        """Return the block's fields, or raise a 400 if they lack the shape."""
        check_request(self.fields, shape, self.place)
        return self.fields


def blocks_in(content: str | list[JSON] | None, place: str) -> Iterator[Block]:
    """Yield the blocks of a content. A string is one block of text."""
    if isinstance(content, str):
        content = [text_part(content)]
    for position, fields in enumerate(content or ()):
        yield Block(fields["type"], fields, f"{place}[{position}]")


def text_part(text: str) -> JSON:
    """Make a part that holds text. It is a block of text too."""
    return {"type": "text", "text": text}


def as_content(parts: list[JSON]) -> str | list[JSON]:
    """Return parts as a message's content. Text alone is a string, which every server takes."""
    if all(part["type"] == "text" for part in parts):
        # As DeepSeek joins parts.
        return "\n\n".join([part["text"] for part in parts])
    return parts


def parts_of(block: Block, changes: list[str], *, is_new: bool) -> Steps[list[JSON]]:
    """Translate a block that a user or a tool has sent.

    One that we don't know is refused if it `is_new`, since its sender can then do without it. Any
    other gets a note, or it would end the conversation for good.
    """
    yield
    match block.kind:
        case "text":
            return [text_part(block.checked(shapes.Text)["text"])]
        case "image":
            return [_image(block.checked(shapes.Image)["source"])]
        case "document":
            return (yield from _document(block, changes))
        case "search_result":
            return (yield from _search_result(block, changes))
    if is_new:
        message = f"The gateway can't give the model a block of type {block.kind[:100]!r}"
        raise unsupported(f"{message}, as at '{block.place}'.", block.place)
    changes.append(LEFT_OUT)
    return [text_part(UNREADABLE)]


def _image(source: JSON) -> JSON:
    if source["type"] == "file":
        return _file(source)
    url = source["url"] if source["type"] == "url" else _data_url(source)
    return {"type": "image_url", "image_url": {"url": url}}


def _document(block: Block, changes: list[str]) -> Steps[list[JSON]]:
    document = block.checked(shapes.Document)
    source = document["source"]
    if source["type"] == "text":
        parts = [text_part(source["data"])]
    elif source["type"] == "content":
        parts = yield from _inner_parts(source["content"], f"{block.place}.source.content", changes)
    else:
        parts = [_file(source)]
    _note_citations(document, changes)
    return _tagged(document, ("title", "context"), parts)


def _search_result(block: Block, changes: list[str]) -> Steps[list[JSON]]:
    result = block.checked(shapes.SearchResult)
    parts = yield from _inner_parts(result["content"], f"{block.place}.content", changes)
    _note_citations(result, changes)
    return _tagged(result, ("source", "title"), parts)


def _inner_parts(content: str | list[JSON], place: str, changes: list[str]) -> Steps[list[JSON]]:
    parts = []
    for block in blocks_in(content, place):
        parts += yield from parts_of(block, changes, is_new=False)
    return parts


def _note_citations(fields: JSON, changes: list[str]) -> None:
    if (fields.get("citations") or {}).get("enabled"):
        changes.append("ignored-citations")


def _tagged(fields: JSON, labels: tuple[str, ...], parts: list[JSON]) -> list[JSON]:
    """Put parts between tags, so that the model can tell them from the user's own words."""
    attributes = "".join(
        f" {label}={encode(fields[label]).decode()}" for label in labels if fields.get(label)
    )
    opening, closing = f"<{fields['type']}{attributes}>", f"</{fields['type']}>"
    content = as_content(parts)
    if isinstance(content, str):
        return [text_part(f"{opening}\n{content}\n{closing}")]
    return [text_part(opening), *parts, text_part(closing)]


def _file(source: JSON) -> JSON:
    """Make a file part. Whether the model can have it is for the pipeline to say."""
    if source["type"] == "file":
        return {"type": "file", "file_id": source["file_id"]}
    if source["type"] == "url":
        return {"type": "file", "file_url": source["url"]}
    return {"type": "file", "file_data": _data_url(source)}


def _data_url(source: JSON) -> str:
    return f"data:{source.get('media_type') or ''};base64,{source['data']}"
