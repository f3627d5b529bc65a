"""The mock upstream, which carries out the `Order` in each request.

It is a bare protocol over prepared bytes, so that it keeps ahead of the server under test.
Usage: python -m benchmarks.speed.upstream PORT
"""

import asyncio
import sys
import time
from functools import cache

import httptools
import uvloop

from benchmarks.speed import replies
from benchmarks.speed.prompts import MESSAGE_TAG, ORDER_TAG, TOOL_TAG, responses_tools
from benchmarks.speed.replies import Script

FLOOD_BYTES = 64 << 20
HOLD_SECONDS = 60

_JSON_HEAD = b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
_STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream; charset=utf-8\r\n"
    b"cache-control: no-cache\r\ntransfer-encoding: chunked\r\n\r\n"
)
_CHAT, _RESPONSES = b"/v1/chat/completions", b"/v1/responses"
_WHOLE_REPLIES = {_CHAT: replies.chat_reply("%s"), _RESPONSES: replies.responses_reply("%s")}


@cache
def _script(path: bytes, count: int, is_call: bool, tool_count: int) -> Script:
    """The whole HTTP response, with each event in a chunk."""
    if path == _CHAT:
        script = replies.chat_script(count, is_call)
    else:
        script = replies.responses_script(count, is_call, responses_tools(tool_count))
    opening, deltas, closing = ([_chunk(event) for event in events] for events in script)
    return Script([_STREAM_HEAD, *opening], deltas, [*closing, b"0\r\n\r\n"])


def _chunk(event: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(event), event)


def _with_time(chunk: bytes) -> bytes:
    """Add `sent_at` to a chunk's event. All processes have the same monotonic clock."""
    event = chunk.split(b"\r\n")[1]
    return _chunk(event.replace(b"data: {", b'data: {"sent_at":%f,' % time.monotonic(), 1))


class Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self._path, self._parts = b"", []
        self._is_paused = self._is_timed = False
        self._flood_block, self._flood_left = b"", 0

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._path += url

    def on_body(self, data: bytes) -> None:
        self._parts.append(data)

    def on_message_complete(self) -> None:
        path, body = self._path, b"".join(self._parts)
        self._path, self._parts = b"", []
        found = body.rfind(ORDER_TAG.encode())
        if found < 0 or path not in _WHOLE_REPLIES:
            self._reply(b"400 Bad Request", b'{"error":{"message":"No order, or a wrong path."}}')
            return
        start = found + len(ORDER_TAG)
        order = body[start : body.index(b"@@", start)]
        mode, count, gap_ms, tool_count, answer, request_id = order.split(b":")
        if mode == b"whole":
            seen = body.count(MESSAGE_TAG.encode()), body.count(TOOL_TAG.encode())
            self._reply(b"200 OK", _WHOLE_REPLIES[path] % (b"pong %s %d %d" % (request_id, *seen)))
        elif body.count(TOOL_TAG.encode()) != int(tool_count):
            self._reply(b"400 Bad Request", b'{"error":{"message":"Tools were lost on the way."}}')
        else:
            script = _script(path, int(count), answer == b"call", int(tool_count))
            self._stream(mode, script, int(gap_ms) / 1000)

    def _reply(self, status: bytes, body: bytes) -> None:
        self._transport.write(_JSON_HEAD % (status, len(body)) + body)

    def _stream(self, mode: bytes, script: Script, gap: float) -> None:
        if mode == b"burst":
            self._transport.write(b"".join([*script.opening, *script.deltas, *script.closing]))
            return
        self._transport.write(b"".join(script.opening))
        if mode in (b"paced", b"timed"):
            self._is_timed = mode == b"timed"
            self._pace(script, 0, time.monotonic(), gap)
            return
        self._loop.call_later(HOLD_SECONDS, self._transport.abort)
        self._transport.write(b"".join(script.deltas))
        if mode == b"flood":
            # The first event names the role, which is said only once.
            self._flood_block, self._flood_left = b"".join(script.deltas[1:]), FLOOD_BYTES
            self._flood()

    def _pace(self, script: Script, position: int, started: float, gap: float) -> None:
        if self._transport.is_closing():
            return
        if position == len(script.deltas):
            self._transport.write(b"".join(script.closing))
            return
        delay = max(0.001, started + (position + 1) * gap - time.monotonic())
        chunk = script.deltas[position]
        self._transport.write(_with_time(chunk) if self._is_timed else chunk)
        self._loop.call_later(delay, self._pace, script, position + 1, started, gap)

    def _flood(self) -> None:
        if self._flood_left > 0 and not self._is_paused and not self._transport.is_closing():
            self._flood_left -= len(self._flood_block)
            self._transport.write(self._flood_block)
            self._loop.call_soon(self._flood)

    def pause_writing(self) -> None:
        self._is_paused = True

    def resume_writing(self) -> None:
        self._is_paused = False
        self._loop.call_soon(self._flood)


async def serve(port: int) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", port, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
