"""`FilesAPI`: the calls to DeepSeek's Files API."""

from contextlib import aclosing
from typing import Annotated, BinaryIO, NamedTuple

import msgspec
from msgspec import Meta

from deepseek_asgi.backends.base import Backend, UpstreamRequest
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.file_kinds import FileKind
from deepseek_asgi.formats.shapes import Shape, check_answer
from deepseek_asgi.pipeline.retry import Backoff

FILES_PATH = "/files"
# The lifetimes that DeepSeek and OpenAI both allow.
MIN_LIFETIME = 3600
MAX_LIFETIME = 30 * 86400
MAX_FILENAME_LENGTH = 512
# The purposes under which DeepSeek parses a file. OpenAI's models see a PDF's figures too.
WITH_FIGURES = "rich_layout_recognition"
PARSING_PURPOSES = ("text_recognition", WITH_FIGURES)


class NewFile(NamedTuple):
    """A file that is to be uploaded."""

    content: BinaryIO
    size: int
    filename: str
    kind: FileKind | None
    # The purpose that the client gave: one of OpenAI's, or of `PARSING_PURPOSES`.
    purpose: str = "user_data"
    # In seconds. None keeps it until it is deleted.
    lifetime: int | None = None

    def upstream_purpose(self) -> str:
        """Return the purpose under which DeepSeek takes this content."""
        if self.purpose in PARSING_PURPOSES and self.kind not in ("text", "converted"):
            return self.purpose
        return WITH_FIGURES if self.kind == "paged" else "user_data"


def too_large(max_bytes: int) -> GatewayError:
    """Make the error for a file that is over the owner's limit."""
    message = f"The file is over the gateway's limit of {max_bytes} bytes (max_file_bytes)."
    return GatewayError(413, message, code="request_too_large", param="file")


class _Uploaded(Shape):
    # It becomes part of a path.
    id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,200}\Z")]


class FilesAPI:
    """The files at one upstream, under its own key or under a caller's."""

    def __init__(self, backend: Backend, own_key: str | None = None) -> None:
        self.base_url = backend.base_url
        self._backend = backend
        self._own_key = own_key

    async def upload(self, file: NewFile) -> str:
        """Upload a file, and return its id once it is parsed."""
        form: JSON = {"purpose": file.upstream_purpose()}
        if file.lifetime is not None:
            form["expires_after[anchor]"] = "created_at"
            form["expires_after[seconds]"] = str(file.lifetime)
        form["file"] = file.filename
        reply = await self._send(UpstreamRequest(FILES_PATH, form, upload=file.content))
        check_answer(reply, _Uploaded)
        return str(reply["id"])

    async def has(self, file_id: str) -> bool:
        """Return whether a file is there."""
        return await self._send_about_file("GET", file_id)

    async def delete(self, file_id: str) -> bool:
        """Delete a file, and return whether it was there."""
        return await self._send_about_file("DELETE", file_id)

    async def _send_about_file(self, method: str, file_id: str) -> bool:
        try:
            await self._send(UpstreamRequest(f"{FILES_PATH}/{file_id}", method=method))
        except GatewayError as error:
            if error.code == "upstream_wrong_url":
                # A bare "Not found" is about the file only if the route itself is there.
                await self._send(UpstreamRequest(f"{FILES_PATH}?limit=1"))
            elif error.status not in (400, 404):
                raise
            return False
        return True

    async def _send(self, request: UpstreamRequest) -> JSON:
        request = msgspec.structs.replace(request, api_key=self._own_key)
        backoff = Backoff(self._backend.max_retries, has_fallback=False)
        while True:
            response = self._backend.send(request)
            try:
                async with aclosing(response.batches) as batches:
                    [[reply]] = [batch async for batch in batches]
                return reply
            except GatewayError as error:
                delay = backoff.next_delay(error)
                # An upload that broke off may have been parsed, and would be paid for twice.
                if delay is None or response.is_billed:
                    raise
            await self._backend.pause(delay)
