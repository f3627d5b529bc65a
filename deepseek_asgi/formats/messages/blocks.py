"""Translates content blocks into chat's content parts."""

from collections.abc import Iterator
from typing import NamedTuple

from deepseek_asgi.errors import unsupported
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.content import UNREADABLE, text_of
from deepseek_asgi.formats.messages import shapes
from deepseek_asgi.formats.shapes import Shape, check_request
from deepseek_asgi.formats.steps import Steps

LEFT_OUT = "blocks-left-out"

# DeepSeek's begin with `file-`.
_ANTHROPIC_FILE_ID = "file_"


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
        content = [CHAT.text_part(content)]
    for position, fields in enumerate(content or ()):
        yield Block(fields["type"], fields, f"{place}[{position}]")


def as_content(parts: list[JSON]) -> str | list[JSON]:
    """Return parts as a message's content. Text alone is a string, which every server takes."""
    if all(part["type"] == "text" for part in parts):
        # As DeepSeek joins parts.
        return text_of(parts, "\n\n")
    return parts


class BlockTranslator:
    """Translates the blocks that a user or a tool has sent.

    A block that chat can't express is refused if the user has just sent it (`is_new`), since they
    can send the message again without it. Anywhere else a note takes its place: the client sends
    the same history with each turn, so a refusal would end the conversation for good.
    """

    def __init__(self, changes: list[str], *, is_new: bool) -> None:
        self._changes = changes
        self._is_new = is_new

    def parts(self, block: Block) -> Steps[list[JSON]]:
        """Translate a block of a message or of a tool's result."""
        yield
        if block.kind == "document":
            return (yield from self._document(block))
        if block.kind == "search_result":
            return (yield from self._search_result(block))
        return [self._plain_part(block)]

    def _plain_part(self, block: Block) -> JSON:
        if block.kind == "text":
            return CHAT.text_part(block.checked(shapes.Text)["text"])
        if block.kind != "image":
            return self._unreadable(block, f"a block of type {block.kind[:100]!r}")
        source = block.checked(shapes.Image)["source"]
        match source["type"]:
            case "url":
                return {"type": "image_url", "image_url": {"url": source["url"]}}
            case "base64":
                return {"type": "image_url", "image_url": {"url": _data_url(source)}}
        return self._file(block, source)

    def _document(self, block: Block) -> Steps[list[JSON]]:
        document = block.checked(shapes.Document)
        source = document["source"]
        if source["type"] == "text":
            parts = [CHAT.text_part(source["data"])]
        elif source["type"] == "content":
            parts = yield from self._inner_parts(source["content"], f"{block.place}.source.content")
        else:
            parts = [self._file(block, source)]
        self._note_citations(document)
        return _tagged(document, ("title", "context"), parts)

    def _search_result(self, block: Block) -> Steps[list[JSON]]:
        result = block.checked(shapes.SearchResult)
        parts = yield from self._inner_parts(result["content"], f"{block.place}.content")
        self._note_citations(result)
        return _tagged(result, ("source", "title"), parts)

    def _inner_parts(self, content: str | list[JSON], place: str) -> Steps[list[JSON]]:
        parts = []
        for block in blocks_in(content, place):
            yield
            parts.append(self._plain_part(block))
        return parts

    def _file(self, block: Block, source: JSON) -> JSON:
        """Make a file part. Whether the model can have it is for the pipeline to say."""
        match source["type"]:
            case "base64":
                return {"type": "file", "file_data": _data_url(source)}
            case "url":
                return {"type": "file", "file_url": source["url"]}
            case "file" if source["file_id"].startswith(_ANTHROPIC_FILE_ID):
                return self._unreadable(block, "a file that was uploaded to Anthropic")
            case "file":
                return {"type": "file", "file_id": source["file_id"]}
        return self._unreadable(block, f"a source of type {source['type'][:100]!r}")

    def _unreadable(self, block: Block, what: str) -> JSON:
        if self._is_new:
            message = f"The gateway can't give the model {what}, as at '{block.place}'."
            raise unsupported(message, block.place)
        self._changes.append(LEFT_OUT)
        return CHAT.text_part(UNREADABLE)

    def _note_citations(self, fields: JSON) -> None:
        if (fields.get("citations") or {}).get("enabled"):
            self._changes.append("ignored-citations")


def _tagged(fields: JSON, labels: tuple[str, ...], parts: list[JSON]) -> list[JSON]:
    """Put parts between tags, so that the model can tell them from the user's own words."""
    attributes = "".join(
        f" {label}={encode(fields[label]).decode()}" for label in labels if fields.get(label)
    )
    opening = f"<{fields['type']}{attributes}>"
    closing = f"</{fields['type']}>"
    content = as_content(parts)
    if isinstance(content, str):
        return [CHAT.text_part(f"{opening}\n{content}\n{closing}")]
    return [CHAT.text_part(opening), *parts, CHAT.text_part(closing)]


def _data_url(source: JSON) -> str:
    return f"data:{source['media_type']};base64,{source['data']}"
