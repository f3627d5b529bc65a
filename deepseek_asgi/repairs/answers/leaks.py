"""`Leaks`, which decides what becomes of the markup in an answer."""

from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.repairs.answers.arguments import NOT_JSON, parse
from deepseek_asgi.repairs.answers.block import Block, Invocation
from deepseek_asgi.repairs.answers.changes import Changes
from deepseek_asgi.repairs.answers.faults import Call
from deepseek_asgi.repairs.answers.question import Question
from deepseek_asgi.repairs.answers.scanner import Verdict
from deepseek_asgi.repairs.answers.table import MARKUP_CALL, MARKUP_RESIDUE, MARKUP_UNUSABLE

# Markup with more calls than this in one answer is a model in a loop.
MAX_CALLS = 128


class Leaks:
    """Is shown each block of markup, and gathers the calls that they spell."""

    def __init__(self, question: Question, changes: Changes) -> None:
        self.calls: list[Call] = []
        self.has_broken_markup = False
        self.has_stray_closers = False
        self._question = question
        self._changes = changes
        self._invocations_seen = 0

    # In reasoning, a model may weigh a call that it doesn't mean to make.

    def may_take_from_reasoning(self, block: Block) -> bool:
        """Return whether a block that has begun may be kept from the client."""
        return not block.has_opener and self._changes.allows(MARKUP_RESIDUE)

    def judge_reasoning(self, block: Block) -> Verdict:
        """Say what becomes of a block that has ended."""
        return self._drop_closers()

    def may_take_from_text(self, block: Block) -> bool:
        """Return whether a block that has begun may be kept from the client."""
        if block.has_marker or not block.invocations:
            return True
        # Without a marker, only the name of a tool tells it from other XML.
        return block.invocations[0].name in self._question.schemas

    def judge_text(self, block: Block) -> Verdict:
        """Say what becomes of a block that has ended."""
        if not block.has_opener:
            self.has_stray_closers = True
            return self._drop_closers()
        if not (block.has_marker or block.invocations):
            return Verdict.PASS
        self._invocations_seen += len(block.invocations)
        if self._invocations_seen > MAX_CALLS:
            return self._drop_broken_markup()
        if self._is_echo(block):
            return Verdict.PASS
        calls = [call for call in map(self._call_of, block.invocations) if call]
        if not calls or len(calls) < len(block.invocations) or block.has_loose_parameter:
            return self._drop_broken_markup()
        if not self._changes.allows(MARKUP_CALL):
            return Verdict.PASS
        self.calls += calls
        return Verdict.TAKE

    def _drop_closers(self) -> Verdict:
        if not self._changes.allows(MARKUP_RESIDUE):
            return Verdict.PASS
        self._changes.note(MARKUP_RESIDUE)
        return Verdict.TAKE

    def _drop_broken_markup(self) -> Verdict:
        if not self._changes.allows(MARKUP_UNUSABLE):
            return Verdict.PASS
        self.has_broken_markup = True
        return Verdict.TAKE_WITH_THE_REST

    def _is_echo(self, block: Block) -> bool:
        texts = [each.text for each in block.invocations if each.text]
        if not texts and block.invocations:
            texts = [block.text()]
        return any(map(self._question.holds, texts))

    def _call_of(self, invocation: Invocation) -> Call | None:
        """Return the call that some markup spells, if it is a whole one that may be made."""
        question = self._question
        name = invocation.name or ""
        if not (invocation.text and invocation.is_well_formed and question.may_call(name)):
            return None
        spelt = _arguments_of(invocation, question.schemas[name])
        if spelt is None:
            return None
        text = self._changes.repaired_arguments(question, name, encode(spelt).decode())
        arguments = parse(text)
        if isinstance(arguments, dict) and arguments.keys() >= set(question.required_by(name)):
            return Call(name, text)
        return None


def _arguments_of(invocation: Invocation, schema: JSON) -> JSON | None:
    """Return the arguments that some markup spells, or None if it spells them wrongly."""
    arguments = {}
    for tag, text in invocation.parameters:
        name = tag.attribute("name")
        if name is None or name in arguments:
            return None
        takes_string = _takes_string(schema, name)
        is_string = tag.attribute("string") or ("true" if takes_string else None)
        value = text if is_string == "true" else parse(text)
        if value is NOT_JSON and is_string == "false" and not takes_string:
            return None
        arguments[name] = text if value is NOT_JSON else value
    return arguments


def _takes_string(schema: JSON, name: str) -> bool:
    properties = schema.get("properties")
    found = properties.get(name) if isinstance(properties, dict) else None
    kinds = found.get("type") if isinstance(found, dict) else None
    return kinds == "string" or (isinstance(kinds, list) and "string" in kinds)
