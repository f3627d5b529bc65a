"""The observer that keeps the latest requests for the inspector, in a bounded buffer."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from deepseek_asgi.cli.inspector.capture import Capture, Head
from deepseek_asgi.cli.inspector.progress import (
    Question,
    progress_of,
    progress_without_run,
    question_of,
    summary_of,
)
from deepseek_asgi.cli.inspector.record import Record, Texts, texts_of
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.sizes import measure
from deepseek_asgi.pipeline import Pipeline
from deepseek_asgi.pipeline.cache_diagnosis import RecentPrompts
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.repairs.trail import Trail
from deepseek_asgi.usage.observer import Observer
from deepseek_asgi.usage.record import Usage

MAX_REQUESTS = 200
MAX_BYTES = 128 << 20


class RunningEntry:
    """A request in flight, which is read anew each time. Its run bounds its memory."""

    size = 0

    def __init__(self, run: Run, capture: Capture) -> None:
        self.run = run
        self.head = capture.head
        self._capture = capture
        self._body: bytes | None = None
        self._question: Question | None = None

    def summary(self, usage: Usage | None = None) -> JSON:
        """Return its row in the list. `usage` is the final record, once the run has ended."""
        body = self.body()
        self._question = self._question or question_of(self.run, body)
        size = max(len(body or b""), self._capture.size)
        summary = summary_of(
            self.run, usage or self.run.usage(), self._question or Question(), size
        )
        summary |= _address(self.head)
        if usage is None:
            summary["outcome"] = "running"
        return summary

    def progress(self, usage: Usage | None = None) -> JSON:
        """Return its row and its answer."""
        return progress_of(self.run, self.summary(usage))

    def record(self, usage: Usage | None = None) -> Record:
        """Return its progress with its texts."""
        return Record(self.head, self.progress(usage), texts_of(self.run, self.body()))

    def body(self) -> bytes | None:
        """Return the client's body, and hold it, since a background run outlives its capture."""
        trail = self.run.preparation.trail
        if self._body is None and trail:
            is_turn = self.head.is_websocket and self.run.route != "websocket"
            self._body = trail.body if is_turn else self._capture.body()
        return self._body


class EndedEntry:
    """A request that has ended."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self.size = record.texts.size + measure(record.progress).memory

    def summary(self) -> JSON:
        """Return its row."""
        summary: JSON = self._record.progress["summary"]
        return summary

    def progress(self) -> JSON:
        """Return its row and its answer."""
        return self._record.progress

    def record(self) -> Record:
        """Return its progress with its texts."""
        return self._record


class Journal(Observer):
    """Keeps whole requests, text included. It looks each run up in the pipeline for that."""

    def __init__(self, pipeline: Pipeline) -> None:
        # Oldest first.
        self.entries: dict[str, RunningEntry | EndedEntry] = {}
        # A run knows no connection, so its capture is found through the task that starts it.
        self._capture: ContextVar[Capture] = ContextVar("capture")
        self._pipeline = pipeline
        RecentPrompts.attach(pipeline)

    @contextmanager
    def capturing(self, capture: Capture) -> Iterator[None]:
        """Have the runs that start in a block take their request from a capture."""
        token = self._capture.set(capture)
        try:
            yield
        finally:
            self._capture.reset(token)
            if capture.status and capture.run_id is None:
                self._add_without_run(capture)
            entry = self.entries.get(capture.run_id or "")
            if isinstance(entry, RunningEntry):
                entry.body()
            capture.release()

    def run_started(self, run_id: str) -> None:
        run = self._pipeline.runs[run_id]
        run.preparation.trail = Trail()
        capture = self._capture.get()
        capture.run_id = run_id
        self._keep(run_id, RunningEntry(run, capture))

    def run_ended(self, usage: Usage) -> None:
        entry = self.entries.get(usage.request_id)
        if isinstance(entry, RunningEntry):
            self._keep(usage.request_id, EndedEntry(entry.record(usage)))

    def _add_without_run(self, capture: Capture) -> None:
        progress = progress_without_run(capture)
        progress["summary"] |= _address(capture.head)
        body = capture.body()
        record = Record(capture.head, progress, Texts(body, size=len(body or b"")))
        self._keep(progress["summary"]["request_id"], EndedEntry(record))

    def _keep(self, request_id: str, entry: RunningEntry | EndedEntry) -> None:
        self.entries[request_id] = entry
        size = sum(each.size for each in self.entries.values())
        while len(self.entries) > MAX_REQUESTS or size > MAX_BYTES:
            size -= self.entries.pop(next(iter(self.entries))).size


def _address(head: Head) -> JSON:
    method = "WebSocket" if head.is_websocket else head.method
    return {"address": f"{method} {head.target[:300]}"}
