"""`Echoes`, which finds an answer's markup in the request, as in a page that a tool has fetched.

An echo may be spaced, escaped and marked otherwise than what it echoes, so only letters and
digits are compared.
"""

import json
import re
import string
from collections.abc import Sequence
from functools import cached_property

from deepseek_asgi.formats.codec import JSON, encode, without
from deepseek_asgi.repairs.draft import Draft

# For all of one answer's searches. Past this, any markup is taken for an echo.
MAX_BYTES_SEARCHED = 50_000_000

# A search of even a short message takes as long as this many bytes do.
_BYTES_PER_SEARCH = 100

_ESCAPES = rb"\\++(?:u00[0-9a-f]{2}|uff5c|u2016|[nrt])?|&#?\w{1,8};"
_NOT_COMPARED = re.compile(_ESCAPES + "|dsml|｜|‖|\N{NO-BREAK SPACE}".encode())
_PUNCTUATION = bytes(set(range(128)) - set((string.ascii_letters + string.digits).encode()))


class Echoes:
    """Searches one request. Markup is found if one message holds all its pieces, in any order."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._bytes_searched = 0

    def is_in_input(self, *pieces: str) -> bool:
        """Return whether markup is in a prompt, a tool, a call's arguments or a result."""
        return self._search(self._inputs, pieces)

    def is_in_earlier_answer(self, *pieces: str) -> bool:
        """Return whether markup is in the text or the reasoning of an earlier answer."""
        return self._search(self._earlier_answers, pieces)

    def _search(self, sources: list[bytes], pieces: Sequence[str]) -> bool:
        """Return whether one of the sources holds all the pieces."""
        if not sources:
            return False
        size = sum(len(source) + _BYTES_PER_SEARCH for source in sources)
        self._bytes_searched += len(pieces) * size
        if self._bytes_searched > MAX_BYTES_SEARCHED:
            return True
        # A tool's result is often JSON in which all but ASCII is escaped.
        forms = [(_letters(encode(each)), _letters(json.dumps(each).encode())) for each in pieces]
        return any(
            all(plain in source or escaped in source for plain, escaped in forms)
            for source in sources
        )

    @cached_property
    def _inputs(self) -> list[bytes]:
        draft = self._draft
        items = [item.get("tool_calls") if _is_answer(item) else item for item in draft.history]
        return _letters_of_each([draft.body.get("instructions"), *draft.tools, *items])

    @cached_property
    def _earlier_answers(self) -> list[bytes]:
        answers = filter(_is_answer, self._draft.history)
        return _letters_of_each([without(answer, "tool_calls") for answer in answers])


def _is_answer(item: JSON) -> bool:
    return item.get("role") == "assistant" or item.get("type") == "reasoning"


def _letters_of_each(values: list[object]) -> list[bytes]:
    """Return the letters of those values that may hold markup."""
    return [_letters(each) for each in map(encode, values) if b"DSML" in each or b"invoke" in each]


def _letters(encoded: bytes) -> bytes:
    letters = _NOT_COMPARED.sub(b"", encoded.lower()).translate(None, _PUNCTUATION)
    # A parameter's `string` attribute is often left out.
    return letters.replace(b"stringtrue", b"").replace(b"stringfalse", b"")
