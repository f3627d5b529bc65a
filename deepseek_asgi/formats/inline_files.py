"""Files that a content part holds itself, as a data URL or as bare base64."""

import binascii
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote_to_bytes

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.file_kinds import HEAD_BYTES, FileKind, kind_of
from deepseek_asgi.formats.steps import Steps

FILE_PARTS = ("file", "input_file")

_DATA_URL = re.compile(r"data:(?P<media_type>[^,]{0,255}?)(?P<base64>;base64)?,", re.IGNORECASE)
# So many characters of base64 make one piece of `HEAD_BYTES`.
_PIECE_LENGTH = HEAD_BYTES // 3 * 4
# A piece that doesn't end within an escape.
_PERCENT_ENCODED_PIECE = re.compile(rf".{{1,{_PIECE_LENGTH}}}[^%]*", re.DOTALL)
_WHITESPACE = b" \t\r\n"


def file_fields(part: JSON) -> JSON:
    """Return the fields of a file part, whether or not they are nested as in OpenAI's chat."""
    return {**part, **(part.get("file") or {})}


class InlineFile:
    """The content of a file part. It is decoded only when it is read."""

    def __init__(self, data: str, filename: str) -> None:
        self.filename = filename
        self._data = data
        url = _DATA_URL.match(data)
        self._media_type = url["media_type"] if url else ""
        self._start = url.end() if url else 0
        self._is_base64 = url is None or bool(url["base64"])

    @classmethod
    def in_part(cls, part: JSON) -> "InlineFile | None":
        """Return the file that a part of one of the `FILE_PARTS` types holds, if it holds one."""
        fields = file_fields(part)
        data = fields.get("file_data")
        filename = fields.get("filename")
        if fields.get("file_id") or not isinstance(data, str):
            return None
        return cls(data, filename if isinstance(filename, str) else "")

    def kind(self) -> FileKind | None:
        """Return the file's kind, or None if nothing tells it."""
        # Twice a piece's length, since line breaks may take up some of it.
        start = self._data[self._start : self._start + 2 * _PIECE_LENGTH]
        head = b""
        # Invalid base64 is reported by `read`. Until then, the media type or the name can tell.
        with suppress(ValueError):
            head = next(self._pieces(start), b"")
        return kind_of(head, self._media_type, self.filename)

    def read(self) -> Steps[bytes]:
        """Return the content, or raise `binascii.Error` if its base64 is not valid."""
        pieces = []
        for piece in self._pieces(self._data[self._start :]):
            pieces.append(piece)
            yield
        return b"".join(pieces)

    def _pieces(self, payload: str) -> Iterator[bytes]:
        if not self._is_base64:
            for piece in _PERCENT_ENCODED_PIECE.finditer(payload):
                yield unquote_to_bytes(piece[0])
            return
        # The `base64` command and MIME encoders break their lines.
        encoded = payload.encode().translate(None, _WHITESPACE)
        for start in range(0, len(encoded), _PIECE_LENGTH):
            yield binascii.a2b_base64(encoded[start : start + _PIECE_LENGTH], strict_mode=True)
