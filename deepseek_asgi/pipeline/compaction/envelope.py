"""`Envelope`, which puts a summary into a compaction item and takes it out again."""

import base64
import hmac
from collections.abc import Sequence
from typing import TYPE_CHECKING

from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.responses import compaction
from deepseek_asgi.formats.steps import Steps

if TYPE_CHECKING:
    from cryptography.fernet import MultiFernet

_OTHER_KEY = (
    "It has been changed, or was encrypted with a key that this gateway no longer has. The "
    "gateway's owner can add that key to compaction_keys."
)


class Envelope:
    """Packs and opens an item's contents. The first of `keys` encrypts, and any decrypts."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.can_seal = bool(keys)
        self._keys = keys

    def pack(self, contents: JSON, *, is_sealed: bool) -> str:
        """Return an item's `encrypted_content`."""
        if not is_sealed:
            return compaction.pack_plain(contents)
        return compaction.SEALED + self._cipher().encrypt(encode(contents)).decode()

    def open(self, item: JSON) -> Steps[JSON]:
        """Return an item's contents."""
        if compaction.is_ours(item, compaction.PLAIN):
            data = compaction.unpack_plain(item)
        else:
            data = self._decrypt(item["encrypted_content"].removeprefix(compaction.SEALED))
        return (yield from compaction.read_contents(data))

    def _decrypt(self, token: str) -> bytes:
        from cryptography.fernet import InvalidToken

        if not self._keys:
            raise compaction.unreadable(_OTHER_KEY)
        try:
            return self._cipher().decrypt(token.encode())
        except InvalidToken:
            raise compaction.unreadable(_OTHER_KEY) from None

    def _cipher(self) -> "MultiFernet":
        from cryptography.fernet import Fernet, MultiFernet

        derived = (hmac.digest(key.encode(), b"compaction", "sha256") for key in self._keys)
        return MultiFernet(Fernet(base64.urlsafe_b64encode(each)) for each in derived)
