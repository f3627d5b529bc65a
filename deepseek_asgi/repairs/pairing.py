"""Repairs of tool calls and their results.

DeepSeek wants each of a turn's calls answered once, straight after the turn.
"""

from dataclasses import dataclass, field

from msgspec import Struct

from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.rule import ASK, a_calling_turn, a_result, rule

NO_RESULT = "[This call returned no result. It may have been interrupted.]"


class _ToolCall(Struct):
    """A call, with the positions in the history of its item and of its result."""

    id: str
    turn_number: int
    position: int
    result: int | None = None
    # The turn's next call that has the same id.
    next: "_ToolCall | None" = None


@dataclass(slots=True)
class _Pairing:
    """The calls of each turn, and the positions of the results that answer no call."""

    turns: list[list[_ToolCall]] = field(default_factory=list)
    strays: list[int] = field(default_factory=list)


def _pair(draft: Draft) -> _Pairing:
    """Give each result to the latest turn that has a call with its id still open."""
    dialect = draft.dialect
    pairing = _Pairing()
    # By id: the latest call, and the first one of its turn that has no result yet.
    latest: dict[str, _ToolCall] = {}
    waiting: dict[str, _ToolCall | None] = {}
    turn: list[_ToolCall] = []
    for position, item in enumerate(draft.history):
        ids = dialect.call_ids(item)
        answered = dialect.result_id(item)
        if ids:
            follows_a_call = bool(turn) and turn[-1].position == position - 1
            if not (dialect.calls_are_items and follows_a_call):
                turn = []
                pairing.turns.append(turn)
            for call_id in ids:
                call = _ToolCall(call_id, len(pairing.turns), position)
                turn.append(call)
                if call_id in latest and latest[call_id].turn_number == call.turn_number:
                    latest[call_id].next = call
                else:
                    waiting[call_id] = call
                latest[call_id] = call
        elif answered is not None:
            open_call = waiting.get(answered)
            if open_call is None:
                pairing.strays.append(position)
            else:
                open_call.result = position
                waiting[answered] = open_call.next
    return pairing


@rule(
    "repeated-call-id",
    "Gives a new id to a call, and its result, where the id is already in use.",
    when=".tool_calls .call_id",
    example={"messages": [ASK, a_calling_turn("a", "a"), a_result("a"), a_result("a")]},
    refusal="Duplicate value for 'tool_call_id'",
)
def repeated_call_id(draft: Draft) -> Draft:
    if draft.is_well_paired:
        return draft
    dialect = draft.dialect
    history = list(draft.history)
    # Responses refuses an empty id, so there it counts as taken.
    uses = {"": 1}
    for turn in _pair(draft).turns:
        if not dialect.calls_are_items:
            uses = {}
        ids_by_item: dict[int, list[str]] = {}
        for call in turn:
            new_id = call.id
            while new_id in uses:
                uses[call.id] += 1
                new_id = f"{call.id}_{uses[call.id]}"
            uses[new_id] = 1
            ids_by_item.setdefault(call.position, []).append(new_id)
            if new_id != call.id and call.result is not None:
                history[call.result] = {**history[call.result], dialect.result_id_field: new_id}
        for position, ids in ids_by_item.items():
            if ids != list(dialect.call_ids(history[position])):
                history[position] = dialect.with_call_ids(history[position], ids)
    return draft.with_history(history)


@rule(
    "stray-result",
    "Keeps a result that answers no call as a user message. An exact repeat is left out.",
    when="role:tool .type",
    example={"messages": [a_result("a"), ASK]},
    refusal="must be a response to a preceding message",
)
def stray_result(draft: Draft) -> Draft:
    if draft.is_well_paired:
        return draft
    strays = set(_pair(draft).strays)
    dialect = draft.dialect
    history = []
    # The latest result for each call id.
    latest: dict[str, object] = {}
    for position, item in enumerate(draft.history):
        call_id = dialect.result_id(item)
        if call_id is None or position not in strays:
            history.append(item)
        elif latest.get(call_id) != _content(draft, item):
            history.append(_as_user_message(draft, item))
        if call_id is not None:
            latest[call_id] = _content(draft, item)
    return draft.with_history(history)


def _content(draft: Draft, result: JSON) -> object:
    content = result.get(draft.dialect.result_field)
    if not content and "tools" in result:
        # A tool search answers with tools.
        return encode(result["tools"]).decode()
    return content or ""


def _as_user_message(draft: Draft, result: JSON) -> JSON:
    label = "[Result of an earlier tool call]"
    content = _content(draft, result)
    if isinstance(content, list):
        return {"role": "user", "content": [draft.dialect.text_part(label), *content]}
    return {"role": "user", "content": f"{label}\n{content}"}


@rule(
    "late-result",
    "Moves a result up to its call, ahead of the messages that came between them.",
    when="role:tool .call_id",
    example={"messages": [ASK, a_calling_turn("a"), ASK, a_result("a")]},
    refusal="must be followed by tool messages",
)
def late_result(draft: Draft) -> Draft:
    if draft.is_well_paired:
        return draft
    history = draft.history
    results_after = {
        turn[-1].position: sorted(call.result for call in turn if call.result is not None)
        for turn in _pair(draft).turns
    }
    placed = {position for results in results_after.values() for position in results}
    order = []
    for position in range(len(history)):
        if position not in placed:
            order += [position, *results_after.get(position, ())]
    return draft.with_history([history[position] for position in order])


@rule(
    "missing-result",
    "Answers a call that has no result with a note that says so.",
    when=".tool_calls .call_id",
    example={"messages": [ASK, a_calling_turn("a"), ASK]},
    refusal="must be followed by tool messages",
)
def missing_result(draft: Draft) -> Draft:
    if draft.is_well_paired:
        return draft
    notes_after = {}
    for turn in _pair(draft).turns:
        unanswered = [call.id for call in turn if call.result is None]
        if unanswered:
            # The turn's results follow it by now, and the notes go after them.
            end = turn[-1].position + len(turn) - len(unanswered)
            notes_after[end] = [draft.dialect.result(call_id, NO_RESULT) for call_id in unanswered]
    history = []
    for position, item in enumerate(draft.history):
        history += [item, *notes_after.get(position, ())]
    return draft.with_history(history)
