"""`Leaks`, which decides what becomes of the markup in an answer."""

from deepseek_asgi.formats.codec import JSON, NOT_JSON, encode, parse
from deepseek_asgi.repairs.answers.block import Block, Invocation
from deepseek_asgi.repairs.answers.changes import Changes
from deepseek_asgi.repairs.answers.faults import Call
from deepseek_asgi.repairs.answers.intent import Intent
from deepseek_asgi.repairs.answers.request_info import RequestInfo
from deepseek_asgi.repairs.answers.scanner import Verdict
from deepseek_asgi.repairs.answers.table import (
    MARKUP_CALL,
    MARKUP_IMITATED,
    MARKUP_RESIDUE,
    MARKUP_UNUSABLE,
    Fault,
)

# Markup with more calls than this in one answer is a model in a loop.
MAX_CALLS = 128


class Leaks:
    """Judges each block of leaked markup, and gathers the tool calls that can be recovered.

    `is_repeat` says that the model has been asked again because of its markup.
    """

    def __init__(self, request: RequestInfo, changes: Changes, is_repeat: bool) -> None:
        self.calls: list[Call] = []
        # Why markup was dropped that made no call.
        self.faults: list[Fault] = []
        self.has_stray_closers = False
        self._request = request
        self._changes = changes
        self._is_repeat = is_repeat
        self._invocations_seen = 0

    # In reasoning, a model may weigh a call that it doesn't mean to make.

    def may_hold_in_reasoning(self, block: Block) -> bool:
        """Return whether a block that has begun may be kept from the client."""
        return not block.has_opener and self._changes.allows(MARKUP_RESIDUE)

    def judge_reasoning(self, block: Block, intent: Intent) -> Verdict:
        """Say what becomes of a block that has ended."""
        return self._drop_closers()

    def may_hold_in_text(self, block: Block) -> bool:
        """Return whether a block that has begun may be kept from the client."""
        if block.has_marker or not block.invocations:
            return True
        # Without a marker, it may be other XML, or a way to call that the prompt asks for.
        if block.invocations[0].name in self._request.schemas:
            return True
        return block.has_wrapper and not self._request.describes_invoke

    def judge_text(self, block: Block, intent: Intent) -> Verdict:
        """Say what becomes of a block that has ended."""
        if not block.has_opener:
            self.has_stray_closers = True
            return self._drop_closers()
        if not (block.has_marker or block.invocations):
            return Verdict.PASS
        self._invocations_seen += len(block.invocations)
        if self._invocations_seen > MAX_CALLS:
            return self._drop(MARKUP_UNUSABLE)
        echoes = self._request.echoes
        pieces_of_calls = _pieces_of_calls(block)
        if any(echoes.is_in_input(*pieces) for pieces in pieces_of_calls):
            return Verdict.PASS
        if any(echoes.is_in_earlier_answer(*pieces) for pieces in pieces_of_calls):
            return self._drop(MARKUP_IMITATED)
        calls = [call for call in map(self._call_of, block.invocations) if call]
        if not calls or len(calls) < len(block.invocations) or block.has_loose_parameter:
            return self._drop(MARKUP_UNUSABLE)
        if not self._changes.allows(MARKUP_CALL):
            return Verdict.PASS
        if intent is Intent.DOUBTFUL and not self._is_repeat:
            return self._drop(MARKUP_UNUSABLE, Verdict.REMOVE)
        self.calls += [call for call in calls if call not in self.calls]
        return Verdict.REMOVE

    def _drop_closers(self) -> Verdict:
        if not self._changes.allows(MARKUP_RESIDUE):
            return Verdict.PASS
        self._changes.note(MARKUP_RESIDUE)
        return Verdict.REMOVE

    def _drop(self, fault: Fault, verdict: Verdict = Verdict.REMOVE_WITH_THE_REST) -> Verdict:
        if not self._changes.allows(fault):
            return Verdict.PASS
        self.faults.append(fault)
        return verdict

    def _call_of(self, invocation: Invocation) -> Call | None:
        """Return the call in an `invoke` element, if it is complete and its tool may be called."""
        request = self._request
        name = invocation.name or ""
        if not (invocation.text and invocation.is_well_formed and request.may_call(name)):
            return None
        written = _arguments_of(invocation, request.schemas[name])
        if written is None:
            return None
        text = self._changes.repaired_arguments(request, name, encode(written).decode())
        arguments = parse(text)
        if isinstance(arguments, dict) and arguments.keys() >= set(request.required_by(name)):
            return Call(name, text)
        return None


def _pieces_of_calls(block: Block) -> list[list[str]]:
    """Return, for each call in a block, what a request would hold if the call were an echo."""
    closed = [each.pieces() for each in block.invocations if each.text]
    if block.invocations and not closed:
        return [[block.text()]]
    return closed


def _arguments_of(invocation: Invocation, schema: JSON) -> JSON | None:
    """Return the arguments in an `invoke` element, or None if they are malformed."""
    arguments = {}
    for tag, text in invocation.parameters:
        name = tag.attribute("name")
        if name is None or name in arguments:
            return None
        takes_string = _takes_string(schema, name)
        # "true" or "false". Where the tag has neither, the schema decides.
        string_flag = tag.attribute("string")
        is_string = string_flag == "true" if string_flag else takes_string
        value = text if is_string else parse(text)
        if value is NOT_JSON and string_flag == "false" and not takes_string:
            return None
        arguments[name] = text if value is NOT_JSON else value
    if list(arguments) == ["arguments"] and _property(schema, "arguments") is None:
        # In one form of the markup, a single parameter holds them all.
        inner = parse(invocation.parameters[0][1])
        return inner if isinstance(inner, dict) else arguments
    return arguments


def _property(schema: JSON, name: str) -> object:
    properties = schema.get("properties")
    return properties.get(name) if isinstance(properties, dict) else None


def _takes_string(schema: JSON, name: str) -> bool:
    found = _property(schema, name)
    if not isinstance(found, dict):
        return False
    # Pydantic writes an optional string with `anyOf`.
    options = found.get("anyOf") or found.get("oneOf")
    if not isinstance(options, list):
        options = []
    return any(map(_has_type_string, [found, *options]))


def _has_type_string(schema: object) -> bool:
    kinds = schema.get("type") if isinstance(schema, dict) else None
    return kinds == "string" or (isinstance(kinds, list) and "string" in kinds)
