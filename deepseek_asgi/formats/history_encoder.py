"""Encodes a history again without escaping its long texts anew.

Most of an agent's request is tool results, which we encode twice: for the upstream and for the
store. Copying them from the client's body instead saves a tenth of such a request's CPU time.
The request itself stays plain JSON, and no other module sees the copies.
"""

import msgspec
from msgspec import Raw, Struct

from deepseek_asgi.formats.codec import JSON, encode

# Below these sizes, finding the texts costs more than it saves.
MIN_BODY_BYTES = 32 << 10
MIN_TEXT_BYTES = 1024


class _Item(Struct, gc=False):
    content: Raw = Raw()
    output: Raw = Raw()


class _ChatBody(Struct):
    items: list[_Item] = msgspec.field(name="messages")


class _ResponsesBody(Struct):
    items: list[_Item] = msgspec.field(name="input")


_BODY_TYPES: dict[str, type[_ChatBody | _ResponsesBody]] = {
    "messages": _ChatBody,
    "input": _ResponsesBody,
}


class HistoryEncoder:
    """Encodes any request or history. It is faster for items of the request that it was made for.

    Those items must not be changed in place.
    """

    def __init__(self) -> None:
        # Holding the items keeps their ids from being used again.
        self._items: list[JSON] = []
        # By an item's id: a copy of it whose text is still encoded.
        self._stand_ins: dict[int, JSON] = {}

    @classmethod
    def for_request(cls, body: bytes, request: JSON, history_field: str) -> "HistoryEncoder":
        """Make the encoder for a client's body, given that body decoded and checked."""
        encoder = cls()
        has_items = history_field in _BODY_TYPES and isinstance(request.get(history_field), list)
        if len(body) < MIN_BODY_BYTES or not has_items:
            return encoder
        encoder._items = request[history_field]
        undecoded = msgspec.json.decode(body, type=_BODY_TYPES[history_field])
        for item, raw in zip(encoder._items, undecoded.items, strict=True):
            if len(raw.content) >= MIN_TEXT_BYTES and isinstance(item["content"], str):
                encoder._stand_ins[id(item)] = {**item, "content": raw.content}
            elif len(raw.output) >= MIN_TEXT_BYTES and isinstance(item["output"], str):
                encoder._stand_ins[id(item)] = {**item, "output": raw.output}
        return encoder

    def encode_items(self, items: list[JSON]) -> bytes:
        """Encode a list of messages or items."""
        return encode(self._with_stand_ins(items))

    def encode_request(self, request: JSON) -> bytes:
        """Encode a whole request."""
        for field in _BODY_TYPES:
            if self._stand_ins and isinstance(request.get(field), list):
                request = {**request, field: self._with_stand_ins(request[field])}
        return encode(request)

    def _with_stand_ins(self, items: list[JSON]) -> list[JSON]:
        if not self._stand_ins:
            return items
        return [self._stand_ins.get(id(item), item) for item in items]
