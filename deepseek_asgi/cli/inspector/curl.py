"""Writes the shell command that sends a request again, byte for byte."""

import re
import shlex

from deepseek_asgi.cli.console import key_header, origin_of
from deepseek_asgi.cli.inspector import exact_json
from deepseek_asgi.cli.inspector.capture import Head
from deepseek_asgi.formats.codec import without
from deepseek_asgi.settings import CommandSettings

# A longer body goes through the shell's own `printf`, since Linux bounds a program's arguments.
MAX_ARGUMENT_BYTES = 64 << 10

# Controls but the line feed, marks that hide or reorder text, and bytes that aren't UTF-8.
_UNSAFE = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2066-\u2069\ufeff\udc80-\udcff]"
)


def command(head: Head, body: bytes | None, settings: CommandSettings) -> str:
    """Return the command, which holds no key. If `body` was not kept, it names a file instead."""
    method = head.method
    if head.is_websocket and body:
        method, body = "POST", _as_http_request(body)
    url = shlex.quote(origin_of(settings) + head.target)
    option = "--head" if method == "HEAD" else f"-X {shlex.quote(method)}"
    curl = f"curl -N -g {option} {url}{key_header(settings)}"
    version = head.anthropic_version
    if version and version.isascii() and version.isprintable():
        curl += f" -H {shlex.quote(f'anthropic-version: {version}')}"
    if body == b"":
        return curl
    curl += " -H 'Content-Type: application/json'"
    if body is None:
        return f"{curl} --data-binary @the-body-was-not-kept.json"
    text = body.decode(errors="surrogateescape")
    if _UNSAFE.search(text):
        escaped = _UNSAFE.sub(_as_octal, text.replace("\\", "\\\\"))
        return f"printf %b {shlex.quote(escaped)} | {curl} --data-binary @-"
    if len(body) > MAX_ARGUMENT_BYTES:
        return f"printf %s {shlex.quote(text)} | {curl} --data-binary @-"
    return f"{curl} --data-raw {shlex.quote(text)}"


def _as_octal(character: re.Match[str]) -> str:
    return "".join(f"\\0{byte:03o}" for byte in character[0].encode(errors="surrogateescape"))


def _as_http_request(message: bytes) -> bytes:
    """Return the body that a message on a WebSocket stands for."""
    event = exact_json.parse_object(message)
    if event is None:
        return message
    request = without(event, "type", "stream_id", "generate") | {"stream": True}
    return exact_json.compact(request).encode()
