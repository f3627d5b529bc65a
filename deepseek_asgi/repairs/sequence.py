"""Applies rules in order."""

from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.rule import Rule


class RuleSequence:
    """Indexed by trait, since a request concerns few of them."""

    def __init__(self, rules: list[Rule]) -> None:
        self._rules = rules
        self._always = {position for position, rule in enumerate(rules) if not rule.when}
        self._by_trait: dict[str, list[int]] = {}
        for position, rule in enumerate(rules):
            for trait in rule.when:
                self._by_trait.setdefault(trait, []).append(position)

    def apply(self, draft: Draft) -> Draft:
        due = self._due(draft)
        while due:
            position = due.pop()
            rule = self._rules[position]
            mended = rule.mend(draft)
            if mended is not draft:
                has_new_body = mended.body is not draft.body
                draft = mended.but(changes=(*draft.changes, rule.name))
                if has_new_body:
                    due = [later for later in self._due(draft) if later > position]
        return draft

    def _due(self, draft: Draft) -> list[int]:
        """The positions of the rules that may concern the draft, last first."""
        traits = self._by_trait and self._by_trait.keys() & draft.traits
        return sorted(self._always.union(*map(self._by_trait.__getitem__, traits)), reverse=True)
