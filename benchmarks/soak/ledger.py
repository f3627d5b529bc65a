"""The worker's usage records, held against what it answered and what its callers saw."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.soak.calls import LEFT, WHOLE, Call
from benchmarks.soak.questions import REASONING_WORDS
from benchmarks.soak.report import Report
from benchmarks.soak.upstream import REFUSAL

Entry = dict[str, Any]


def check(path: Path, calls: list[Call], report: Report) -> None:
    entries: dict[tuple[str, int], list[Entry]] = defaultdict(list)
    for line in path.read_text("utf-8").splitlines():
        kind, ticket, entry = json.loads(line)
        entries[kind, ticket].append(entry)

    admitted, recorded, miscounted, untrue = 0, 0, [], []
    for call in calls:
        ticket = call.question.script.ticket
        # No answer at all if the caller left before its request had arrived.
        is_admitted = any(map(_is_admitted, entries["answer", ticket]))
        records = entries["usage", ticket]
        admitted += is_admitted
        recorded += len(records)
        if len(records) != is_admitted or (call.ending == WHOLE and not records):
            miscounted.append(f"{len(records)} records for {call}")
        untrue += (f"{record} for {call}" for record in records if not _agrees(record, call))
    report.forbid("each admitted request has one usage record, and no other has any", miscounted)
    report.forbid("each record agrees with what its caller saw", untrue)
    report.figure("usage", f"{recorded:,} records for {admitted:,} admitted requests")


def _is_admitted(answer: Entry) -> bool:
    """Told from the answer alone, not from the gateway's own books."""
    error = answer["error"] or {}
    if error.get("code") == "store_unavailable":
        # The request limit is the last to be counted. With its header, the store failed later.
        return "x-ratelimit-limit-requests" in answer["headers"]
    if error.get("code") == "rate_limit_exceeded":
        return error["message"] == REFUSAL
    return error.get("code") not in ("invalid_api_key", "insufficient_quota", "model_not_allowed")


def _agrees(record: Entry, call: Call) -> bool:
    script = call.question.script
    if record["caller"] != script.caller or call.request_id not in (None, record["request_id"]):
        return False
    if call.ending == WHOLE:
        tokens = (REASONING_WORDS + script.words) * script.choices
        return record["outcome"] == "completed" and record["completion_tokens"] == tokens
    # One that left may have done so after the gateway had sent everything.
    return call.ending == LEFT or (record["outcome"], record["error"]) == ("failed", call.ending)
