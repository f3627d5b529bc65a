"""Encodes a history again without escaping its long texts anew.

Most of an agent's request is tool results, which we encode twice: for the upstream and for the
store. Copying them from the client's body instead saves a tenth of such a request's CPU time.
Items that were stored in an earlier turn are copied whole, from the blocks that hold them.
The request itself stays plain JSON, and no other module sees the copies.
"""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.json import Decoder

from deepseek_asgi.formats.blocks import Block
from deepseek_asgi.formats.codec import DECODE_ERRORS, JSON, encode

# Copying a shorter text costs more than it saves.
MIN_TEXT_BYTES = 1024

Item = TypeVar("Item")


class _Texts(Struct, gc=False):
    content: Raw = Raw()
    output: Raw = Raw()


class _ChatBody(Struct, Generic[Item]):
    items: list[Item] = msgspec.field(name="messages")


class _ResponsesBody(Struct, Generic[Item]):
    items: list[Item] = msgspec.field(name="input")


# These skim a body for its history. They are listed by the name of the field that holds it.
_TEXT_DECODERS: dict[str, Decoder[Any]] = {
    "messages": Decoder(_ChatBody[_Texts]),
    "input": Decoder(_ResponsesBody[_Texts]),
}
_ITEM_DECODERS: dict[str, Decoder[Any]] = {
    "messages": Decoder(_ChatBody[Raw]),
    "input": Decoder(_ResponsesBody[Raw]),
}


def undecoded_items(body: bytes, history_field: str) -> list[memoryview]:
    """Return the bytes of each item in the history of a body that has been checked."""
    return [memoryview(item) for item in _skim(_ITEM_DECODERS[history_field], body)]


def _skim(decoder: Decoder[Any], body: bytes) -> list[Any]:
    try:
        items: list[Any] = decoder.decode(body).items
    except DECODE_ERRORS:
        # A body may repeat the field. Only the last one counts, and so only that was checked.
        return []
    return items


class HistoryEncoder:
    """Encodes any request or history. It is faster for items of the request that it was made for.

    Those items must not be changed in place.
    """

    def __init__(self) -> None:
        # Holding the items keeps their ids from being used again.
        self._items: list[JSON] = []
        # By an item's id: its encoded form, or a copy of it whose text is still encoded.
        self._stand_ins: dict[int, JSON | Raw] = {}

    @classmethod
    def for_history(
        cls, body: bytes, items: list[JSON], history_field: str, stored: Sequence[Block] = ()
    ) -> "HistoryEncoder":
        """Make the encoder for the items that a body was decoded to, and for some stored blocks."""
        encoder = cls()
        encoder._items += items
        for item, raw in zip(items, _skim(_TEXT_DECODERS[history_field], body), strict=False):
            if len(raw.content) >= MIN_TEXT_BYTES and isinstance(item["content"], str):
                encoder._stand_ins[id(item)] = {**item, "content": raw.content}
            elif len(raw.output) >= MIN_TEXT_BYTES and isinstance(item["output"], str):
                encoder._stand_ins[id(item)] = {**item, "output": raw.output}
        for block in stored:
            encoder._items += block.items
            encoder._stand_ins |= block.encoded_items
        return encoder

    def encode_items(self, items: list[JSON]) -> bytes:
        """Encode a list of messages or items."""
        return encode(self._with_stand_ins(items))

    def encode_request(self, request: JSON) -> bytes:
        """Encode a whole request."""
        for field in _TEXT_DECODERS:
            if self._stand_ins and isinstance(request.get(field), list):
                request = {**request, field: self._with_stand_ins(request[field])}
        return encode(request)

    def _with_stand_ins(self, items: list[JSON]) -> Sequence[JSON | Raw]:
        if not self._stand_ins:
            return items
        return [self._stand_ins.get(id(item), item) for item in items]
