"""Repairs of a call's arguments. Each returns the very same text if there is nothing to do."""

import re
from contextlib import suppress
from typing import Any

from deepseek_asgi.formats.codec import NOT_JSON, encode, parse
from deepseek_asgi.repairs.answers.request_info import CannotValidate, RequestInfo
from deepseek_asgi.repairs.answers.tags import MARKER

MAX_UNWRAPPINGS = 20

_WRAPPERS = ("arguments", "input")
# Arguments without one of these are not worth a validation.
_SIGN_OF_WRAPPING = re.compile(r'"(?:arguments"|input"|(?: |\\n)*+[\[{])')
_CLOSER = rf"</{MARKER}\w*+>?"
_CLOSERS_AFTER_JSON = re.compile(rf"(?<=\}})(?:\s*+{_CLOSER})++\s*+\Z")
# After a space, a closer is more likely a word of a sentence.
_CLOSERS_AFTER_VALUE = re.compile(rf"(?<=[^ ])</{MARKER}parameter>?(?:\s*+{_CLOSER}){{0,2}}\s*+\Z")


def are_usable(request: RequestInfo, name: str, text: str) -> bool:
    """Return whether a client can read a call's arguments."""
    if isinstance(parse(text), dict):
        return True
    if not text.strip():
        return not request.required_by(name)
    # A custom tool's input is of use even if it is not wrapped as we asked.
    return request.draft.tool_view[name].custom and not text.lstrip().startswith("{")


def with_empty_object(request: RequestInfo, name: str, text: str) -> str:
    """Put an empty object for no arguments at all."""
    return "{}" if text.strip() in ("", "null") and not request.required_by(name) else text


def without_closers(request: RequestInfo, name: str, text: str) -> str:
    """Drop closing tags that follow the JSON, or that end a value in which nothing opens them."""
    if "DSML" not in text:
        return text
    arguments = parse(text)
    if arguments is NOT_JSON:
        trimmed = _CLOSERS_AFTER_JSON.sub("", text)
        return text if parse(trimmed) is NOT_JSON else trimmed
    if not isinstance(arguments, dict):
        return text
    cleaned = {key: _value_without_closers(request, value) for key, value in arguments.items()}
    return text if cleaned == arguments else encode(cleaned).decode()


def _value_without_closers(request: RequestInfo, value: Any) -> Any:
    closers = _CLOSERS_AFTER_VALUE.search(value) if isinstance(value, str) else None
    if closers is None or "DSML" in value[: closers.start()] or request.echoes.is_in_input(value):
        return value
    return value[: closers.start()]


def unwrapped(request: RequestInfo, name: str, text: str) -> str:
    """Take off wrappers, if the schema refuses the arguments as they are and takes them after."""
    arguments = parse(text) if _SIGN_OF_WRAPPING.search(text) else NOT_JSON
    with suppress(CannotValidate):
        for count in range(MAX_UNWRAPPINGS):
            if arguments is NOT_JSON:
                break
            mismatch = request.mismatch(name, arguments)
            if mismatch is None:
                return encode(arguments).decode() if count else text
            arguments = _unwrap_once(arguments, mismatch.path)
    return text


def _unwrap_once(arguments: Any, path_to_fault: tuple[str | int, Any] | None) -> Any:
    """Decode the string that the schema refuses, or else take off a wrapper."""
    root = [arguments]
    holder: Any = root
    key: str | int = 0
    while path_to_fault:
        holder = holder[key]
        key, path_to_fault = path_to_fault
    inner = parse(holder[key]) if isinstance(holder[key], str) else None
    if isinstance(inner, list | dict):
        holder[key] = inner
        return root[0]
    if isinstance(arguments, dict) and len(arguments) == 1:
        [(name, value)] = arguments.items()
        if name in _WRAPPERS:
            return value
    return NOT_JSON
