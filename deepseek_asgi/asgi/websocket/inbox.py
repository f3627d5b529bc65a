"""`Inbox`: the queue of messages that a client has sent and that are not yet being answered."""

import asyncio
from math import inf
from time import monotonic

from starlette.status import WS_1005_NO_STATUS_RCVD
from starlette.types import Receive

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.pipeline.buffers import Buffers, RequestBuffer

MAX_WAITING = 256


class ClientMessage:
    """One message, whose bytes count against the buffer limits. Over a limit, it is dropped."""

    def __init__(self, buffers: Buffers, caller_id: str) -> None:
        self._buffer = RequestBuffer(buffers)
        self._caller_id = caller_id
        self._body = bytearray()
        self._error: GatewayError | None = None

    def add(self, piece: bytes) -> None:
        """Append a piece."""
        if self._error:
            return
        try:
            self._buffer.add(self._caller_id, len(piece))
        except GatewayError as error:
            self._error = error.with_traceback(None)
            self.release()
        else:
            self._body += piece

    def take(self) -> bytes:
        """Return the bytes, which the caller must now count. Raise if the message was dropped."""
        if self._error:
            raise self._error
        body = bytes(self._body)
        self.release()
        return body

    def release(self) -> None:
        """Drop the bytes, and stop counting them."""
        self._body.clear()
        self._buffer.release()


class Inbox:
    """Reads ahead of the turn that is being answered, since only `receive()` tells of a close.

    A server gives each message whole, but the command's gives pieces, marked with `more_body`.
    """

    def __init__(
        self, receive: Receive, buffers: Buffers, caller_id: str, upload_timeout: float
    ) -> None:
        # When the message that has begun to arrive must be whole.
        self.upload_deadline = inf
        self._receive = receive
        self._buffers = buffers
        self._caller_id = caller_id
        self._upload_timeout = upload_timeout
        self._arriving = ClientMessage(buffers, caller_id)
        self._waiting: asyncio.Queue[ClientMessage] = asyncio.Queue(MAX_WAITING)

    async def listen(self) -> int:
        """Gather messages until the socket is closed, and return the code that it closed with.

        A full queue raises. If we paused reading instead, we would miss the client's close, and go
        on paying for answers that no one reads.
        """
        while (event := await self._receive())["type"] == "websocket.receive":
            self._arriving.add(event.get("bytes") or (event.get("text") or "").encode())
            has_more = event.get("more_body")
            # Free it now, or it would stay in memory, uncounted, until the next one arrives.
            del event
            if has_more:
                self.upload_deadline = min(self.upload_deadline, monotonic() + self._upload_timeout)
            else:
                self._enqueue()
        return int(event.get("code") or WS_1005_NO_STATUS_RCVD)

    def _enqueue(self) -> None:
        """Queue the message that has just become whole."""
        self.upload_deadline = inf
        if self._waiting.full():
            message = f"More than {MAX_WAITING} messages are waiting on this socket."
            raise GatewayError(429, message, code="too_many_in_flight")
        self._waiting.put_nowait(self._arriving)
        self._arriving = ClientMessage(self._buffers, self._caller_id)

    async def get(self) -> ClientMessage:
        """Wait for the next message. Whoever gets it must release it."""
        return await self._waiting.get()

    def clear(self) -> None:
        """Release the messages that have had no turn."""
        self._arriving.release()
        while not self._waiting.empty():
            self._waiting.get_nowait().release()
