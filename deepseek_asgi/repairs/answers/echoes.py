"""`Echoes`, which finds an answer's markup in the request, as in a page that a tool has fetched.

An echo may be spaced, escaped and marked otherwise than what it echoes, so only letters and
digits are compared.
"""

import json
import re
import string
from collections.abc import Sequence
from functools import cached_property

from deepseek_asgi.formats.codec import encode, without
from deepseek_asgi.repairs.draft import Draft

# For all of one answer's searches. Past this, any markup is taken for an echo.
MAX_BYTES_SEARCHED = 50_000_000

_ESCAPES = rb"\\++(?:u00[0-9a-f]{2}|uff5c|u2016|[nrt])?|&#?\w{1,8};"
_NOT_COMPARED = re.compile(_ESCAPES + "|dsml|｜|‖|\N{NO-BREAK SPACE}".encode())
_PUNCTUATION = bytes(set(range(128)) - set((string.ascii_letters + string.digits).encode()))


class Echoes:
    """Searches one request. Markup is found if one message holds all its pieces, in any order."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._bytes_searched = 0

    def was_shown(self, *pieces: str) -> bool:
        """Return whether markup is in a prompt, a tool, a call's arguments or a result."""
        return self._search(self._sources[0], pieces)

    def was_written(self, *pieces: str) -> bool:
        """Return whether markup is in the text or the reasoning of an earlier answer."""
        return self._search(self._sources[1], pieces)

    def _search(self, sources: list[bytes], pieces: Sequence[str]) -> bool:
        if not sources:
            return False
        self._bytes_searched += len(pieces) * sum(len(source) + 100 for source in sources)
        if self._bytes_searched > MAX_BYTES_SEARCHED:
            return True
        # A tool's result is often JSON in which all but ASCII is escaped.
        forms = [(_letters(encode(each)), _letters(json.dumps(each).encode())) for each in pieces]
        return any(
            all(plain in source or escaped in source for plain, escaped in forms)
            for source in sources
        )

    @cached_property
    def _sources(self) -> tuple[list[bytes], list[bytes]]:
        """The letters of what the model was shown, and of what it wrote, that may hold markup."""
        draft = self._draft
        shown: list[object] = [draft.body.get("instructions"), *draft.tools]
        written: list[object] = []
        for item in draft.history:
            if item.get("role") == "assistant" or item.get("type") == "reasoning":
                written.append(without(item, "tool_calls"))
                shown.append(item.get("tool_calls"))
            else:
                shown.append(item)
        return _letters_of_each(shown), _letters_of_each(written)


def _letters_of_each(values: list[object]) -> list[bytes]:
    return [_letters(each) for each in map(encode, values) if b"DSML" in each or b"invoke" in each]


def _letters(encoded: bytes) -> bytes:
    letters = _NOT_COMPARED.sub(b"", encoded.lower()).translate(None, _PUNCTUATION)
    # A parameter's `string` attribute is often left out.
    return letters.replace(b"stringtrue", b"").replace(b"stringfalse", b"")
