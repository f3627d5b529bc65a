"""What the page can fetch.

requests             the rows, newest first
search?text=         the ids of the requests that hold a text
ID/progress          a request's row, answer and error
ID?attempt=          all that, with its conversation, its diff and its curl command
ID/row?number=       the two sides of one row of that diff
ID/sent, ID/upstream the whole bodies, as plain text
"""

from importlib.resources import files
from pathlib import PurePath
from types import MappingProxyType

from starlette.datastructures import QueryParams
from starlette.responses import PlainTextResponse, Response

from deepseek_asgi.cli.inspector import curl, detail
from deepseek_asgi.cli.inspector.journal import Journal
from deepseek_asgi.cli.inspector.record import Record
from deepseek_asgi.cli.inspector.request_diff import RequestDiff, compare
from deepseek_asgi.cli.inspector.search import Search
from deepseek_asgi.cli.inspector.stages import Stage
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.pipeline.pacing import Pacer
from deepseek_asgi.settings import CommandSettings

_MEDIA_TYPES = MappingProxyType(
    {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
)
# Reading a body exactly is one step, which takes about a microsecond for each value.
MAX_COMPARED_VALUES = 200_000
# The pacer gives each caller its turns, and no caller's id has a space at its start.
_PACED_AS = " inspector"


class Resources:
    """Answers the page. Long work takes turns with the gateway's own."""

    def __init__(self, journal: Journal, pacer: Pacer, settings: CommandSettings) -> None:
        self._journal = journal
        self._search = Search(journal)
        self._pacer = pacer
        self._settings = settings
        static = files(__package__).joinpath("static").iterdir()
        self._files = {
            file.name: file for file in static if PurePath(file.name).suffix in _MEDIA_TYPES
        }
        # The page asks for one diff's rows one after another. This is that diff, and its key.
        self._latest_diff: tuple[object, RequestDiff] | None = None

    async def get(self, resource: str, query: QueryParams) -> Response:
        """Return the response for a path below the page's own."""
        file = self._files.get(resource or "index.html")
        if file:
            return Response(file.read_bytes(), media_type=_MEDIA_TYPES[PurePath(file.name).suffix])
        entries = self._journal.entries
        if resource == "requests":
            return _json([entry.summary() for entry in reversed(entries.values())])
        if resource == "search":
            return _json(
                await self._pacer.finish(_PACED_AS, self._search.find(query.get("text", "")))
            )
        request_id, _, part = resource.partition("/")
        if request_id not in entries:
            return _json(None)
        if part == "progress":
            return _json(entries[request_id].progress())
        steps = self._part(entries[request_id].record(), part, query)
        return await self._pacer.finish(_PACED_AS, steps)

    def _part(self, record: Record, part: str, query: QueryParams) -> Steps[Response]:
        texts = record.texts
        last = max(0, len(record.progress["attempts"]) - 1)
        attempt = min(_number(query, "attempt", last), last)
        stages = texts.stages[attempt] if texts.stages else []
        if part == "sent" and texts.sent is not None:
            return PlainTextResponse(texts.sent)
        if part == "upstream" and stages:
            return PlainTextResponse(stages[-1].encoded())
        if part == "":
            return _json((yield from self._detail(record, attempt, stages)))
        if part == "row":
            rows = (yield from self._diff(record, attempt, stages)).rows()
            number = _number(query, "number", len(rows))
            if number < len(rows):
                return _json((yield from detail.hunks_of(rows[number])))
        return _json(None)

    def _detail(self, record: Record, attempt: int, stages: list[Stage]) -> Steps[JSON]:
        texts = record.texts
        is_too_large = _is_too_large(record)
        try:
            diff = yield from self._diff(record, attempt, stages)
            rows = yield from detail.describe_rows(diff, record.progress["summary"]["changes"])
            conversation = yield from detail.conversation_of(diff)
        except RecursionError:
            diff, conversation, is_too_large = RequestDiff([], [], []), [], True
            rows = yield from detail.describe_rows(diff, [])
        last_stages = texts.stages[-1] if texts.stages else []
        excerpt = yield from detail.excerpt_for_error(record, diff, last_stages)
        yield
        return {
            **record.progress,
            **rows,
            "attempt": attempt,
            "conversation": conversation,
            "excerpt": excerpt,
            "curl": curl.command(record.head, texts.sent, self._settings),
            "is_kept": texts.sent is not None,
            "is_too_large": is_too_large,
            "is_replayed": bool(self._settings.replay),
        }

    def _diff(self, record: Record, attempt: int, stages: list[Stage]) -> Steps[RequestDiff]:
        sent = b"" if _is_too_large(record) else record.texts.sent or b""
        key = (record.progress["summary"]["request_id"], attempt, len(sent), len(stages))
        if self._latest_diff and self._latest_diff[0] == key:
            return self._latest_diff[1]
        diff = yield from compare(
            sent, stages if sent else [], record.progress["summary"]["changes"]
        )
        self._latest_diff = (key, diff)
        return diff


def _is_too_large(record: Record) -> bool:
    sent = record.texts.sent or b""
    # Commas in text count too, but text has far fewer than this in a whole context.
    return record.texts.is_too_large or sent.count(b",") + sent.count(b"[") > MAX_COMPARED_VALUES


def _number(query: QueryParams, name: str, default: int) -> int:
    text = query.get(name, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else default


def _json(value: object) -> Response:
    return Response(encode(value), 404 if value is None else 200, media_type="application/json")
