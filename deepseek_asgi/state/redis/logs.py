"""Logs on a Redis server. `log_scripts.py` has their layout."""

import struct
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from deepseek_asgi.state.logs import Change, Log, Outcome, Query
from deepseek_asgi.state.packing import pack_changes, pack_queries
from deepseek_asgi.state.redis import log_scripts
from deepseek_asgi.state.store import stored_name

_ENTRY = struct.Struct(log_scripts.ENTRY_FIELDS)
_HEAD = struct.Struct(log_scripts.HEAD_FIELDS)


class RedisLogs:
    """`Logs` of up to `max_bytes` for each caller. `execute` runs a command."""

    is_durable = False

    def __init__(self, prefix: str, max_bytes: int, execute: Callable[..., Awaitable[Any]]) -> None:
        self._prefix = prefix
        self._max_bytes = max_bytes
        self._execute = execute

    async def read(self, queries: Sequence[Query]) -> list[Log | None]:
        now, found = await self._run(log_scripts.READ, pack_queries(queries))
        return [
            _decode(query.log.name, members, now) if members else None
            for query, members in zip(queries, found, strict=True)
        ]

    async def write(self, changes: Sequence[Change]) -> list[Outcome]:
        # Sent twice, a change that was made would be reported as a conflict.
        outcomes = await self._run(
            log_scripts.WRITE, self._max_bytes, *pack_changes(changes), may_repeat=False
        )
        return list(outcomes.decode().split())

    async def recent(self, caller_id: str, kind: str, limit: int, after: str | None) -> list[Log]:
        start = () if after is None else (after,)
        caller = stored_name(caller_id)
        now, found = await self._run(log_scripts.RECENT, caller, kind, limit, *start)
        return [_decode(name.decode(), [head], now) for name, head in found]

    async def _run(
        self, script: str, *arguments: str | bytes | int, may_repeat: bool = True
    ) -> Any:
        command = ("EVAL", script, 1, f"{self._prefix}:format", self._prefix, *arguments)
        return await self._execute(*command, may_repeat=may_repeat)


def _decode(name: str, members: Sequence[bytes], now_microseconds: int) -> Log:
    head, *others = members
    _, written, _, _ = _HEAD.unpack_from(head)
    age = max(0.0, (now_microseconds - written) / 1e6)
    entries = [(int(_ENTRY.unpack_from(member)[0]), member[_ENTRY.size :]) for member in others]
    return Log(name, head[_HEAD.size :], age, entries)
