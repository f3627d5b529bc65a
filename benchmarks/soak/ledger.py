"""The worker's usage records, held against what it answered and what its callers saw."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.soak.calls import CUT_BODY, LEFT, WHOLE, Call, code_of
from benchmarks.soak.mix import FINAL_FAULTS
from benchmarks.soak.questions import REASONING_WORDS
from benchmarks.soak.replies import REFUSAL
from benchmarks.soak.report import Report
from deepseek_asgi.formats.estimates import SIZE_OF_A_TOKEN

Entry = dict[str, Any]
# By kind and ticket.
Entries = dict[tuple[str, int], list[Entry]]


def read(path: Path) -> Entries:
    entries: Entries = defaultdict(list)
    for line in path.read_text("utf-8").splitlines():
        kind, ticket, entry = json.loads(line)
        entries[kind, ticket].append(entry)
    return entries


def explain_cuts(entries: Entries, calls: list[Call]) -> list[Call]:
    """Give each call whose body was cut on purpose the error that was sent, and return those."""
    explained = []
    for call in calls:
        for answer in entries["answer", call.question.script.ticket]:
            if call.ending == CUT_BODY and answer["is_cut"]:
                call.ending = code_of(answer["error"])
                call.was_kept_alive = True
                explained.append(call)
    return explained


def check(entries: Entries, calls: list[Call], report: Report) -> None:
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
    _check_failed_attempts(entries, calls, report)


def _check_failed_attempts(entries: Entries, calls: list[Call], report: Report) -> None:
    final, billed, dropped = [], [], []
    for call in calls:
        script = call.question.script
        for record in entries["usage", script.ticket]:
            if script.fault in FINAL_FAULTS and record["attempts"]:
                final.append((record, call))
            if script.fault == "billed error" and call.ending == "upstream_error":
                billed.append((record, call))
            if script.fault == "drop" and call.ending in ("upstream_unreachable", WHOLE):
                dropped.append((record, call))
    report.forbid(
        f"none of {len(final):,} calls with a final failure is repeated",
        (pair for pair in final if not _was_tried_once(*pair)),
    )
    report.forbid(
        f"all {len(billed):,} errors that came with usage are recorded with exactly those tokens",
        (pair for pair in billed if not _has_billed_tokens(*pair)),
    )
    report.forbid(
        f"all {len(dropped):,} requests dropped before a header have each attempt's prompt counted",
        (pair for pair in dropped if not _has_each_prompt(*pair)),
    )


def _was_tried_once(record: Entry, call: Call) -> bool:
    return record["attempts"] <= call.question.script.choices


def _has_billed_tokens(record: Entry, call: Call) -> bool:
    tokens = (record["prompt_tokens"], record["completion_tokens"])
    return tokens == call.question.script.billed_tokens() and not record["estimated"]


def _has_each_prompt(record: Entry, call: Call) -> bool:
    least = len(call.question.prompt) // SIZE_OF_A_TOKEN
    return record["estimated"] and record["prompt_tokens"] >= least * record["attempts"]


def _is_admitted(answer: Entry) -> bool:
    """Told from the answer alone, not from the gateway's own books."""
    error = answer["error"] or {}
    if error.get("code") == "store_unavailable":
        # The request limit is the last to be counted. With its header, the store failed later.
        return "x-ratelimit-limit-requests" in answer["headers"]
    if error.get("code") == "rate_limit_exceeded":
        return error["message"] == REFUSAL
    if error.get("code") == "insufficient_quota":
        # The upstream's balance, and not the caller's budget.
        return "the gateway's account" in error["message"]
    return error.get("code") not in ("invalid_api_key", "model_not_allowed")


def _agrees(record: Entry, call: Call) -> bool:
    script = call.question.script
    if record["caller"] != script.caller or call.request_id not in (None, record["request_id"]):
        return False
    if call.ending == WHOLE:
        tokens = (REASONING_WORDS + script.words) * script.choices
        return record["outcome"] == "completed" and record["completion_tokens"] == tokens
    # Clients get OpenAI's code for an empty balance, and the record keeps the gateway's own.
    error = "upstream_out_of_credit" if call.ending == "insufficient_quota" else call.ending
    # One that left may have done so after the gateway had sent everything.
    return call.ending == LEFT or (record["outcome"], record["error"]) == ("failed", error)
