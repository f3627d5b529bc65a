"""Puts a request's diff into the page's terms: its rows, its conversation and its error's place."""

import re
from types import MappingProxyType

from deepseek_asgi.cli.inspector import error_place, exact_json
from deepseek_asgi.cli.inspector.messages import GIST_LENGTH, SYSTEM_FIELDS
from deepseek_asgi.cli.inspector.outline import Entry
from deepseek_asgi.cli.inspector.progress import MAX_PART_CHARACTERS, shown_parts
from deepseek_asgi.cli.inspector.record import Record
from deepseek_asgi.cli.inspector.request_diff import RequestDiff, Row
from deepseek_asgi.cli.inspector.stages import ISOLATE_CALLERS, Stage
from deepseek_asgi.cli.inspector.text_diff import Hunk, compare_lines
from deepseek_asgi.cli.inspector.translation import TRANSLATIONS
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.repairs import trail
from deepseek_asgi.repairs.notes import explain

# The rows of one section that are listed. A context of a million tokens has about 5,000 messages.
MAX_ROWS = 10_000

_OTHER_CAUSES = MappingProxyType(
    {
        trail.DECODING: "A number was read, and written anew in its usual spelling.",
        trail.ROUTE: "The route or the WebSocket decides these fields.",
        trail.MESSAGES_VIA_CHAT: "The Messages request went on as a chat completion.",
        trail.HOOK: "The host's `before` hook added or rewrote this.",
        trail.STORE: "The store supplied what the request named by an id.",
        trail.BACKGROUND: "The gateway reads a background response from the upstream as a stream.",
        trail.SUMMARY: "A compaction asked for a summary, or put one in the place of a history.",
        trail.SAFETY_CHECK: "The `safety_check` setting has DeepSeek check each request.",
        ISOLATE_CALLERS: "The `isolate_callers` setting gives each caller a user id of its own.",
    }
)
# What these add is part of the conversation. What a repair adds is shown only in the diff.
_SOURCES = (trail.STORE, trail.HOOK, trail.SUMMARY)
_MESSAGE_PLACE = re.compile(r"messages\[\d+\]")


def describe_rows(diff: RequestDiff, changes: list[str]) -> Steps[JSON]:
    """Return each section's rows without their texts, and what each cause in them means."""
    sections: JSON = {}
    causes: dict[str, str] = {}
    start = 0
    for name, rows in diff._asdict().items():
        described = []
        for number, row in enumerate(rows[:MAX_ROWS], start):
            yield
            each = _describe_field(row, changes) if name == "fields" else _describe_entry(row)
            described.append({"number": number, **each})
            causes |= {
                cause: _OTHER_CAUSES.get(cause) or explain(cause) for cause in each["causes"]
            }
        sections[name] = {"rows": described, "unlisted": len(rows) - len(described)}
        start += len(rows)
    return {"sections": sections, "causes": causes}


def _describe(row: Row) -> JSON:
    state = _state(row)
    return {
        "state": state,
        "is_moved": row.is_moved,
        "origin": row.origin,
        "causes": [] if state == "same" and not row.is_moved else row.causes,
        "before": [] if row.origin else [entry.place for entry in row.before],
        "after": [entry.place for entry in row.after],
    }


def _describe_field(row: Row, changes: list[str]) -> JSON:
    described = _describe(row)
    name = row.before[0].place
    # These report a field and may leave it as it is, so no step shows them.
    reports = [each for each in changes if each.partition(".")[0] == f"ignored-{name}"]
    others = [cause for cause in row.causes if cause not in TRANSLATIONS]
    described["causes"] = list(dict.fromkeys([*described["causes"], *others, *reports]))
    sides = [] if row.origin and row.after else row.before
    if described["state"] != "same":
        sides = sides + row.after
    values = (exact_json.compact(entry.value.data)[:GIST_LENGTH] for entry in sides or row.after)
    return {**described, "title": name, "gist": " → ".join(values)}


def _describe_entry(row: Row) -> JSON:
    sides = [row.after] if row.origin and row.after else [row.before, row.after]
    titles = [", ".join(dict.fromkeys(entry.title for entry in side)) for side in sides if side]
    last = row.before[-1]
    gist = "" if last.is_tool else last.value.message.gist()
    return {**_describe(row), "title": " → ".join(dict.fromkeys(titles)), "gist": gist}


