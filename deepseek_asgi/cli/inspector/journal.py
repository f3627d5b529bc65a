"""The observer that keeps the latest requests for the inspector, in a bounded buffer."""

import json
import shlex
from contextlib import suppress
from contextvars import ContextVar
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from starlette.types import Scope

from deepseek_asgi.cli.console import key_header, origin_of
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.pipeline import Pipeline
from deepseek_asgi.pipeline.preparation import Preparation
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.repairs.notes import explain
from deepseek_asgi.repairs.reasoning import reasoning_restored
from deepseek_asgi.settings import CommandSettings
from deepseek_asgi.usage.observer import Observer
from deepseek_asgi.usage.record import Usage

MAX_REQUESTS = 200
MAX_BYTES = 64 << 20
MAX_ENTRY_BYTES = 16 << 20
MAX_UNDECODED_BYTES = 64 << 10
PREVIEW_LENGTH = 120


class RunningEntry(NamedTuple):
    """A request in flight, which is read anew each time."""

    run: Run
    method: str
    path: str

    def summary(self) -> JSON:
        return _summary(self.run, self.run.usage()) | {"outcome": "running"}


class EndedEntry(NamedTuple):
    """A request that has ended, of which only text is kept."""

    final_summary: JSON
    detail: bytes

    def summary(self) -> JSON:
        return self.final_summary


class Journal(Observer):
    """Keeps whole requests, text included. It looks each run up in the pipeline for that."""

    def __init__(self, pipeline: Pipeline, settings: CommandSettings) -> None:
        # A run knows no connection, so the inspector notes each request's scope on its way in.
        self.scope: ContextVar[Scope] = ContextVar("scope")
        self._pipeline = pipeline
        self._settings = settings
        # Oldest first.
        self._entries: dict[str, RunningEntry | EndedEntry] = {}

    def run_started(self, run_id: str) -> None:
        scope = self.scope.get()
        run = self._pipeline.runs[run_id]
        # A turn on a WebSocket has no method, and is shown as the request that it stands for.
        self._entries[run_id] = RunningEntry(run, scope.get("method", "POST"), scope["path"])
        self._trim()

    def run_ended(self, usage: Usage) -> None:
        entry = self._entries.get(usage.request_id)
        if isinstance(entry, RunningEntry):
            summary = _summary(entry.run, usage)
            self._entries[usage.request_id] = EndedEntry(summary, self._detail(entry, summary))
            self._trim()

    def listing(self) -> bytes:
        """Return the summaries as JSON, newest first."""
        return encode([entry.summary() for entry in reversed(self._entries.values())])

    def detail(self, request_id: str) -> bytes | None:
        """Return all of one request as JSON, or None if it is not kept."""
        entry = self._entries.get(request_id)
        if entry is None:
            return None
        if isinstance(entry, RunningEntry):
            return self._detail(entry, entry.summary())
        return entry.detail

    def _trim(self) -> None:
        size = sum(map(_size, self._entries.values()))
        while len(self._entries) > MAX_REQUESTS or size > MAX_BYTES:
            oldest_id = next(iter(self._entries))
            size -= _size(self._entries.pop(oldest_id))

    def _detail(self, entry: RunningEntry, summary: JSON) -> bytes:
        run = entry.run
        brief = {
            "summary": summary,
            "error": run.error and run.error.message,
            "changes": [{"name": name, "description": explain(name)} for name in run.changes()],
        }
        texts = {
            "history": _history(run),
            "outputs": run.reply.outputs() if run.reply else [],
            "sent": _sent(run.preparation),
            "upstream": [
                {"path": attempt.path, "body": attempt.request.body}
                for attempt in run.attempts
                if attempt.request.body
            ],
        }
        with suppress(RecursionError):
            detail = encode({**brief, **texts, "curl": self._curl(entry)})
            if len(detail) <= MAX_ENTRY_BYTES:
                return detail
        return encode({**brief, "too_large": True})

    def _curl(self, entry: RunningEntry) -> str:
        path, request, draft = entry.path, entry.run.preparation.request, entry.run.draft
        if request and draft and draft.translated_from:
            # The request is the translation, whose route doesn't know Anthropic's models.
            request = {**request, "model": draft.body["model"]}
            path = self._settings.prefix.rstrip("/") + draft.format.path
        url = shlex.quote(origin_of(self._settings) + quote(path))
        command = f"curl -N -X {shlex.quote(entry.method)} {url}{key_header(self._settings)}"
        if not request:
            return command
        # ASCII on one line, in a quoted here-document: nothing in it can reach shell or terminal.
        body = json.dumps(request).replace("\x7f", "\\u007f")
        command += " -H 'Content-Type: application/json' --data-binary @-"
        return f"{command} <<'JSON'\n{body}\nJSON\n"


def _size(entry: RunningEntry | EndedEntry) -> int:
    return len(entry.detail) if isinstance(entry, EndedEntry) else 0


def _summary(run: Run, usage: Usage) -> JSON:
    questions = [item for item in _history(run) if item.get("role") == "user"]
    preview = text_of(questions[-1].get("content")) if questions else ""
    return {**msgspec.to_builtins(usage), "preview": preview[:PREVIEW_LENGTH]}


def _history(run: Run) -> list[JSON]:
    draft = run.draft
    if draft is None:
        return []
    if not draft.format.history_field:
        return [{"role": "user", "content": str(draft.body["prompt"])}]
    history = reasoning_restored.repair(draft).history
    instructions = draft.body.get("instructions")
    if instructions:
        return [{"role": "instructions", "content": instructions}, *history]
    return history


def _sent(preparation: Preparation) -> JSON | str:
    """Return the client's request, or the start of a body that could not be decoded."""
    return preparation.request or preparation.body[:MAX_UNDECODED_BYTES].decode(errors="replace")
