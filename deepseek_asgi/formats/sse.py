"""Server-sent events, framed on bytes."""

import codecs
import re

from deepseek_asgi.errors import malformed_answer
from deepseek_asgi.formats.codec import JSON, encode, encode_lines

DONE = b"[DONE]"
DONE_EVENT = b"data: [DONE]\n\n"
PING = b": ping\n\n"
MAX_EVENT_BYTES = 64 << 20

_DATA_LINE = re.compile(rb"^data: ?(.*)", re.MULTILINE)


class EventParser:
    """Takes a stream in pieces split anywhere, and gives the data of each finished event.

    Comments, names and ids are dropped: OpenAI's events repeat their name in their data.
    """

    def __init__(self, max_event_bytes: int = MAX_EVENT_BYTES) -> None:
        self._max_event_bytes = max_event_bytes
        self._unfinished = bytearray()
        self._after_cr = False

    def feed(self, piece: bytes) -> list[bytes]:
        """Take the next piece, and return the data of the events that it finishes."""
        if self._after_cr or b"\r" in piece:
            piece = self._with_plain_line_ends(piece)
        if self._unfinished:
            # Look at the new bytes only, or a huge event would take quadratic time.
            if b"\n\n" not in self._unfinished[-1:] + piece:
                self._keep(piece)
                return []
            piece = bytes(self._unfinished) + piece
            self._unfinished.clear()
        events, _, rest = piece.rpartition(b"\n\n")
        if rest:
            self._keep(rest)
        payloads = _payloads(events)
        if not all(payloads):
            payloads = [payload for payload in payloads if payload]
        return payloads

    def _with_plain_line_ends(self, piece: bytes) -> bytes:
        if not piece:
            return piece
        if self._after_cr:
            piece = piece.removeprefix(b"\n")
        self._after_cr = piece.endswith(b"\r")
        return piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _keep(self, piece: bytes) -> None:
        self._unfinished += piece
        if len(self._unfinished) > self._max_event_bytes:
            raise malformed_answer(f"an event is longer than {self._max_event_bytes} bytes")


def _payloads(events: bytes) -> list[bytes]:
    if events.startswith(b"data: "):
        # In chat each event is one line of data, and then one split finds them all.
        payloads = events.removeprefix(b"data: ").split(b"\n\ndata: ")
        if b"\n" not in b"".join(payloads):
            return payloads
    return [_data_of(block) for block in events.split(b"\n\n")]


def _data_of(block: bytes) -> bytes:
    # In Responses each event is a name and one line of data, which needs no search.
    name, _, rest = block.partition(b"\n")
    if name.startswith(b"event:") and rest.startswith(b"data: ") and b"\n" not in rest:
        return rest.removeprefix(b"data: ")
    return b"\n".join(_DATA_LINE.findall(block.removeprefix(codecs.BOM_UTF8)))


def frame(events: list[JSON]) -> bytes:
    """Encode events, each as one line of data."""
    # Encoded JSON holds no raw newline, so each one ends an event.
    lines = encode_lines(events)[:-1]
    return b"data: %b\n\n" % lines.replace(b"\n", b"\n\ndata: ")


def frame_named(events: list[JSON]) -> bytes:
    """Encode events, each with its `type` as its name."""
    parts: list[bytes] = []
    for event in events:
        parts += (b"event: ", encode(event["type"])[1:-1], b"\ndata: ", encode(event), b"\n\n")
    return b"".join(parts)
