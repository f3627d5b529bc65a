"""Finds the requests that hold a text, in any case of its letters."""

from collections.abc import Iterator
from typing import Any

from deepseek_asgi.cli.inspector.journal import EndedEntry, Journal, RunningEntry
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.formats.steps import Steps

MAX_QUERY_LENGTH = 500


class Search:
    """Searches a journal. The page repeats its search as requests come, so the last one is kept."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._query = ""
        # For ended requests only, by id.
        self._verdicts: dict[str, bool] = {}

    def find(self, query: str) -> Steps[list[str]]:
        """Return the ids of the requests whose row, body, history, answer or error has a text."""
        query = query[:MAX_QUERY_LENGTH].casefold()
        known = self._verdicts if query == self._query else {}
        verdicts = {}
        found = []
        for request_id, entry in list(self._journal.entries.items()):
            has_text = known.get(request_id)
            if has_text is None:
                # It may have ended meanwhile, and its run has then released its text.
                entry = self._journal.entries.get(request_id, entry)
                has_text = yield from _contains(entry, query)
            if isinstance(entry, EndedEntry):
                verdicts[request_id] = has_text
            if has_text:
                found.append(request_id)
        self._query, self._verdicts = query, verdicts
        return found


def _contains(entry: RunningEntry | EndedEntry, query: str) -> Steps[bool]:
    record = entry.record()
    shown = {field: record.progress[field] for field in ("summary", "error", "answers")}
    if any(query in text.casefold() for text in _strings(shown)):
        return True
    escaped = encode(query).decode()[1:-1]
    # The pieces have what came from the store, and letters that the client has escaped.
    for body in (*record.texts.pieces, record.texts.sent or b""):
        yield
        text = body.decode(errors="replace").casefold()
        if query in text or (escaped != query and escaped in text):
            return True
    return False


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)
