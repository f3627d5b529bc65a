"""`Rule`, one row of the table of repairs, `RuleSet`, and pieces for the rules' examples."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.completions import COMPLETIONS
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.repairs.draft import Draft

DIALECTS: tuple[Format, ...] = (CHAT, RESPONSES)
ALL_FORMATS: tuple[Format, ...] = (CHAT, RESPONSES, COMPLETIONS)

Repair = Callable[[Draft], Draft]


@dataclass(frozen=True, slots=True)
class Rule:
    """A named repair, with an example of the difference that it makes up for."""

    name: str
    # Returns the very same draft if there is nothing to do.
    repair: Repair
    description: str
    formats: tuple[Format, ...]
    # The rule is passed over unless the draft has one of these traits. Empty means always.
    when: frozenset[str]
    # The fields of a request, in the first of `formats`, that shows the difference.
    example: JSON | None
    # A piece of DeepSeek's error for the example. None if it answers 200 and misreads it.
    refusal: str | None
    # For a misread example: whether a reply shows that the upstream did understand it.
    understood: Callable[[JSON], bool] | None
    # Whether it acts only on a chat request that was translated from a Messages request.
    is_for_messages: bool

    def example_request(self, model: str) -> JSON:
        """Return the example as a whole request."""
        smallest: dict[Format, JSON] = {
            CHAT: {"messages": [ASK]},
            RESPONSES: {"input": [ASK]},
            COMPLETIONS: {"prompt": "1,"},
        }
        return {"model": model, **smallest[self.formats[0]], **(self.example or {})}


def rule(
    name: str,
    description: str,
    *,
    formats: tuple[Format, ...] = DIALECTS,
    when: str = "",
    example: JSON | None = None,
    refusal: str | None = None,
    understood: Callable[[JSON], bool] | None = None,
    is_for_messages: bool = False,
) -> Callable[[Repair], Rule]:
    """Make a `Rule` of the decorated function. `when` lists traits, with spaces between."""
    traits = frozenset(when.split())
    return lambda repair: Rule(
        name, repair, description, formats, traits, example, refusal, understood, is_for_messages
    )


class RuleSet:
    """Rules in the order in which they act. Each one that acts is named in the draft's changes."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules = list(rules)
        # The positions of the rules that every request needs, and of those that a trait calls for.
        self._always = {position for position, rule in enumerate(self._rules) if not rule.when}
        self._by_trait: defaultdict[str, list[int]] = defaultdict(list)
        for position, rule in enumerate(self._rules):
            for trait in rule.when:
                self._by_trait[trait].append(position)

    def apply(self, draft: Draft) -> Draft:
        """Apply each rule, whatever the draft's traits. This is for a few quick ones."""
        for rule in self._rules:
            repaired = rule.repair(draft)
            if repaired is not draft:
                draft = repaired.with_changes(rule.name)
        return draft

    def apply_in_steps(self, draft: Draft) -> Steps[Draft]:
        """Apply the rules that the draft's traits call for."""
        due = self._due(draft)
        while due:
            position = due.pop()
            rule = self._rules[position]
            yield
            repaired = rule.repair(draft)
            if repaired is not draft:
                draft = repaired.with_changes(rule.name)
                yield
                due = [later for later in self._due(draft) if later > position]
        return draft

    def _due(self, draft: Draft) -> list[int]:
        """Return the positions of the rules that may act on a draft, the last one first."""
        called_for = map(self._by_trait.__getitem__, self._by_trait.keys() & draft.traits)
        return sorted(self._always.union(*called_for), reverse=True)


# Pieces for the examples.

ASK: JSON = {"role": "user", "content": "What time is it?"}
NO_ARGUMENTS: JSON = {"type": "object", "properties": {}}
A_DAY: JSON = {"type": "object", "properties": {"day": {"type": "string", "format": "date"}}}


def a_tool(name: str = "clock", **fields: object) -> JSON:
    return {"type": "function", "function": {"name": name, "parameters": NO_ARGUMENTS, **fields}}


def a_calling_turn(*ids: str, reasoning: str | None = "Look.") -> JSON:
    function = {"name": "clock", "arguments": "{}"}
    calls = [{"id": call_id, "type": "function", "function": function} for call_id in ids]
    return {"role": "assistant", "reasoning_content": reasoning, "tool_calls": calls}


def a_result(call_id: str) -> JSON:
    return CHAT.result(call_id, "Noon.")


def a_call_item(call_id: str) -> JSON:
    return {"type": "function_call", "call_id": call_id, "name": "clock", "arguments": "{}"}
