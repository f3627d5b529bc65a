"""The normal form of a repaired request, by which recordings of earlier releases are matched.

It is the same whether or not the request had the newer repairs. It is compared, and never sent.
"""

from contextlib import suppress

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, encode, without
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.output import JSON_INSTRUCTION
from deepseek_asgi.repairs.profiles import PRO, Profile
from deepseek_asgi.repairs.table import RULES_FOR_RECORDINGS
from deepseek_asgi.repairs.thinking import switch_of
from deepseek_asgi.repairs.web_search import web_search, without_search


def normal_form(format: Format, body: JSON, profile: Profile) -> JSON:
    """Return a request with the newer repairs, and without what those can't make equal."""
    # Pro gets every repair that either model does, and an upstream's own name may stand for it.
    draft = Draft(format, body, profile=profile, underlying_model=PRO)
    if format is CHAT:
        draft = draft.edit_items(_reminder_as_system)
    for rule in RULES_FOR_RECORDINGS:
        is_relevant = not rule.when or not rule.when.isdisjoint(draft.traits)
        if is_relevant and format in rule.formats and profile.uses(rule.name):
            # An earlier release may have served a schema that is over today's limits.
            with suppress(GatewayError):
                draft = rule.repair(draft)
    if format.history_field:
        draft = _with_foreign_switch_alone(draft)
        draft = _without_reasoning(draft)
        draft = _without_json_instruction(draft)
        if profile.uses(web_search.name):
            draft = without_search(draft)
        draft = _with_sorted_tools(draft)
    return without(draft.body, "context_management")


def _reminder_as_system(message: JSON) -> JSON:
    """Undo one of the two forms of `late-system`, so that both sides get the same one."""
    if message.get("role") == "latest_reminder":
        return {**message, "role": "system"}
    return message


def _with_foreign_switch_alone(draft: Draft) -> Draft:
    """Undo `thinking-switch`, and an alias's default that such a switch now outranks."""
    if switch_of(draft) is None:
        return draft
    if draft.format is CHAT:
        thinking = draft.body.get("thinking")
        others = without(thinking, "type") if isinstance(thinking, dict) else None
        return draft.edit(thinking=others or None, reasoning_effort=None)
    return draft.edit(reasoning=without(draft.body.get("reasoning") or {}, "effort") or None)


def _without_reasoning(draft: Draft) -> Draft:
    """Leave out earlier reasoning.

    What is put back of it depends on whether thinking is on, and on which message is the user's
    last. What a client sends back of it depends on whether it was given a summary.
    """
    items = (item for item in draft.history if item.get("type") != "reasoning")
    return draft.with_history([without(item, "reasoning_content") for item in items])


def _without_json_instruction(draft: Draft) -> Draft:
    """Undo `json-word`, which is not needed once the word is seen in an agent's message."""
    instruction = {"role": "system", "content": JSON_INSTRUCTION}
    return draft.with_history([item for item in draft.history if item != instruction])


def _with_sorted_tools(draft: Draft) -> Draft:
    """Undo `tool-order`. A deferred tool that a search has found is the same tool."""
    tools = [without(tool, "defer_loading") for tool in draft.body.get("tools") or ()]
    return draft.edit(tools=sorted(tools, key=lambda tool: encode(tool, order="sorted")) or None)
