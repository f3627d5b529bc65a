"""Reads the form of `POST /files`. It is imported at the first upload.

The file goes to a temporary one on disk. Its purpose may come after it, and DeepSeek gives an
upload only 120 seconds, which a slow client would use up.
"""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from starlette.datastructures import FormData, Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from deepseek_asgi.asgi.connection import Connection
from deepseek_asgi.errors import bad_request, unsupported
from deepseek_asgi.formats.file_kinds import HEAD_BYTES, kind_of
from deepseek_asgi.pipeline.files.api import (
    MAX_FILENAME_LENGTH,
    MAX_LIFETIME,
    MIN_LIFETIME,
    PARSING_PURPOSES,
    NewFile,
    too_large,
)

MAX_FIELDS = 16
MAX_FIELD_BYTES = 4096
# What a form may take beyond its file.
MAX_OVERHEAD_BYTES = 128 << 10

_PURPOSES = ("user_data", "assistants", "vision", *PARSING_PURPOSES)


class _FormParser(MultiPartParser):
    """Starlette's parser, which by itself would take a form that is cut short for a whole one."""

    def __init__(self, headers: Headers, body: AsyncIterator[bytes]) -> None:
        super().__init__(
            headers,
            self._whole(body),
            max_files=1,
            max_fields=MAX_FIELDS,
            max_part_size=MAX_FIELD_BYTES,
        )
        self._has_ended = False

    def on_end(self) -> None:
        self._has_ended = True

    async def _whole(self, body: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        async for piece in body:
            yield piece
        if not self._has_ended:
            raise MultiPartException("It ends before its closing boundary.")


@asynccontextmanager
async def received_file(connection: Connection, max_bytes: int) -> AsyncIterator[NewFile]:
    """Receive the form, and give its file until the block ends."""
    form = await _read_form(connection, max_bytes)
    try:
        yield await _file_in(form, max_bytes)
    finally:
        # Not `form.close()`, whose await would be cancelled with the run.
        for _, value in form.multi_items():
            if isinstance(value, UploadFile):
                value.file.close()


async def _read_form(connection: Connection, max_bytes: int) -> FormData:
    headers = connection.request.headers
    if not headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise bad_request("Send the file as multipart/form-data.", None)
    async with aclosing(_bounded_body(connection, max_bytes)) as body:
        try:
            return await _FormParser(headers, body).parse()
        except MultiPartException as error:
            raise bad_request(f"The form can't be read. {error.message}", None) from None


async def _bounded_body(connection: Connection, max_bytes: int) -> AsyncGenerator[bytes, None]:
    limit = max_bytes + MAX_OVERHEAD_BYTES
    declared_size = connection.request.headers.get("content-length", "")
    if declared_size.isdecimal() and int(declared_size) > limit:
        raise too_large(max_bytes)
    size = 0
    async with aclosing(connection.body_pieces()) as pieces:
        async for piece in pieces:
            size += len(piece)
            if size > limit:
                raise too_large(max_bytes)
            yield piece


async def _file_in(form: FormData, max_bytes: int) -> NewFile:
    for field in ("file", "purpose"):
        if field not in form:
            message = f"Missing required parameter: '{field}'."
            raise bad_request(message, field, "missing_required_parameter")
    upload, purpose = form["file"], form["purpose"]
    if not isinstance(purpose, str) or purpose not in _PURPOSES:
        message = (
            f"'purpose' must be one of {', '.join(_PURPOSES)}. "
            "DeepSeek has no batches, fine-tuning or evals."
        )
        raise unsupported(message, "purpose")
    if not isinstance(upload, UploadFile):
        raise bad_request("'file' must be a file with a name, and not a plain field.", "file")
    if not upload.size:
        raise bad_request("The file is empty.", "file")
    if upload.size > max_bytes:
        raise too_large(max_bytes)
    filename = upload.filename or "upload"
    if len(filename) > MAX_FILENAME_LENGTH:
        raise bad_request(f"A file's name can have {MAX_FILENAME_LENGTH} characters.", "file")
    kind = kind_of(await upload.read(HEAD_BYTES), upload.content_type or "", filename)
    return NewFile(upload.file, upload.size, filename, kind, purpose, _lifetime_in(form))


def _lifetime_in(form: FormData) -> int | None:
    anchor, seconds = form.get("expires_after[anchor]"), form.get("expires_after[seconds]")
    if anchor is None and seconds is None:
        return None
    lifetime = int(str(seconds)) if re.fullmatch(r"[0-9]{1,9}", str(seconds)) else 0
    if anchor != "created_at" or not MIN_LIFETIME <= lifetime <= MAX_LIFETIME:
        message = (
            "'expires_after' needs the anchor 'created_at', and seconds from "
            f"{MIN_LIFETIME} to {MAX_LIFETIME}."
        )
        raise bad_request(message, "expires_after")
    return lifetime