def _state(row: Row) -> str:
    """Return same, translated, changed, added or removed."""
    if not row.after:
        return "removed"
    if row.origin:
        return "added"
    if not row.is_edited():
        return "same"
    is_only_translated = all(cause in TRANSLATIONS for cause in row.causes)
    is_field = not row.translated_places and not row.before[0].is_tool
    if is_only_translated and not is_field and _words(row.before) == _words(row.after):
        return "translated"
    return "changed"


def _words(entries: list[Entry]) -> list[str]:
    """Return the words of messages, whatever the format's way of splitting and ordering them."""
    if entries[0].is_tool:
        return []
    kinds = ("reasoning", "result", "text")
    messages = [entry.value.message for entry in entries]
    texts = [part.text for kind in kinds for each in messages for part in each.of_kind(kind)]
    return " ".join(texts).split()


def hunks_of(row: Row) -> Steps[list[Hunk]]:
    """Return a row's two sides. What was added and not edited since has only the second."""
    is_only_added = row.origin and row.after and not row.is_edited()
    sides = []
    for entries in ([] if is_only_added else row.before, row.after):
        yield
        sides.append([line for entry in entries for line in exact_json.lines(entry.value.data)])
    hunks = yield from compare_lines(*sides)
    return [Hunk(kind, [*map(_cut, old)], [*map(_cut, new)]) for kind, old, new in hunks]


def _cut(text: str) -> str:
    """Take the middle out of a text that a browser would be slow to lay out, such as an image."""
    left_out = len(text) - MAX_PART_CHARACTERS
    if left_out <= 0:
        return text
    half = MAX_PART_CHARACTERS // 2
    return f"{text[:half]}\n… {left_out:,} characters not shown …\n{text[-half:]}"


def conversation_of(diff: RequestDiff) -> Steps[list[JSON]]:
    """Return the client's messages as it sent them, among those of the store and the hooks."""
    own = [entry for row in diff.messages if row.origin is None for entry in row.before]
    # The rows are in the upstream's order, so the client's own are put back in theirs.
    in_order = iter(sorted(own, key=_position))
    messages = []
    calls: dict[str, JSON] = {}
    for row in diff.messages[-MAX_ROWS:]:
        if row.origin and row.origin not in _SOURCES:
            continue
        for each in row.before:
            yield
            entry = each if row.origin else next(in_order)
            parts = shown_parts(entry.value.message)
            for part in parts:
                if part["kind"] == "call":
                    calls[part["call_id"]] = part
                elif part["kind"] == "result" and part["call_id"] in calls:
                    call = calls[part["call_id"]]
                    part["name"] = call["name"]
                    part["arguments"] = call["text"][:GIST_LENGTH]
            place = None if row.origin else entry.place
            messages.append(
                {"role": entry.title, "place": place, "origin": row.origin, "parts": parts}
            )
    return messages


def _position(entry: Entry) -> int:
    """Return a message's index in its request. A system prompt in a field of its own is first."""
    if entry.place in SYSTEM_FIELDS:
        return -1
    _, _, index = entry.place.removesuffix("]").partition("[")
    return int(index or 0)


def excerpt_for_error(record: Record, diff: RequestDiff, stages: list[Stage]) -> Steps[JSON | None]:
    """Return the place that a request's error names, in the body that the error is about."""
    error = record.progress["error"]
    attempts = record.progress["attempts"]
    sent = record.texts.sent
    if not (error and sent):
        return None
    side, body, param = "sent", sent, error["param"]
    if attempts and attempts[-1]["error"] and stages:
        # The upstream counts the messages that it got.
        side, body = "upstream", stages[-1].encoded()
        param = error_place.place_in_message(error["message"]) or param
    elif param:
        param = _untranslated(param, diff)
    is_invalid = side == "sent" and error["code"] == "invalid_json"
    if not (param or is_invalid) and diff.rows():
        return None
    excerpt = yield from error_place.excerpt(body, param, is_invalid)
    if not excerpt.marked and diff.rows():
        return None
    return {"side": side, "place": param, **excerpt._asdict()}


def _untranslated(param: str, diff: RequestDiff) -> str:
    """Map a place in the translated request back to the client's own message."""
    named = _MESSAGE_PLACE.match(param)
    rows = (row for row in diff.messages if named and named[0] in row.translated_places)
    return next((row.before[0].place for row in rows), param)
