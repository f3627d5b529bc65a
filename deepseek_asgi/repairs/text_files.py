"""Turns inline text files into text. It is done as a request is read, so that the hooks see it."""

import binascii
import re

from deepseek_asgi.errors import bad_request
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.content import UNREADABLE
from deepseek_asgi.formats.inline_files import FILE_PARTS, InlineFile
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.refusals import is_new, part_param

FILE_AS_TEXT = "file-as-text"

_OPENING_TAG = re.compile(r'<file( name=".*")?>\n')


def with_files_as_text(draft: Draft, field: str | None = None) -> Steps[Draft]:
    """Put a text part for each text file. `field` is the client's own name for the history."""
    if "odd-parts" not in draft.item_traits:
        return draft
    texts: dict[int, JSON] = {}
    for place in draft.parts_of_type(FILE_PARTS):
        yield
        file = InlineFile.in_part(place.part)
        if file is None or file.kind() != "text":
            continue
        try:
            text = (yield from file.read()).decode("utf-8-sig")
        except (binascii.Error, UnicodeDecodeError) as error:
            if not is_new(draft, place.position):
                # It gets a note, as does any part that can't be read.
                continue
            problem = "valid base64" if isinstance(error, binascii.Error) else "UTF-8"
            message = f"This text file is not {problem}: {error}."
            raise bad_request(message, part_param(draft, place, field)) from None
        name = f" name={encode(file.filename).decode()}" if file.filename else ""
        texts[id(place.part)] = draft.dialect.text_part(f"<file{name}>\n{text}\n</file>")
    if not texts:
        return draft
    return draft.edit_parts(lambda part, item: texts.get(id(part), part)).with_changes(FILE_AS_TEXT)


def with_notes_for_files(draft: Draft) -> Draft:
    """Put the note of `unreadable-part` for each file's text, as older recordings have it."""

    def as_note(part: JSON, item: JSON) -> JSON:
        is_file = _OPENING_TAG.match(part.get("text") or "")
        return draft.dialect.text_part(UNREADABLE) if is_file else part

    return with_files_in_parts(draft).edit_parts(as_note)


def with_files_in_parts(draft: Draft) -> Draft:
    """Make a part again of a file's text that a translation has made a message's whole content."""
    if draft.format is not CHAT:
        return draft

    def in_a_part(message: JSON) -> JSON:
        content = message.get("content")
        if isinstance(content, str) and _OPENING_TAG.match(content):
            return {**message, "content": [CHAT.text_part(content)]}
        return message

    return draft.edit_items(in_a_part)
