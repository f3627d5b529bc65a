"""The upstream's copies of inline documents: one for each caller and content.

A log that is named by the content's digest says which file is the copy. Whoever finds none claims
the log, uploads the document, and writes the outcome. Others, on any replica, wait for that.
"""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from msgspec import Struct

from deepseek_asgi.errors import GatewayError, bad_request, closed, overloaded
from deepseek_asgi.formats.codec import digest, encode
from deepseek_asgi.pipeline.files.api import NewFile
from deepseek_asgi.pipeline.files.library import Library
from deepseek_asgi.pipeline.files.slots import UploadSlots
from deepseek_asgi.state.erasure import Fence
from deepseek_asgi.state.logs import Change, Log, LogId, Logs, decode_head, read_one, write_one
from deepseek_asgi.state.store import StoreError, size_of

KIND = "copy"
LIFETIME = 7 * 86400
# A copy is not used this close to its end, since a request may wait long at the upstream.
MARGIN_SECONDS = 3600
# Longer than an upload takes. If its process dies, others wait so long.
CLAIM_SECONDS = 330.0
# How long a document that DeepSeek can't parse is not offered to it again.
REFUSAL_SECONDS = 600.0
POLL_SECONDS = 0.2
# How long uploads get to end at a shutdown.
CLOSE_SECONDS = 3.0
# The code of the error for a document that is at fault itself.
INVALID_FILE = "invalid_file"


class _Head(Struct, omit_defaults=True):
    """The state of a copy. Exactly one field is set."""

    claim: str | None = None
    file_id: str | None = None
    refusal: str | None = None


class Uploads:
    """The tasks that make copies.

    DeepSeek parses and bills a document even if we hang up. So its upload outlives a client that
    leaves, whose next try then finds the copy.
    """

    def __init__(self, slots: UploadSlots) -> None:
        self._slots = slots
        self._tasks: set[asyncio.Task[str | None]] = set()

    async def run(
        self, caller_id: str, upload: Callable[[], Coroutine[Any, Any, str | None]]
    ) -> str | None:
        """Wait for a slot, and then for the upload. Only the waiting can be cancelled."""
        slot = await self._slots.acquire(caller_id)
        task = asyncio.create_task(upload())
        self._tasks.add(task)

        def release(task: "asyncio.Task[str | None]") -> None:
            self._tasks.discard(task)
            slot.__exit__(None, None, None)
            if not task.cancelled():
                # Retrieve it, so that asyncio doesn't log the error of an upload whose client left.
                task.exception()

        task.add_done_callback(release)
        await asyncio.wait([task])
        if task.cancelled():
            raise closed()
        return task.result()

    async def aclose(self) -> None:
        """Give this event loop's uploads a moment, and then have them give up their claims."""
        loop = asyncio.get_running_loop()
        pending = {task for task in list(self._tasks) if task.get_loop() is loop}
        if pending:
            _, pending = await asyncio.wait(pending, timeout=CLOSE_SECONDS)
        for task in pending:
            task.cancel()
        if pending:
            await asyncio.wait(pending, timeout=CLOSE_SECONDS)


class Copies:
    """Finds or makes the copies of one request's documents."""

    def __init__(self, logs: Logs, library: Library, fence: Fence, uploads: Uploads) -> None:
        self._logs = logs
        self._library = library
        self._fence = fence
        self._uploads = uploads
        self._in_use: set[str] = set()

    async def find(self, content_digest: str) -> str | None:
        """Return the id of a document's copy, if it has one."""
        return await self._file_id_in(await read_one(self._logs, self._log_id(content_digest)))

    async def make(self, content_digest: str, file: NewFile) -> str:
        """Return the id of a document's copy, once this request or another has made it."""
        log_id = self._log_id(content_digest)
        deadline = anyio.current_time() + 2 * CLAIM_SECONDS
        while anyio.current_time() < deadline:
            log = await read_one(self._logs, log_id)
            if log and decode_head(log, _Head).claim:
                await anyio.sleep(POLL_SECONDS)
                continue
            file_id = await self._file_id_in(log)
            if file_id is None:
                upload = partial(self._claim_and_upload, log_id, log.head if log else None, file)
                file_id = await self._uploads.run(log_id.caller_id, upload)
            if file_id:
                return file_id
        raise overloaded("Another request is still uploading this document.")

    async def _file_id_in(self, log: Log | None) -> str | None:
        """Return the id of the copy that a log names, or raise the refusal that it records."""
        head = decode_head(log, _Head) if log else _Head()
        if head.refusal:
            raise bad_request(head.refusal, None, INVALID_FILE)
        if head.file_id and await self._library.index.find([head.file_id]):
            self._in_use.add(head.file_id)
            return head.file_id
        return None

    async def _claim_and_upload(
        self, log_id: LogId, expected: bytes | None, file: NewFile
    ) -> str | None:
        """Return the new copy's id, or None if another request has come first."""
        claim = encode(_Head(claim=secrets.token_hex(16)))
        # The write that ends the claim. It removes the log, unless there is an outcome to record.
        ending = Change(log_id, claim, None)
        try:
            async with self._fence.guard(take_back=partial(self._logs.write, [ending])):
                change = Change(log_id, expected, claim, CLAIM_SECONDS, room=size_of([claim]))
                if not await write_one(self._logs, change):
                    return None
            await self._library.make_room(self._in_use)
            try:
                record = await self._library.add(
                    file._replace(lifetime=LIFETIME), self._fence, is_copy=True
                )
            except GatewayError as error:
                if error.status not in (400, 413):
                    raise
                refusal = f"DeepSeek can't read this document: {error.message}"
                ending = Change(log_id, claim, encode(_Head(refusal=refusal)), REFUSAL_SECONDS)
                raise bad_request(refusal, None, INVALID_FILE) from None
            self._in_use.add(record.id)
            head = encode(_Head(file_id=record.id))
            ending = Change(log_id, claim, head, LIFETIME - MARGIN_SECONDS)
            return record.id
        finally:
            # If the store is down, the claim expires.
            with suppress(StoreError):
                await self._logs.write([ending])

    def _log_id(self, content_digest: str) -> LogId:
        caller = self._library.caller
        # A copy is of use only in the account that has it.
        account = [self._library.upstream.backend.base_url, caller.deepseek_key]
        return LogId(caller.id, KIND, digest(encode([content_digest, *account])))
