"""What the gateway prints."""

import logging
import os
import shlex
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import click

from deepseek_asgi.asgi.app import GatewayApp
from deepseek_asgi.backends.endpoint import DEEPSEEK_URL
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.repairs.profiles import FLASH
from deepseek_asgi.settings import CommandSettings
from deepseek_asgi.state.memory import MemoryStore
from deepseek_asgi.usage.log import LogWriter

_GREETING = {"model": FLASH, "messages": [{"role": "user", "content": "Hello"}], "stream": True}


class _JSONLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return encode({"level": record.levelname.lower(), "message": text}).decode()


def set_up_logging(settings: CommandSettings) -> None:
    """Send all logs to stderr."""
    handler = logging.StreamHandler(sys.stderr)
    plain = logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S")
    handler.setFormatter(_JSONLines() if settings.log_format == "json" else plain)
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("deepseek_asgi").setLevel(logging.INFO)


def log_writer(settings: CommandSettings) -> LogWriter:
    """Return a writer straight to stderr, since `logging` would take a tenth of a request's CPU."""
    template = "%H:%M:%S " if settings.log_format == "text" else ""

    def write(level: int, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(f"{time.strftime(template)}{line}\n")

    return write


def origin_of(settings: CommandSettings) -> str:
    """Return the scheme, host and port at which this machine reaches the gateway."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    if ":" in host:
        host = f"[{host}]"
    return f"http://{host}:{settings.port}"


def base_url_of(settings: CommandSettings) -> str:
    """Return the base URL for OpenAI's clients."""
    return origin_of(settings) + settings.prefix.rstrip("/")


def banner_rows(
    settings: CommandSettings, app: GatewayApp, inspector_path: str | None, files: Sequence[Path]
) -> dict[str, str | None]:
    """Describe what is being served. `files` are those that the settings were read from."""
    store = repr(app.core.store)
    if settings.workers > 1 and isinstance(app.core.store, MemoryStore):
        store += (
            " (one for each worker, so conversations will get lost:"
            " use sqlite, redis or postgresql)"
        )
    return {
        "Base URL": base_url_of(settings),
        "Settings": ", ".join(map(str, files)),
        "Upstream": _upstream(settings),
        "Access": app.access.rule.name,
        "Origins": ", ".join(app.access.origins.entries),
        "Store": store,
        "Recording": settings.record,
        "Inspector": inspector_path and origin_of(settings) + inspector_path,
    }


def table(rows: Mapping[str, str | None]) -> str:
    """Return the rows that have a value. Each line of a value gets the row's name."""
    return "".join(
        f"{name:<10} {line}\n"
        for name, value in rows.items()
        for line in (value or "").splitlines()
    )


def print_banner(settings: CommandSettings, rows: Mapping[str, str | None]) -> None:
    """Print the rows, and a `curl` line to try the gateway with."""
    base_url = base_url_of(settings)
    lines = [table(rows)]
    if "$YOUR_KEY" in key_header(settings):
        lines.append("# Keys are never printed, so first set YOUR_KEY to one of the callers' keys.")
    curl = f"curl -N {shlex.quote(base_url + '/chat/completions')}{key_header(settings)}"
    click.echo("\n".join([*lines, f"{curl} -d {shlex.quote(encode(_GREETING).decode())}", ""]))


def key_header(settings: CommandSettings) -> str:
    """Return curl's argument for the caller's key. The shell looks it up, since we print no key."""
    if settings.own_keys:
        return ' -H "Authorization: Bearer $DEEPSEEK_API_KEY"'
    if not settings.keys:
        return ""
    first_key = '$(echo "$DEEPSEEK_ASGI_KEYS" | cut -d, -f1 | cut -d: -f2-)'
    key = first_key if os.environ.get("DEEPSEEK_ASGI_KEYS") else "$YOUR_KEY"
    return f' -H "Authorization: Bearer {key}"'


def _upstream(settings: CommandSettings) -> str:
    if settings.offline:
        return "offline: a simulator answers, and DeepSeek is not called"
    if settings.replay:
        return f"none: replaying {settings.replay}"
    descriptions = []
    for upstream in settings.upstreams or [settings]:
        traits = f"{upstream.profile}, {settings.backend}"
        if upstream.responses_via_chat:
            traits += ", responses via chat"
        descriptions.append(f"{upstream.base_url or DEEPSEEK_URL} ({traits})")
    return ", then ".join(descriptions)
