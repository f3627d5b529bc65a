"""`Capture`: a copy of a request as it came over the wire, which a run never sees."""

import re
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import quote, unquote_plus

import anyio
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

MAX_BODY_BYTES = 16 << 20
# How long a refusal is held back for a body that the gateway has not read, and how many are.
UNREAD_BODY_SECONDS = 1.0
MAX_UNREAD_BODIES = 4
MAX_REPLY_BYTES = 4096
MAX_TARGET_LENGTH = 8192
# A shorter key may be part of any word by chance.
MIN_DISTINCT_KEY_LENGTH = 6

_SECRET_PARAMETER = re.compile(
    r"(.*[-_])?(api)?(key|token|secret|password)|authorization", re.IGNORECASE
)


class Head(NamedTuple):
    """What is kept of a request's line and headers."""

    method: str
    # The path and the query.
    target: str
    is_websocket: bool
    anthropic_version: str | None


class Capture:
    """Stands between the server and the app for one request or WebSocket, and keeps a copy.

    `keys` are taken out of the address. `readers` bounds the unread bodies that are read at once.
    """

    def __init__(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        keys: Collection[str],
        readers: anyio.Semaphore,
    ) -> None:
        headers = Headers(scope=scope)
        self.head = Head(
            method=scope.get("method", "GET"),
            target=_target(scope, keys),
            is_websocket=scope["type"] == "websocket",
            anthropic_version=headers.get("anthropic-version"),
        )
        # The bytes of the body so far, whether or not they are kept.
        self.size = 0
        # The id of its latest run. A request to a wrong URL gets none.
        self.run_id: str | None = None
        # Of a refusal: the status, the id and the start of the body.
        self.status = 0
        self.request_id: str | None = None
        self.reply = b""
        self._receive = receive
        self._send = send
        self._readers = readers
        self._pieces: list[bytes] = []
        length = headers.get("content-length", "0")
        self._is_whole = length == "0" and "transfer-encoding" not in headers
        is_upload = headers.get("content-type", "").startswith("multipart/")
        is_too_large = length.isdecimal() and int(length) > MAX_BODY_BYTES
        self._is_kept = not (is_upload or is_too_large)
        self._has_been_read = False

    def body(self) -> bytes | None:
        """Return the body, or None if it is an upload, too large or not whole."""
        if not (self._is_kept and self._is_whole):
            return None
        self._pieces = [b"".join(self._pieces)]
        return self._pieces[0]

    def release(self) -> None:
        """Drop the body. A context that a task has copied may keep this object for long."""
        self._is_kept = False
        self._pieces = []

    async def receive(self) -> Message:
        """The app's `receive`."""
        self._has_been_read = True
        message = await self._receive()
        if message["type"] == "http.request":
            piece = message.get("body", b"")
            self.size += len(piece)
            self._is_whole = not message.get("more_body")
            if self.size > MAX_BODY_BYTES:
                self.release()
            elif self._is_kept and piece:
                self._pieces.append(piece)
        return message

    async def send(self, message: Message) -> None:
        """The app's `send`."""
        if message["type"].endswith("http.response.start") and message["status"] >= 400:
            self.status = message["status"]
            self.request_id = Headers(raw=message["headers"]).get("x-request-id")
            if not (self._has_been_read or self.head.is_websocket):
                await self._read_unread_body()
        elif self.status and message["type"].endswith("http.response.body"):
            self.reply = (self.reply + message.get("body", b""))[:MAX_REPLY_BYTES]
        await self._send(message)

    async def _read_unread_body(self) -> None:
        """Read the body of a request that is refused unread. After the reply it would be gone."""
        with anyio.move_on_after(UNREAD_BODY_SECONDS):
            async with self._readers:
                while self._is_kept and not self._is_whole:
                    if (await self.receive())["type"] != "http.request":
                        return


def _target(scope: Scope, keys: Collection[str]) -> str:
    """Return the path and the query, in ASCII and without any key."""
    parameters = []
    for parameter in quote(scope["query_string"], safe="%&=+/:,[]@$;?").split("&"):
        name, _, value = parameter.partition("=")
        is_secret = _SECRET_PARAMETER.fullmatch(name) or _has_key(unquote_plus(value), keys)
        if _has_key(unquote_plus(name), keys):
            parameter = "REDACTED"
        elif is_secret:
            parameter = f"{name}=REDACTED"
        parameters.append(parameter)
    path = scope["path"].split("/")
    segments = ("REDACTED" if _has_key(each, keys) else quote(each) for each in path)
    target = f"{'/'.join(segments)}?{'&'.join(parameters)}".removesuffix("?")
    return target[:MAX_TARGET_LENGTH]


def _has_key(text: str, keys: Collection[str]) -> bool:
    return text in keys or any(key in text for key in keys if len(key) >= MIN_DISTINCT_KEY_LENGTH)
