"""The responses that were made in a conversation, so that they can be deleted with it.

They are stored as any others, and expire by themselves. A log beside the conversation's own lists
their keys. Each is listed before it is written, so that a crash leaves none that can't be found.
"""

import time

import msgspec
from msgspec import Struct

from deepseek_asgi.formats.codec import encode
from deepseek_asgi.state import event_log
from deepseek_asgi.state.logs import Change, Log, LogId, Query, read_one, update, write_one
from deepseek_asgi.state.store import Store

KIND = "responses"
# How many of the oldest entries a write looks at, to drop those whose keys have expired.
PRUNED_AT_ONCE = 4
DELETED_AT_ONCE = 32


class _Entry(Struct):
    response_id: str
    keys: list[str]
    expires_at: float


class ResponseIndex:
    """The list of one conversation's responses. Its log's head is the next entry's number."""

    def __init__(self, store: Store, caller_id: str, conversation_id: str) -> None:
        self._store = store
        self._id = LogId(caller_id, KIND, conversation_id)

    async def add(self, response_id: str, keys: list[str], ttl: float) -> None:
        """List a response, of which nothing will last longer than `ttl`."""
        now = time.time()
        entry = encode(_Entry(response_id, keys, now + ttl))

        def decide(log: Log | None) -> Change:
            if log is None:
                return Change(self._id, None, b"1", ttl, {0: entry})
            count = int(log.head)
            expired = {at: None for at, old in log.entries if _decode(old).expires_at < now}
            return Change(self._id, log.head, b"%d" % (count + 1), ttl, {**expired, count: entry})

        await update(self._store.logs, Query(self._id, PRUNED_AT_ONCE), decide)

    async def delete_all(self) -> None:
        """Remove the responses, with their text and their events, and then the list."""
        logs = self._store.logs
        caller_id = self._id.caller_id
        after = -1
        while True:
            log = await read_one(logs, self._id, DELETED_AT_ONCE, after)
            if log is None:
                return
            if not log.entries:
                # Unless a turn has listed more in the meantime.
                if await write_one(logs, Change(self._id, log.head, None)):
                    return
                continue
            after = log.entries[-1][0]
            page = [_decode(value) for _, value in log.entries]
            for response_id in {each.response_id for each in page}:
                await event_log.delete(logs, event_log.log_id(caller_id, response_id))
            await self._store.delete(caller_id, list({key for each in page for key in each.keys}))


def _decode(value: bytes) -> _Entry:
    return msgspec.json.decode(value, type=_Entry)
