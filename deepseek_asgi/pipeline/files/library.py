"""`Library`: one caller's files. The upstream has their content, and the store their records."""

import logging
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial

import anyio

from deepseek_asgi.caller import Caller
from deepseek_asgi.errors import GatewayError, Refusal, unsupported
from deepseek_asgi.pipeline.failover import Failover, Upstream
from deepseek_asgi.pipeline.files.api import (
    MAX_LIFETIME,
    PARSING_PURPOSES,
    FilesAPI,
    NewFile,
)
from deepseek_asgi.state.erasure import Fence
from deepseek_asgi.state.files import FileIndex, FileRecord
from deepseek_asgi.state.logs import Logs

logger = logging.getLogger("deepseek_asgi")

# How long we try to delete a file that could not be bound to its caller.
CLEAN_UP_SECONDS = 10.0


def no_such_file(file_id: str, param: str | None) -> GatewayError:
    """Make the 404. It is the same for every cause, so it tells nothing of others' files."""
    message = (
        f"No file {file_id[:200]!r} was found. It may have been deleted, have expired, or belong "
        "to another caller. With the memory store it is also lost at a restart, and unknown to "
        "other workers."
    )
    return GatewayError(404, message, code="file_not_found", param=param)


class Library:
    """The files of one caller. Only those that it has in its index are the caller's to use."""

    def __init__(self, failover: Failover, logs: Logs, caller: Caller, max_files: int) -> None:
        self.caller = caller
        self.index = FileIndex(logs, caller.id)
        # Those that have files, and that the caller may use.
        self.upstreams = failover.with_files(has_own_key=caller.deepseek_key is not None)
        self._is_durable = logs.is_durable
        self._max_files = max_files

    @property
    def upstream(self) -> Upstream:
        """The upstream to which the caller's files go."""
        if not self.upstreams:
            raise unsupported("No upstream that you may use has DeepSeek's Files API.", None)
        return self.upstreams[0]

    async def uploads(self) -> list[FileRecord]:
        """Return the files that the caller has uploaded itself, the oldest first."""
        return [record for record in await self.index.all() if not record.is_copy]

    async def get(self, file_id: str) -> FileRecord:
        """Return one of the caller's files, or raise."""
        found = await self.index.find([file_id])
        if file_id not in found:
            raise no_such_file(file_id, "file_id")
        return found[file_id]

    async def make_room(self, in_use: Collection[str] = ()) -> None:
        """Make room for a file, or raise. The oldest copy that is not `in_use` gives way."""
        records = await self.index.all()
        if len(records) < self._max_files:
            return
        for record in records:
            if record.is_copy and record.id not in in_use:
                await self.delete(record)
                return
        message = (
            f"You already have {self._max_files} files, which is the most "
            "(max_files_per_caller). Delete some."
        )
        raise Refusal(429, message, code="too_many_files").forbid_retry()

    async def add(self, file: NewFile, fence: Fence, *, is_copy: bool = False) -> FileRecord:
        """Upload a file, and bind it to the caller. If that fails, it is deleted again."""
        if file.lifetime is None and not self._is_durable:
            # After a restart no one could delete it.
            file = file._replace(lifetime=MAX_LIFETIME)
        backend = self.upstream.backend
        account = FilesAPI(backend, self.caller.deepseek_key)
        file_id = await account.upload(file)
        now = time.time()
        record = FileRecord(
            id=file_id,
            filename=file.filename,
            size=file.size,
            purpose="user_data" if file.purpose in PARSING_PURPOSES else file.purpose,
            created_at=now,
            expires_at=None if file.lifetime is None else now + file.lifetime,
            base_url=backend.base_url,
            is_in_own_account=self.caller.deepseek_key is not None,
            is_copy=is_copy,
        )
        try:
            async with fence.guard(take_back=partial(self.index.remove, file_id)):
                await self.index.add(record)
        except BaseException:
            await _delete_unbound(account, file_id)
            raise
        return record

    async def delete(self, record: FileRecord) -> None:
        """Delete a file. It is forgotten last, so that a call which fails can be made again."""
        account = self._account_with(record)
        was_there = account is not None and await account.delete(record.id)
        is_same_upstream = account is not None and account.base_url == record.base_url
        if not (was_there or is_same_upstream):
            logger.warning(
                "The file %s may still be at %s, in an account that this gateway has no key to.",
                record.id,
                record.base_url,
            )
        await self.index.remove(record.id)

    async def delete_all(self) -> None:
        """Delete every file, including those that are added meanwhile."""
        while records := await self.index.all():
            for record in records:
                await self.delete(record)

    async def forget_if_gone(self, record: FileRecord) -> bool:
        """Forget a file if the upstream no longer has it, and return whether that is so."""
        account = self._account_with(record)
        if account and await account.has(record.id):
            return False
        await self.index.remove(record.id)
        return True

    def _account_with(self, record: FileRecord) -> FilesAPI | None:
        """Return the account that has a file, or None if only a key that we lack opens it."""
        own_key = self.caller.deepseek_key if record.is_in_own_account else None
        if not self.upstreams or (record.is_in_own_account and own_key is None):
            return None
        # The owner may have put the upstreams in another order since.
        at_same_url = (each for each in self.upstreams if each.backend.base_url == record.base_url)
        return FilesAPI(next(at_same_url, self.upstream).backend, own_key)


async def _delete_unbound(account: FilesAPI, file_id: str) -> None:
    with anyio.move_on_after(CLEAN_UP_SECONDS, shield=True), suppress(GatewayError):
        await account.delete(file_id)
        return
    logger.error("The upstream's file %s belongs to no caller, and could not be deleted.", file_id)
