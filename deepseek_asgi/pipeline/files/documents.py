"""Replaces each inline document in a request with the file id of its uploaded copy."""

import asyncio
import binascii
from io import BytesIO
from typing import NamedTuple

from deepseek_asgi.errors import GatewayError, bad_request
from deepseek_asgi.formats.codec import digest
from deepseek_asgi.formats.file_kinds import FileKind
from deepseek_asgi.formats.inline_files import FILE_PARTS, InlineFile
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.pipeline.failover import Upstream
from deepseek_asgi.pipeline.files.api import MAX_FILENAME_LENGTH, NewFile, too_large
from deepseek_asgi.pipeline.files.copies import INVALID_FILE, Copies
from deepseek_asgi.pipeline.files.references import file_part
from deepseek_asgi.repairs.draft import Draft, PartPlace
from deepseek_asgi.repairs.models import with_upstream_name
from deepseek_asgi.repairs.profiles import PRO
from deepseek_asgi.repairs.refusals import is_new, part_param

DOCUMENT_UPLOADED = "document-uploaded"
# DeepSeek's limit for one request.
MAX_DOCUMENTS = 20


class Document(NamedTuple):
    """An inline document, decoded."""

    place: PartPlace
    file: NewFile
    content_digest: str


def documents_in(draft: Draft, max_bytes: int) -> Steps[list[Document]]:
    """Return the documents that are to be uploaded.

    One that can't be uploaded raises if its message is new. In an older message it stays inline,
    and the `unreadable-part` repair puts a note in its place.
    """
    documents: list[Document] = []
    for place in reversed(draft.parts_of_type(FILE_PARTS)):
        yield
        inline = InlineFile.in_part(place.part)
        kind = inline.kind() if inline else None
        is_by_model = draft.history[place.position].get("role") == "assistant"
        if inline is None or kind not in ("paged", "converted") or is_by_model:
            continue
        try:
            if len(documents) == MAX_DOCUMENTS:
                message = f"DeepSeek reads at most {MAX_DOCUMENTS} documents in one request."
                raise bad_request(message, None, INVALID_FILE)
            documents.append((yield from _decoded(place, inline, kind, max_bytes)))
        except GatewayError as error:
            _raise_if_new(draft, place, error)
    return documents[::-1]


def can_read_files(draft: Draft, upstream: Upstream) -> bool:
    """Return whether the model that would answer at this upstream reads files."""
    backend = upstream.backend
    renamed = with_upstream_name(draft.replace(profile=backend.profile), backend.model_names)
    return renamed.model != PRO


async def with_copies(
    draft: Draft, documents: list[Document], copies: Copies, upstream: Upstream
) -> Draft:
    """Return the request with each document named by its copy's id."""
    # The copies that exist come first, so that making room for the others spares them.
    found = await asyncio.gather(
        *(copies.find(document.content_digest) for document in documents), return_exceptions=True
    )

    async def id_of(document: Document, known: str | BaseException | None) -> str:
        if isinstance(known, BaseException):
            raise known
        return known or await copies.make(document.content_digest, document.file)

    outcomes = await asyncio.gather(*map(id_of, documents, found), return_exceptions=True)
    # The copies' file ids, by the `id()` of the part that each replaces.
    ids: dict[int, str] = {}
    for document, outcome in zip(documents, outcomes, strict=True):
        if isinstance(outcome, str):
            ids[id(document.place.part)] = outcome
        elif isinstance(outcome, GatewayError) and outcome.code == INVALID_FILE:
            _raise_if_new(draft, document.place, outcome)
        else:
            raise outcome
    if not ids:
        return draft
    named = draft.edit_parts(
        lambda part, item: file_part(draft, ids[id(part)]) if id(part) in ids else part
    )
    named = named.replace(files_upstream=upstream.position, copy_ids=frozenset(ids.values()))
    return named.with_changes(DOCUMENT_UPLOADED)


def _decoded(
    place: PartPlace, inline: InlineFile, kind: FileKind | None, max_bytes: int
) -> Steps[Document]:
    try:
        content = yield from inline.read()
    except binascii.Error as error:
        message = f"This document is not valid base64: {error}."
        raise bad_request(message, None, INVALID_FILE) from None
    if len(content) > max_bytes:
        raise too_large(max_bytes)
    yield
    filename = inline.filename[-MAX_FILENAME_LENGTH:] or "document"
    return Document(place, NewFile(BytesIO(content), len(content), filename, kind), digest(content))


def _raise_if_new(draft: Draft, place: PartPlace, error: GatewayError) -> None:
    if is_new(draft, place.position):
        error.param = part_param(draft, place)
        raise error
