"""`Changes`: which repairs may act on one answer, and which have."""

from deepseek_asgi.repairs.answers.request_info import RequestInfo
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

    def repaired_arguments(self, request: RequestInfo, name: str, text: str) -> str:
        """Apply the argument rules to a whole call, and return its arguments."""
        for rule in filter(self.allows, ARGUMENT_RULES):
            repaired = rule.repair(request, name, text)
            if repaired != text:
                self.note(rule)
                text = repaired
        return text
