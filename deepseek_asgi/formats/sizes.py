"""How large some JSON is once it is decoded. Bytes don't tell: `[{},{}]` grows 24 times."""

import gc
from typing import NamedTuple

from deepseek_asgi.formats.steps import Steps

# About what an object or a list takes, with its place in its parent and a repair's copy of it.
VALUE_BYTES = 250
WINDOW_BYTES = 256 << 10
# A number with many digits takes as long to decode as this many other values, for each 20 digits.
LONG_NUMBER_VALUES = 50

# Each value but the first follows one of `[{,`.
_MARKS = bytes.maketrans(b"[{123456789", b",,000000000")


class Size(NamedTuple):
    """The values in some decoded JSON, and about how many bytes of memory they take."""

    values: int
    memory: int


def measure(decoded: object) -> Size:
    """Return the size of a decoded value. One that is shared counts each time that it appears."""
    values = memory = 0
    level = [decoded]
    while level:
        # One emoji makes each character of its string take four bytes.
        strings = [value.__sizeof__() for value in level if type(value) is str]
        values += len(level)
        memory += sum(strings) + (len(level) - len(strings)) * VALUE_BYTES
        # This lists the values of all the objects and lists, several times faster than a loop.
        level = gc.get_referents(*level)
    return Size(values, memory)


def has_more_values(encoded: bytes, limit: int) -> Steps[bool]:
    """Return whether JSON has over `limit` values, without decoding it.

    An empty object or list counts as two.
    """
    values = 0
    is_in_string = False
    carried = b""
    for start in range(0, len(encoded), WINDOW_BYTES):
        # Without these two escapes, each quote begins or ends a string.
        window = (carried + encoded[start : start + WINDOW_BYTES]).replace(b"\\\\", b"")
        carried = b"\\" if window.endswith(b"\\") else b""
        pieces = window.replace(b'\\"', b"").split(b'"')
        outside = b"".join(pieces[is_in_string::2]).translate(_MARKS, delete=b".")
        is_in_string ^= len(pieces) % 2 == 0
        values += outside.count(b",") + outside.count(b"0" * 20) * LONG_NUMBER_VALUES
        if values > limit:
            return True
        yield
    return False
