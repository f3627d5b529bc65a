"""Finds the place in a body that an error names, and cuts an excerpt around it."""

import json
import math
import re
from typing import NamedTuple

from deepseek_asgi.formats.steps import Steps

CONTEXT_CHARACTERS = 600
MAX_MARKED_CHARACTERS = 2000

_PATH_STEP = re.compile(r"\[(\d{1,9})\]|([^.\[\]]+)")
_SEPARATORS = re.compile(r"[\s,:]*")
_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\]++|\\.)*+"|(NaN|-?Infinity|-?\d[\d.eE+-]*)')
# How an upstream names a message or a tool in its error's text.
_NAMED_PLACE = re.compile(r"\b(?:messages|input|tools)\[\d+\](?:\.\w+|\[\d+\])*")
_UNDECODABLE = re.compile("[\udc80-\udcff]")
# Values are only skipped here, and a long integer would raise.
_SKIPPER = json.JSONDecoder(parse_float=str, parse_int=str)


class Excerpt(NamedTuple):
    """A stretch of a body. `marked` is the place itself, and is empty if none was found."""

    before: str
    marked: str
    after: str
    # The characters that are left out on each side.
    skipped_before: int
    skipped_after: int


def place_in_message(message: str) -> str | None:
    """Return the first place that an error's text names, such as `messages[3].role`."""
    found = _NAMED_PLACE.search(message)
    return found[0] if found else None


def excerpt(body: bytes, param: str | None, is_invalid: bool) -> Steps[Excerpt]:
    """Cut a body at `param`, or at its first fault if it is not valid JSON, or at its start."""
    text = body.decode("utf-8-sig", "surrogateescape")
    start = end = 0
    try:
        if is_invalid:
            start, end = yield from _first_fault(text)
        elif param:
            start, end = yield from _span_of(text, param)
    except (ValueError, IndexError, RecursionError):
        # The request was refused before anyone saw that its body is no JSON.
        pass
    stop = min(end + CONTEXT_CHARACTERS, len(text))
    if end - start > MAX_MARKED_CHARACTERS:
        end = stop = start + MAX_MARKED_CHARACTERS
    first = max(0, start - CONTEXT_CHARACTERS)
    before, marked, after = map(_shown, (text[first:start], text[start:end], text[end:stop]))
    return Excerpt(before, marked, after, first, len(text) - stop)


def _shown(text: str) -> str:
    return _UNDECODABLE.sub(lambda byte: f"\\x{ord(byte[0]) - 0xDC00:02x}", text)


def _first_fault(text: str) -> Steps[tuple[int, int]]:
    undecodable = _UNDECODABLE.search(text)
    if undecodable:
        return undecodable.span()
    try:
        _SKIPPER.decode(text)
    except json.JSONDecodeError as error:
        # In a body that was cut off, the fault is at its end and not where the string began.
        is_cut = error.msg.startswith("Unterminated") or error.pos == len(text)
        start = max(0, len(text) - 1) if is_cut else error.pos
        return start, min(start + 1, len(text))
    for token in _STRING_OR_NUMBER.finditer(text):
        yield
        if token[1] and not math.isfinite(float(token[1])):
            return token.span()
    return 0, 0


def _span_of(text: str, param: str) -> Steps[tuple[int, int]]:
    """Return where a path's value is. For one that is missing, that is the value around it."""
    found = None
    start = _skip_separators(text, 0)
    for index, name in _PATH_STEP.findall(param):
        member = yield from _member(text, start, int(index) if index else name)
        if member is None:
            break
        found, start = member
    if found is None:
        return 0, 0
    return found, _SKIPPER.raw_decode(text, start)[1]


def _member(text: str, start: int, wanted: int | str) -> Steps[tuple[int, int] | None]:
    """Return where a member of the list or object at `start` begins, and where its value does."""
    if text[start] not in "[{":
        return None
    found = None
    position = _skip_separators(text, start + 1)
    count = 0
    while text[position] not in "]}":
        yield
        key: int | str = count
        value_start = position
        if text[start] == "{":
            key, key_end = _SKIPPER.raw_decode(text, position)
            value_start = _skip_separators(text, key_end)
        # Of a repeated key, the last counts.
        if str(key) == str(wanted):
            found = (position, value_start)
        position = _skip_separators(text, _SKIPPER.raw_decode(text, value_start)[1])
        count += 1
    return found


def _skip_separators(text: str, position: int) -> int:
    separators = _SEPARATORS.match(text, position)
    return separators.end() if separators else position
