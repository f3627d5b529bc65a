"""`Changes`: which repairs may act on one answer, and which have."""

from deepseek_asgi.repairs.answers.question import Question
from deepseek_asgi.repairs.answers.table import ARGUMENT_RULES, AnswerRule


class Changes:
    """The rules that are switched on for one answer, and the names of those that have acted."""

    def __init__(self, disabled: frozenset[str]) -> None:
        self.names: tuple[str, ...] = ()
        self._disabled = disabled

    def allows(self, rule: AnswerRule) -> bool:
        """Return whether a rule is switched on."""
        return rule.name not in self._disabled

    def note(self, rule: AnswerRule) -> None:
        """Note that a rule has acted."""
        if rule.name not in self.names:
            self.names += (rule.name,)

    def repaired_arguments(self, question: Question, name: str, text: str) -> str:
        """Return a call's whole arguments after the rules for them."""
        for rule in filter(self.allows, ARGUMENT_RULES):
            repaired = rule.repair(question, name, text)
            if repaired != text:
                self.note(rule)
                text = repaired
        return text
