"""Mixed requests, a third of them hit by faults, through one worker with every limit on."""

import sys

from benchmarks.soak import ledger, levels
from benchmarks.soak.calls import LEFT, WHOLE, Call
from benchmarks.soak.mix import DEPARTURES, FINAL_FAULTS, STRANGER, UPSTREAM_FAULTS, Load
from benchmarks.soak.questions import MODEL, Question
from benchmarks.soak.report import Report
from benchmarks.soak.stage import Stage
from benchmarks.soak.worker import HASTY, THRIFTY

# Any request may meet these: from the caps, from Redis being down, or from a busy machine.
_BAD_LUCK = {"too_many_in_flight", "gateway_overloaded", "store_unavailable", "upstream_timeout"}
_CUT_OFF = {"upstream_cut_short", "upstream_unreachable"}
_ERRORS_FOR = {
    "reset": _CUT_OFF,
    "tear": _CUT_OFF,
    "stall": {"upstream_timeout"},
    "cut": {"upstream_cut_short"},
    "garbage": {"upstream_malformed"},
    "error": {"upstream_error"},
    "429": {"rate_limit_exceeded"},
    "500": {"upstream_error"},
    "502": {"upstream_error"},
    "503": {"upstream_overloaded"},
    "drop": {"upstream_unreachable"},
    "finish abort": {"aborted"},
    "finish error": {"upstream_error"},
    "empty chunks": {"upstream_timeout"},
    "billed error": {"upstream_error"},
    "flagged": {"content_filter"},
    "400 under 200": {"invalid_request_error"},
    "402": {"insufficient_quota"},
    "slow 400": {"invalid_request_error"},
    "slow 503": {"upstream_overloaded"},
}
_NOT_FOUND = {"chat": "conversation_not_found", "responses": "previous_response_not_found"}
_LIMIT_OF = {HASTY: "rate_limit_exceeded", THRIFTY: "insufficient_quota"}
_LATE_ENDINGS = {WHOLE, "failed with a cut body", "failed with a body that is not JSON"}


async def prove(stage: Stage, report: Report) -> None:
    warm_up, total, outages = (300, 1200, 1) if stage.is_short else (2000, 20_000, 5)
    valve, redis, port = await stage.upstream(), await stage.redis(), stage.port()
    ledger_path = stage.folder / "ledger.jsonl"
    command = [sys.executable, "-m", "benchmarks.soak.worker", port, valve.url, redis.port]
    worker = await stage.server("worker", port, [*command, ledger_path])
    cold = await levels.read(worker)
    # The short form can't spare the half minute that idle upstream connections take to expire.
    hurry = valve if stage.is_short else None

    load = Load(redis, stage.random)
    async with stage.client(worker) as session:
        await load.play(session, warm_up, outages=1)
    before = await levels.at_rest(worker, cold, hurry)
    async with stage.client(worker) as session:
        calls = await load.play(session, total, outages)
        await levels.check_slots(worker, session, valve, report)
    after = await levels.at_rest(worker, cold, hurry)

    entries = ledger.read(ledger_path)
    cut = set(ledger.explain_cuts(entries, load.calls))
    _check_answers(load.calls, report)
    _check_failed_streams(calls, report)
    ledger.check(entries, calls, report)
    levels.check(cold, before, after, report)
    report.forbid("the gateway logs no crash", worker.crashes())
    late = [_late_ending(call, cut) for call in calls if call.was_kept_alive]
    missing = _not_met(calls) + sorted(_LATE_ENDINGS - set(late))
    missing += ["an outage"] * (1 + outages - load.outages)
    report.forbid("the run met every kind of request, fault and refusal", missing)
    hit = [fault for call in calls if (fault := call.question.script.fault or call.question.leaves)]
    report.figure(
        "requests", f"{len(calls):,}, {len(hit):,} with a fault; {outages} Redis restarts"
    )
    report.tally("kinds", (kind for call in calls for kind in _kinds(call.question)))
    report.tally("faults", hit)
    report.tally("endings", (call.ending for call in calls))
    report.tally("replies after blank lines", late)


def _check_answers(calls: list[Call], report: Report) -> None:
    whole = [call for call in calls if call.ending == WHOLE]
    report.forbid("no truncated answer passes as whole", (c for c in whole if not c.is_right()))
    report.forbid(
        "no text reaches the wrong caller or request",
        (c for c in calls if not c.is_only_its_own() or (_trespasses(c.question) and c.texts)),
    )
    report.forbid(
        "every request ends as its fault or limit explains",
        (call for call in calls if call.ending not in _fair_endings(call.question)),
    )


def _check_failed_streams(calls: list[Call], report: Report) -> None:
    begun = (call for call in calls if call.question.route == "responses" and call.events)
    failed = [call for call in begun if call.ending not in (WHOLE, LEFT)]
    report.forbid(
        f"all {len(failed):,} failed Responses streams end in error and then response.failed",
        (call for call in failed if not call.has_failed_event),
    )


def _late_ending(call: Call, cut: set[Call]) -> str:
    if call.ending == WHOLE:
        return WHOLE
    return "failed with a cut body" if call in cut else "failed with a body that is not JSON"


def _fair_endings(question: Question) -> set[str]:
    script = question.script
    endings = {LEFT} if question.leaves else set()
    if script.caller == STRANGER:
        return endings | {"invalid_api_key"}
    endings |= _BAD_LUCK | {_LIMIT_OF.get(script.caller, "store_unavailable")}
    if question.model != MODEL:
        return endings | {"model_not_allowed"}
    if _trespasses(question):
        return endings | {_NOT_FOUND[question.route]}
    if script.fault in (None, "slow"):
        return endings | {WHOLE}
    if script.once and script.fault not in FINAL_FAULTS:
        endings.add(WHOLE)
    return endings | _ERRORS_FOR[script.fault]


def _trespasses(question: Question) -> bool:
    return bool(question.resumes) and question.resumes.caller != question.script.caller


def _kinds(question: Question) -> list[str]:
    kinds = [question.route + (" streamed" if question.stream else "")]
    if question.script.choices > 1:
        kinds.append("n>1")
    if question.resumes:
        kinds.append("another's id" if _trespasses(question) else f"{question.route} resumed")
    return kinds


def _not_met(calls: list[Call]) -> list[str]:
    """A gateway that refused everything would break none of the other guarantees."""
    wanted = {
        *("chat", "chat streamed", "chat resumed", "n>1"),
        *("responses", "responses streamed", "responses resumed"),
        *UPSTREAM_FAULTS,
        *DEPARTURES,
        *("saved by a retry", "invalid_api_key", "model_not_allowed", "another's id"),
        "response.failed",
        *_LIMIT_OF,
    }
    for call in calls:
        question, script = call.question, call.question.script
        wanted.discard(call.ending)
        if call.has_failed_event:
            wanted.discard("response.failed")
        if call.ending == WHOLE and script.fault == "slow":
            wanted.discard("slow")
        elif call.ending == WHOLE:
            wanted -= {*_kinds(question), script.fault and "saved by a retry"}
        elif call.ending == LEFT:
            wanted.discard(question.leaves)
        elif call.ending in _NOT_FOUND.values():
            wanted.discard("another's id")
        elif call.ending in _ERRORS_FOR.get(script.fault, ()):
            wanted.discard(script.fault)
        elif call.ending == _LIMIT_OF.get(script.caller):
            wanted.discard(script.caller)
    return sorted(wanted)
