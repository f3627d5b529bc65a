"""Which caller owns each uploaded file. Each file has a log, of which only the head is used."""

import time
from collections.abc import Collection

from msgspec import Struct

from deepseek_asgi.formats.codec import JSON, encode, without_nulls
from deepseek_asgi.state.logs import (
    ALL,
    FOREVER,
    Change,
    Log,
    LogId,
    Logs,
    Query,
    decode_head,
    remove,
    update,
)
from deepseek_asgi.state.store import stored_name

KIND = "file"


class FileRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What we know of a file. Its content is at the upstream alone."""

    id: str
    filename: str
    size: int
    # One of OpenAI's purposes, whatever the upstream was told.
    purpose: str
    created_at: float
    expires_at: float | None = None
    # The upstream that has it, and whether it is in the account of the caller's own key.
    base_url: str
    is_in_own_account: bool = False
    # Whether it is our copy of an inline document, which the caller knows no id for.
    is_copy: bool = False

    def as_resource(self) -> JSON:
        """Return the file as OpenAI's API gives it."""
        resource = {
            "id": self.id,
            "object": "file",
            "bytes": self.size,
            "created_at": int(self.created_at),
            "expires_at": self.expires_at and int(self.expires_at),
            "filename": self.filename,
            "purpose": self.purpose,
            # DeepSeek answers an upload only once it has parsed the file.
            "status": "processed",
        }
        return without_nulls(resource)


class FileIndex:
    """One caller's files."""

    def __init__(self, logs: Logs, caller_id: str) -> None:
        self._logs = logs
        self._caller_id = caller_id

    async def add(self, record: FileRecord) -> None:
        """Bind a file to the caller until it expires."""
        log_id = self._log_id(record.id)
        ttl = FOREVER if record.expires_at is None else record.expires_at - time.time()

        def decide(log: Log | None) -> Change:
            # It asks for no room: the file is paid for, and the number of files has its own bound.
            return Change(log_id, log.head if log else None, encode(record), ttl)

        await update(self._logs, Query(log_id), decide)

    async def find(self, file_ids: Collection[str]) -> dict[str, FileRecord]:
        """Return those of these files that are the caller's, by id."""
        if not file_ids:
            return {}
        logs = await self._logs.read([Query(self._log_id(each)) for each in file_ids])
        records = [decode_head(log, FileRecord) for log in logs if log]
        return {record.id: record for record in records}

    async def all(self) -> list[FileRecord]:
        """Return the caller's files, the oldest first."""
        logs = await self._logs.recent(self._caller_id, KIND, ALL, after=None)
        records = [decode_head(log, FileRecord) for log in logs]
        return sorted(records, key=lambda record: (record.created_at, record.id))

    async def remove(self, file_id: str) -> None:
        """Forget a file."""
        await remove(self._logs, self._log_id(file_id))

    def _log_id(self, file_id: str) -> LogId:
        return LogId(self._caller_id, KIND, stored_name(file_id))
