"""The routes of the Files API."""

from typing import TYPE_CHECKING

from deepseek_asgi.asgi.connection import Connection
from deepseek_asgi.core import Core
from deepseek_asgi.errors import unsupported
from deepseek_asgi.formats.responses.pages import after_cursor, in_order, limit_of, page_of
from deepseek_asgi.pipeline.run import Run

if TYPE_CHECKING:
    from deepseek_asgi.pipeline.files import Files

MAX_LIMIT = 10_000


async def upload(core: Core, run: Run, connection: Connection) -> None:
    """Take a file, and pass it on to the upstream."""
    files = _files(core)
    from deepseek_asgi.asgi.upload_form import received_file

    with await files.acquire_upload_slot(run):
        async with received_file(connection, core.settings.max_file_bytes) as file:
            # The client is not watched: if it leaves now, DeepSeek keeps the file all the same.
            record = await files.upload(run, file)
    await connection.send_json(record.as_resource())


async def list_files(core: Core, run: Run, connection: Connection) -> None:
    """Send a page of the caller's files."""
    library = _files(core).library(run.caller)
    query = connection.request.query_params
    limit = limit_of(query, default=MAX_LIMIT, maximum=MAX_LIMIT)
    files = in_order([record.as_resource() for record in await library.uploads()], query)
    if_unknown = "'after' is not the id of one of your files. List them anew."
    files = after_cursor(files, query, if_unknown)
    if query.get("purpose"):
        files = [file for file in files if file["purpose"] == query["purpose"]]
    await connection.send_json(page_of(files[:limit], has_more=len(files) > limit))


async def retrieve(core: Core, run: Run, connection: Connection) -> None:
    """Describe one file."""
    record = await _files(core).library(run.caller).get(connection.path_params[0])
    await connection.send_json(record.as_resource())


async def delete(core: Core, run: Run, connection: Connection) -> None:
    """Delete a file at the upstream."""
    library = _files(core).library(run.caller)
    record = await library.get(connection.path_params[0])
    await library.delete(record)
    await connection.send_json({"id": record.id, "object": "file", "deleted": True})


async def content(core: Core, run: Run, connection: Connection) -> None:
    """Say why a file can't be downloaded."""
    await _files(core).library(run.caller).get(connection.path_params[0])
    message = "DeepSeek gives no file's content back, and the gateway keeps no copy of it."
    raise unsupported(message, None)


def _files(core: Core) -> "Files":
    if core.pipeline.files is None:
        message = "This gateway keeps no files. Its owner can allow them with allow_files."
        raise unsupported(message, None)
    return core.pipeline.files
