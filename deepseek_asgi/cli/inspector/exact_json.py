"""Reads and writes JSON with its numbers as they were spelled, and its lone surrogates intact."""

import json
import re
from dataclasses import dataclass
from typing import Any

from deepseek_asgi.formats.codec import JSON

_ESCAPE = re.compile(r"\\.")


@dataclass(frozen=True, slots=True)
class Number:
    """A number as it was written. `1.0` and `1.00` differ."""

    text: str


DECODER = json.JSONDecoder(parse_float=Number, parse_int=Number, parse_constant=Number)


def parse_object(body: bytes) -> JSON | None:
    """Return the object in a body, or None if it holds anything else."""
    try:
        value = DECODER.decode(body.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def visible(text: str) -> str:
    """Escape each lone surrogate, which a browser would show as U+FFFD."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def compact(value: Any) -> str:
    """Return a value as JSON on one line."""
    if isinstance(value, Number):
        return value.text
    if isinstance(value, dict):
        members = (f"{compact(key)}: {compact(each)}" for key, each in value.items())
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(compact, value)) + "]"
    return visible(json.dumps(value, ensure_ascii=False))


def lines(value: Any) -> list[str]:
    """Return a value as indented JSON. After each `\\n`, a string goes on in a bare new line."""
    written: list[str] = []
    _write(value, "", "", "", written)
    return written


def _write(value: Any, indent: str, label: str, comma: str, written: list[str]) -> None:
    if not (value and isinstance(value, dict | list)):
        text = _ESCAPE.sub(_with_line_break, compact(value))
        first, *rest = f"{text}{comma}".split("\n")
        written += [f"{indent}{label}{first}", *rest]
        return
    if isinstance(value, dict):
        opening, closing = "{}"
        members = [(f"{compact(key)}: ", each) for key, each in value.items()]
    else:
        opening, closing = "[]"
        members = [("", each) for each in value]
    written.append(f"{indent}{label}{opening}")
    for count, (name, each) in enumerate(members, 1):
        separator = "," if count < len(members) else ""
        _write(each, indent + "  ", name, separator, written)
    written.append(f"{indent}{closing}{comma}")


def _with_line_break(escape: re.Match[str]) -> str:
    return "\\n\n" if escape[0] == "\\n" else escape[0]
