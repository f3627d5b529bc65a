"""How large some JSON is once it is decoded. Bytes don't tell: `[{},{}]` grows 24 times."""

import gc
from itertools import chain
from typing import NamedTuple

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
        others = [value for value in level if type(value) is not str]
        values += len(level) + _extra_for_numbers(others)
        memory += sum(strings) + len(others) * VALUE_BYTES + _text_of_keys(others)
        # This lists the values of all the objects and lists, several times faster than a loop.
        level = gc.get_referents(*others)
    return Size(values, memory)


def _extra_for_numbers(values: list[object]) -> int:
    kinds = list(map(type, values))
    extra = kinds.count(float) * FLOAT_VALUES
    if int in kinds:
        lengths = [each.bit_length() // _BITS_IN_20_DIGITS for each in values if type(each) is int]
        extra += sum(lengths) * LONG_NUMBER_VALUES
    return extra


def _text_of_keys(values: list[object]) -> int:
    """Return the bytes that the characters of the objects' keys take."""
    keys = list(chain.from_iterable([each for each in values if type(each) is dict]))
    return sum(map(str.__sizeof__, keys)) - len(keys) * "".__sizeof__()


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
        outside = b"".join(pieces[is_in_string::2]).translate(_MARKS)
        is_in_string ^= len(pieces) % 2 == 0
        values += outside.count(b",")
        values += (outside.count(b".") + outside.count(b"0e")) * FLOAT_VALUES
        values += outside.count(b"0" * 20) * LONG_NUMBER_VALUES
        if values > limit:
            return True
        yield
    return False
