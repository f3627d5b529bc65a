"""How large some JSON is once it is decoded. Bytes don't tell: `[{},{}]` grows 24 times."""

import gc
from collections.abc import Sequence

from msgspec import Struct

from deepseek_asgi.formats.steps import Steps

# About what an object or a list takes, with its place in its parent and a repair's copy of it.
VALUE_BYTES = 250
WINDOW_BYTES = 256 << 10
# Some numbers are slow to decode or encode, so they count as more values: for a point or an
# exponent, and for each 20 digits.
FLOAT_VALUES = 4
LONG_NUMBER_VALUES = 50
_BITS_IN_20_DIGITS = 67

# Each value but the first follows one of `[{,`.
_MARKS = bytes.maketrans(b"[{123456789E", b",,000000000e")
_ALL_BUT_MARKS_AND_DIGITS = bytes(set(range(256)) - set(b"[{,0123456789"))


class Size(Struct, frozen=True):
    """The values in some decoded JSON, and about how many bytes of memory they take."""

    values: int
    memory: int


def measure(decoded: object) -> Size:
    """Return the size of a decoded value. One that is shared counts each time that it appears."""
    return measure_all([decoded])


def measure_all(level: Sequence[object]) -> Size:
    """Return the sum of some values' sizes."""
    values = memory = 0
    while level:
        values += len(level)
        others = []
        for value in level:
            if type(value) is str:
                # One emoji makes each character of its string take four bytes.
                memory += value.__sizeof__()
                continue
            others.append(value)
            if type(value) is dict:
                for key in value:
                    memory += len(key) if key.isascii() else key.__sizeof__()
            elif type(value) is int:
                values += value.bit_length() // _BITS_IN_20_DIGITS * LONG_NUMBER_VALUES
            elif type(value) is float:
                values += FLOAT_VALUES
        memory += len(others) * VALUE_BYTES
        # This lists the values of all the objects and lists, several times faster than a loop.
        level = gc.get_referents(*others)
    return Size(values, memory)


def has_more_values(encoded: bytes, limit: int) -> Steps[bool]:
    """Return whether JSON has over `limit` values, without decoding it.

    An empty object or list counts as two.
    """
    if not (yield from _may_have_more_values(encoded, limit)):
        return False
    values = 0
    is_in_string = False
    carried = b""
    for start in range(0, len(encoded), WINDOW_BYTES):
        # Without these two escapes, each quote begins or ends a string.
        window = (carried + encoded[start : start + WINDOW_BYTES]).replace(b"\\\\", b"")
        carried = b"\\" if window.endswith(b"\\") else b""
        pieces = window.replace(b'\\"', b"").split(b'"')
        outside = b"".join(pieces[is_in_string::2]).translate(_MARKS)
        is_in_string ^= len(pieces) % 2 == 0
        values += outside.count(b",")
        values += (outside.count(b".") + outside.count(b"0e")) * FLOAT_VALUES
        values += outside.count(b"0" * 20) * LONG_NUMBER_VALUES
        if values > limit:
            return True
        yield
    return False


def _may_have_more_values(encoded: bytes, limit: int) -> Steps[bool]:
    """Count as if strings held values too. That is ten times faster, and clears ordinary text."""
    values = 0
    for start in range(0, len(encoded), WINDOW_BYTES):
        kept = encoded[start : start + WINDOW_BYTES].translate(_MARKS, _ALL_BUT_MARKS_AND_DIGITS)
        marks = kept.count(b",")
        # No number counts for more than if each of its digits had a point after it.
        values += marks + (len(kept) - marks) * FLOAT_VALUES
        if values > limit:
            return True
        yield
    return False
