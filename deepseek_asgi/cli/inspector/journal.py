"""The latest requests, in a bounded buffer in memory."""

import json
import shlex
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from deepseek_asgi.cli.console import key_header, origin_of
from deepseek_asgi.exchange import Exchange
from deepseek_asgi.formats.base import Dialect, text_of
from deepseek_asgi.formats.codec import JSON, encode, plain
from deepseek_asgi.repairs.notes import explain
from deepseek_asgi.repairs.reasoning import reasoning_restored
from deepseek_asgi.services import Services

MAX_REQUESTS = 200
MAX_BYTES = 64 << 20
MAX_ENTRY_BYTES = 16 << 20
PREVIEW_LENGTH = 120


class Ended(NamedTuple):
    summary: JSON
    detail: bytes


class Journal:
    def __init__(self, services: Services) -> None:
        self._services = services
        # Oldest first. A request in flight is read live, and only text is kept of one that ended.
        self._entries: dict[str, Exchange | Ended] = {}

    def begin(self, exchange: Exchange) -> None:
        self._entries[exchange.id] = exchange
        self._trim()

    def listing(self) -> bytes:
        entries = reversed(self._entries.values())
        return encode(
            [e.summary if isinstance(e, Ended) else self._summary(e, True) for e in entries]
        )

    def detail(self, request_id: str) -> bytes | None:
        entry = self._entries.get(request_id)
        if isinstance(entry, Exchange):
            return self._detail(entry, self._summary(entry, True))
        return entry.detail if entry else None

    def end(self, exchange: Exchange) -> None:
        if exchange.id in self._entries:
            summary = self._summary(exchange, False)
            self._entries[exchange.id] = Ended(summary, self._detail(exchange, summary))
            self._trim()

    def _trim(self) -> None:
        size = sum(
            len(entry.detail) for entry in self._entries.values() if isinstance(entry, Ended)
        )
        while len(self._entries) > MAX_REQUESTS or size > MAX_BYTES:
            oldest = self._entries.pop(next(iter(self._entries)))
            size -= len(oldest.detail) if isinstance(oldest, Ended) else 0

    def _summary(self, exchange: Exchange, is_running: bool) -> JSON:
        summary: JSON = msgspec.to_builtins(self._services.reporter.record(exchange))
        asked = (item for item in reversed(_history(exchange)) if item.get("role") == "user")
        summary["preview"] = text_of(next(asked, {}).get("content"))[:PREVIEW_LENGTH]
        return summary | {"outcome": "running"} if is_running else summary

    def _detail(self, exchange: Exchange, summary: JSON) -> bytes:
        relay = exchange.relays[-1] if exchange.relays else None
        calls = [call for each in exchange.relays for call, _ in each.calls]
        brief = {
            "summary": summary,
            "error": exchange.error.message if exchange.error else None,
            "changes": [{"name": name, "does": explain(name)} for name in exchange.changes()],
        }
        texts = {
            "history": _history(exchange),
            "outputs": relay.answer.outputs() if relay else [],
            "sent": exchange.request or exchange.body[: 1 << 16].decode(errors="replace"),
            "upstream": [
                {"path": "/beta" * call.beta + call.path, "body": call.body} for call in calls
            ],
        }
        with suppress(RecursionError):
            detail = encode({**brief, **texts, "curl": self._curl(exchange)})
            if len(detail) <= MAX_ENTRY_BYTES:
                return detail
        return encode({**brief, "too_large": True})

    def _curl(self, exchange: Exchange) -> str:
        settings, http = self._services.settings, exchange.http
        url = shlex.quote(origin_of(settings) + quote(http.scope["path"]))
        command = f"curl -N -X {shlex.quote(http.method)} {url}{key_header(settings)}"
        if not exchange.request:
            return command
        # ASCII on one line, in a quoted here-document: nothing in it can reach shell or terminal.
        body = json.dumps(plain(exchange.request)).replace("\x7f", "\\u007f")
        command += " -H 'Content-Type: application/json' --data-binary @-"
        return f"{command} <<'JSON'\n{body}\nJSON\n"


def _history(exchange: Exchange) -> list[JSON]:
    draft = exchange.draft
    if draft is None:
        return []
    if not isinstance(draft.format, Dialect):
        return [{"role": "user", "content": str(draft.body["prompt"])}]
    draft = reasoning_restored.repair(draft)
    instructions = draft.body.get("instructions")
    return [{"role": "instructions", "content": instructions}] * bool(instructions) + draft.history
