"""Reads a body whose history begins with blocks that an earlier request has had.

The blocks are found by comparing bytes, and only the rest of the body is decoded and checked.
"""

import re
import secrets
from collections.abc import Iterable, Sequence
from itertools import chain, takewhile

from msgspec import Struct

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.blocks import Block, cut
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.history_encoder import HistoryEncoder, undecoded_items
from deepseek_asgi.formats.shapes import check_request, decode_request
from deepseek_asgi.formats.steps import Steps

# A smaller body is read as a whole, since looking for what to spare costs more than it saves.
MIN_BODY_BYTES = 32 << 10
# Twice what a context can hold. It keeps the search for a prefix to a few milliseconds.
MAX_BODY_BYTES = 8 << 20

_COMMA = re.compile(rb"[ \t\r\n]*+,[ \t\r\n]*+")


class SentHistory(Struct, frozen=True):
    """A history as its client sent it: the body, and the blocks of the items that it holds."""

    body: bytes = b""
    blocks: Sequence[Block] = ()
    # If it was read after a prefix: the size of the copy of its rest, which the encoder holds.
    copied_bytes: int = 0


class Reading(Struct, frozen=True):
    """A request that has been decoded and checked."""

    request: JSON
    encoder: HistoryEncoder
    sent: SentHistory


def reading_of(format: Format, body: bytes, request: JSON) -> Reading:
    """Make the reading of a body that was decoded as a whole."""
    history = request.get(format.history_field)
    if len(body) < MIN_BODY_BYTES or not (format.history_field and isinstance(history, list)):
        return Reading(request, HistoryEncoder(), SentHistory())
    encoder = HistoryEncoder.for_history(body, history, format.history_field)
    sent = SentHistory(body, cut(history)) if len(body) <= MAX_BODY_BYTES else SentHistory()
    return Reading(request, encoder, sent)


def read_after_prefix(
    format: Format, body: bytes, prefixes: Iterable[Sequence[Block]]
) -> Steps[Reading | None]:
    """Read a body with the help of whichever prefix it shares most with.

    Return None if there is none, or if the body is faulty. Reading all of it then gives the error.
    """
    if not MIN_BODY_BYTES <= len(body) <= MAX_BODY_BYTES:
        return None
    field = format.history_field
    start = _history_start(body, field)
    if start is None:
        return None
    matches = [_match(body, start, prefix) for prefix in prefixes]
    end, known = max(matches, key=lambda match: match[0], default=(start, ()))
    if not known:
        return None

    # An item that no client can guess takes the blocks' place. If it turns up as the history's
    # first, they were that history's start, and not a part of some other field.
    marker = {"role": "user", "content": secrets.token_hex(16)}
    rest = b"".join((body[:start], encode(marker), b",", body[end:]))
    try:
        yield
        request = decode_request(rest)
        yield
        check_request(request, format.request_shape)
    except GatewayError:
        return None
    items = request.get(field)
    if not isinstance(items, list) or items[:1] != [marker]:
        return None
    yield
    encoder = HistoryEncoder.for_history(rest, items, field, known)
    history = [*chain.from_iterable(block.items for block in known), *items[1:]]
    sent = SentHistory(body, cut(history, known), copied_bytes=len(rest))
    return Reading({**request, field: history}, encoder, sent)


def spelled_blocks(format: Format, body: bytes, blocks: Sequence[Block]) -> Sequence[Block]:
    """Note how a body spells its first blocks. Return those that are both stored and spelled."""
    blocks = list(takewhile(lambda block: block.encoded, blocks))
    if all(block.spelling for block in blocks):
        return blocks
    start = _history_start(body, format.history_field)
    if start is None:
        return ()
    written = None
    for count, block in enumerate(blocks):
        # Most clients write JSON as we do. Then the stored bytes serve, and take no more memory.
        spelling = block.spelling or memoryview(block.encoded)[1:-1]
        if not body.startswith(spelling, start):
            written = written or undecoded_items(body, format.history_field)
            spelling = _spelling(body, start, written[block.start : block.stop])
        following = _after(body, start, spelling)
        if following is None or not spelling:
            return blocks[:count]
        block.spelling = spelling
        start = following
    return blocks


def _history_start(body: bytes, field: str) -> int | None:
    """Return where a history's first item seems to be. A nested field may have the same name."""
    opening = re.search(rb'"%b"\s*+:\s*+\[\s*+' % field.encode(), body)
    return opening.end() if opening else None


def _match(body: bytes, start: int, blocks: Sequence[Block]) -> tuple[int, Sequence[Block]]:
    """Return where the body first departs from the blocks, and those that it has up to there."""
    for count, block in enumerate(blocks):
        following = _after(body, start, block.spelling)
        if following is None:
            return start, blocks[:count]
        start = following
    return start, blocks


def _after(body: bytes, start: int, piece: bytes | memoryview) -> int | None:
    """Return where the next item begins, if the body has this piece and a comma at `start`."""
    if not body.startswith(piece, start):
        return None
    comma = _COMMA.match(body, start + len(piece))
    return comma.end() if comma else None


def _spelling(body: bytes, start: int, items: Sequence[memoryview]) -> bytes:
    """Return the body from `start` to the end of these items, or nothing if they aren't there."""
    position = end = start
    for item in items:
        following = _after(body, position, item)
        if following is None:
            return b""
        end = position + len(item)
        position = following
    return body[start:end]
