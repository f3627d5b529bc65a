"""Checks that every file id in a request is one of the caller's own."""

from typing import Any

from deepseek_asgi.errors import bad_request
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.inline_files import FILE_PARTS, file_fields
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.pipeline.files.library import Library, no_such_file
from deepseek_asgi.pipeline.pacing import Pacer
from deepseek_asgi.repairs.content import part_shape
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.refusals import part_param

FILE_GONE = "file-gone"
# DeepSeek takes 600 images and 20 documents.
MAX_IDS = 1000

_GONE_NOTE = "[A file that is no longer available was here.]"
_ID_FIELDS = ("file_id", "file_ids")
# Under these, the fields are the client's own or a citation's, and open no file.
_FREE_FORM_FIELDS = frozenset(
    {"parameters", "schema", "output_schema", "arguments", "metadata", "annotations"}
)
_VALUES_IN_A_STEP = 5000


def file_part(draft: Draft, file_id: str) -> JSON:
    """Make the part that names a file. DeepSeek refuses a `filename` beside the id."""
    return {"type": "file" if draft.format is CHAT else "input_file", "file_id": file_id}


async def with_own_files(draft: Draft, library: Library, pacer: Pacer) -> Draft:
    """Return a request that names only the caller's files, or raise.

    A stored or compacted history can't be sent anew, so there a file that has gone gets a note.
    """
    # Far quicker than looking at each value, and most requests name no file.
    if b'"file_id' not in draft.encoder.encode_request(draft.body):
        return draft
    caller_id = library.caller.id
    named = await pacer.finish(caller_id, _ids_in(draft.body))
    if len(named) > MAX_IDS:
        raise bad_request(f"A request can name at most {MAX_IDS} files.", None)
    own = set(await library.index.find(named))
    if own != named and not draft.policy.allow_file_ids:
        draft = await pacer.finish(caller_id, _without_others(draft, own))
        # Whatever is left is in a place that we don't know.
        others = await pacer.finish(caller_id, _ids_in(draft.body)) - own
        if others:
            raise no_such_file(min(others), None)
    if not own:
        return draft

    def in_deepseeks_shape(part: JSON, item: JSON) -> JSON:
        file_id = file_fields(part).get("file_id") if part["type"] in FILE_PARTS else None
        return file_part(draft, file_id) if isinstance(file_id, str) and file_id in own else part

    shaped = draft.edit_parts(in_deepseeks_shape)
    if shaped is not draft:
        shaped = shaped.with_changes(part_shape.name)
    return shaped.replace(files_upstream=library.upstream.position)


def _without_others(draft: Draft, own: set[str]) -> Steps[Draft]:
    """Put a note for each stored part that names another file. One that the client sent raises."""
    # By the `id()` of the part that each replaces.
    notes: dict[int, JSON] = {}
    for place in draft.parts_of_type(None):
        others = (yield from _ids_in(place.part)) - own
        if others and place.position >= max(draft.recalled_count, draft.compacted_count):
            raise no_such_file(min(others), part_param(draft, place))
        if others:
            notes[id(place.part)] = draft.dialect.text_part(_GONE_NOTE)
    if not notes:
        return draft
    return draft.edit_parts(lambda part, item: notes.get(id(part), part)).with_changes(FILE_GONE)


def _ids_in(holder: JSON) -> Steps[set[str]]:
    """Return the file ids at any depth, since fields that we don't know go upstream too."""
    ids: set[str] = set()
    # Each value, with the field that it is under.
    pending: list[tuple[str, Any]] = [("", holder)]
    visited = 0
    while pending:
        if visited % _VALUES_IN_A_STEP == 0:
            yield
        visited += 1
        field, value = pending.pop()
        if isinstance(value, list):
            pending += [(field, each) for each in value]
        elif isinstance(value, str) and value and field in _ID_FIELDS:
            ids.add(value)
        elif isinstance(value, dict) and field not in _FREE_FORM_FIELDS:
            pending += value.items()
    return ids
