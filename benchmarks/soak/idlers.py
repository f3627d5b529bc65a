"""Clients that hold a connection and do no work on it. None of them ever closes it or reads."""

import asyncio
from asyncio import StreamWriter
from collections.abc import Awaitable, Callable
from typing import Self

import msgspec

from benchmarks.soak.questions import Question, Script, key_of

TRICKLE_SECONDS = 0.5
# A stream of about 8 MB, which is more than the kernel's buffers take.
LONG_ANSWER_WORDS = 25_000

_UNFINISHED_HEADERS = b"GET /healthz HTTP/1.1\r\nhost: gateway\r\nx-slow: "

# Takes the connection, and the name of a caller that has a key.
Behaviour = Callable[[StreamWriter, str], Awaitable[None]]


class Idler:
    def __init__(self, writer: StreamWriter, behaviour: Behaviour, caller: str) -> None:
        self.port: int = writer.get_extra_info("sockname")[1]
        self._writer = writer
        self._name = behaviour.__name__
        self._task = asyncio.ensure_future(behaviour(writer, caller))

    def __repr__(self) -> str:
        return f"{self._name} from port {self.port}"

    @classmethod
    async def connect(cls, port: int, behaviour: Behaviour, caller: str) -> Self:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        return cls(writer, behaviour, caller)

    def close(self) -> None:
        self._task.cancel()
        self._writer.transport.abort()


async def silent(writer: StreamWriter, caller: str) -> None:
    pass


async def slow_headers(writer: StreamWriter, caller: str) -> None:
    await _trickle(writer, _UNFINISHED_HEADERS)


async def slow_second_request(writer: StreamWriter, caller: str) -> None:
    await _trickle(writer, b"GET /healthz HTTP/1.1\r\nhost: gateway\r\n\r\n" + _UNFINISHED_HEADERS)


async def slow_refused_body(writer: StreamWriter, caller: str) -> None:
    await _trickle(writer, _post(key="wrong", length=100_000))


async def unread(writer: StreamWriter, caller: str) -> None:
    body = msgspec.json.encode(Question(Script(caller, LONG_ANSWER_WORDS)).body())
    # Any reading would make the kernel grow its buffer, which might then take the whole answer.
    writer.transport.pause_reading()
    writer.write(_post(key_of(caller), len(body)) + body)


TRICKLERS = (slow_headers, slow_second_request, slow_refused_body)


def _post(key: str, length: int) -> bytes:
    return (
        "POST /v1/chat/completions HTTP/1.1\r\nhost: gateway\r\n"
        f"authorization: Bearer {key}\r\ncontent-length: {length}\r\n\r\n"
    ).encode()


async def _trickle(writer: StreamWriter, opening: bytes) -> None:
    writer.write(opening)
    while not writer.is_closing():
        writer.write(b"a")
        await asyncio.sleep(TRICKLE_SECONDS)
