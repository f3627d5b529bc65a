"""`AnswerRepair`, which applies the table to one answer, whatever its format."""

import secrets
from collections.abc import Sequence

from deepseek_asgi.formats.codec import digest, encode, parse
from deepseek_asgi.repairs.answers import table
from deepseek_asgi.repairs.answers.arguments import are_usable
from deepseek_asgi.repairs.answers.changes import Changes
from deepseek_asgi.repairs.answers.faults import Call, Findings
from deepseek_asgi.repairs.answers.leaks import Leaks
from deepseek_asgi.repairs.answers.opening import Opening
from deepseek_asgi.repairs.answers.request_info import RequestInfo
from deepseek_asgi.repairs.answers.scanner import MarkupScanner
from deepseek_asgi.repairs.answers.table import Fault
from deepseek_asgi.repairs.draft import Draft


class AnswerRepair:
    """Takes an answer's reasoning, text and calls as they come, and returns what to pass on.

    `earlier_faults` are those of the earlier attempts at the same answer, and `sent` is the text
    that they have sent in the same stream.
    """

    def __init__(self, draft: Draft, earlier_faults: Sequence[Fault] = (), sent: str = "") -> None:
        self.request = RequestInfo(draft)
        self.changes = Changes(draft.policy.disabled)
        # Whether the answer has more than text and function calls, such as a refusal.
        self.has_other_output = False
        # These are known after `end`: why the answer is unusable, and the calls made of markup.
        self.fault: Fault | None = None
        self.recovered: list[Call] = []
        self._earlier_faults = earlier_faults
        self._sent = sent
        self._opening = Opening(sent)
        is_repeat = table.MARKUP_UNUSABLE in earlier_faults
        self._leaks = Leaks(self.request, self.changes, is_repeat)
        self._text: MarkupScanner | None = None
        # It is made when reasoning comes.
        self._reasoning: MarkupScanner | None = None
        if self.request.has_tools:
            self._text = MarkupScanner(self._leaks.may_hold_in_text, self._leaks.judge_text)

    def is_settled(self) -> bool:
        """Return whether nothing that may still come can need a repair."""
        return self._text is None and self._opening.is_over

    def has_acted(self) -> bool:
        """Return whether this attempt's answer may have been changed."""
        return bool(self.changes.names or self._sent)

    # Reasoning and text.

    def feed_reasoning(self, piece: str) -> str:
        """Take a piece of reasoning, and return what can be passed on now."""
        if self._reasoning is None:
            if not self.request.has_tools:
                return piece
            leaks = self._leaks
            self._reasoning = MarkupScanner(leaks.may_hold_in_reasoning, leaks.judge_reasoning)
        return self._reasoning.feed(piece)

    def end_reasoning(self) -> str:
        """Return the reasoning that was held back as a possible start of markup."""
        return self._reasoning.flush() if self._reasoning else ""

    def feed_text(self, piece: str) -> str:
        """Take a piece of text, and return what can be passed on now."""
        if self._text:
            piece = self._text.feed(piece)
        return piece if self._opening.is_over else self._opening.feed(piece)

    def end_text(self) -> str:
        """Return the text that was held back as a possible start of markup."""
        return self._opening.feed(self._text.flush()) if self._text else ""

    def take_blanks(self) -> str:
        """Return the leading blanks that are held back, for an answer that has no other text."""
        return self._opening.take_blanks()

    def sent_text(self) -> str:
        """Return the text that a further attempt in the same stream should not repeat."""
        if self._text and self._opening.is_over:
            return self._text.passed.decode()
        return self._sent

    def withheld_length(self) -> int:
        """Return how many characters of markup the model wrote that were not passed on."""
        return self._text.withheld_length() if self._text else 0

    # Calls.

    def repaired_arguments(self, name: str, text: str) -> str:
        """Return a whole call's arguments as they are to be passed on."""
        return self.changes.repaired_arguments(self.request, name, text)

    def is_usable(self, call: Call) -> bool:
        """Return whether a whole call may be passed on."""
        return not self.changes.allows(table.ARGUMENTS_INVALID) or are_usable(self.request, *call)

    def new_id(self, answer_id: object, position: int) -> str:
        """Make an id for a recovered call. It is the same whenever a recording is replayed."""
        source = [answer_id or secrets.token_hex(), len(self.request.draft.history), position]
        return digest(encode([*source, self.recovered[position]]))

    # The end.

    def end(self, native_calls: list[Call], is_finished: bool) -> None:
        """Judge the answer. It is finished if the model itself ended it, and not a limit."""
        leaks = self._leaks
        if is_finished:
            recovered = _without_repeats(leaks.calls, native_calls)
            self.fault = self._find_fault(self._findings(native_calls, recovered))
            if self.fault:
                return
            self.recovered = recovered
        if leaks.calls:
            self.changes.note(table.MARKUP_CALL)
        for fault in leaks.faults:
            self.changes.note(fault)

    def _findings(self, native_calls: list[Call], recovered: list[Call]) -> Findings:
        if self.request.draft.tool_view.first_call_only:
            # The client never sees the others.
            native_calls = native_calls[:1]
        is_only_text = not (native_calls or recovered or self.has_other_output)
        return Findings(
            native_calls,
            is_blank=is_only_text and not self._opening.has_text,
            has_broken_markup=table.MARKUP_UNUSABLE in self._leaks.faults,
            has_imitated_markup=table.MARKUP_IMITATED in self._leaks.faults,
            has_stray_closers=self._leaks.has_stray_closers,
            adds_to_sent_text=is_only_text and self._opening.is_over and bool(self._sent),
        )

    def _find_fault(self, findings: Findings) -> Fault | None:
        if not any(findings):
            return None
        for fault in table.FAULTS:
            if fault.is_found(self.request, findings) and self.changes.allows(fault):
                if self._may_be_meant(fault):
                    self.changes.note(table.EMPTY_ENDING)
                    return None
                self.changes.note(fault)
                return fault
        return None

    def _may_be_meant(self, fault: Fault) -> bool:
        """Return whether the fault is a second empty answer after a tool's result."""
        is_empty_again = fault is table.EMPTY_ANSWER and fault in self._earlier_faults
        is_allowed = self.changes.allows(table.EMPTY_ENDING)
        return is_empty_again and is_allowed and self.request.follows_a_result


def _without_repeats(recovered: list[Call], native_calls: list[Call]) -> list[Call]:
    if not recovered:
        return []
    made = [(name, parse(arguments or "{}")) for name, arguments in native_calls]
    return [call for call in recovered if (call.name, parse(call.arguments)) not in made]
