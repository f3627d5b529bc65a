"""Repairs of the model's name."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.repairs.draft import Draft, Policy
from deepseek_asgi.repairs.profiles import FLASH, PRO
from deepseek_asgi.repairs.rule import ALL_FORMATS, rule

RETIRED: Mapping[str, JSON] = {
    "deepseek-chat": {"model": FLASH, "thinking": {"type": "disabled"}},
    "deepseek-reasoner": {"model": FLASH, "thinking": {"type": "enabled"}},
}


@rule(
    "alias",
    "Replaces the name with the owner's alias, and fills in that alias's defaults.",
    formats=ALL_FORMATS,
)
def alias(draft: Draft) -> Draft:
    target = _target_of(draft.body["model"], draft.policy.aliases)
    return _resolve(draft, target) if target else draft


def _target_of(name: str, aliases: Mapping[str, JSON]) -> JSON | None:
    if name in aliases:
        return aliases[name]
    for pattern, target in aliases.items():
        if fnmatchcase(name, pattern):
            return target
    return None


def model_for_claude(name: str, policy: Policy) -> str:
    """Return the model that Anthropic's clients mean by a name: for `claude-*`, Flash.

    A name that has an alias stays, and is resolved like any other.
    """
    return FLASH if name.startswith("claude-") and not _alias_in_force(name, policy) else name


def model_for_search(name: str, policy: Policy) -> str:
    """Return Flash in the place of Pro, which has no search on chat."""
    target = _alias_in_force(name, policy) or {"model": name}
    return FLASH if target["model"] == PRO else name


def _alias_in_force(name: str, policy: Policy) -> JSON | None:
    return None if alias.name in policy.disabled else _target_of(name, policy.aliases)


@rule(
    "retired-model",
    "Serves `deepseek-chat` and `deepseek-reasoner` as Flash, with thinking off and on.",
    formats=ALL_FORMATS,
    example={"model": "deepseek-chat"},
    refusal="The supported API model names are",
)
def retired_model(draft: Draft) -> Draft:
    target = RETIRED.get(draft.body["model"])
    return _resolve(draft, target) if target else draft


def upstream_name(model: str, names: Mapping[str, str]) -> str:
    """Return an upstream's own name for a model. In `names`, `"*"` stands for all the rest."""
    return names.get(model) or names.get("*", model)


def with_upstream_name(draft: Draft, names: Mapping[str, str]) -> Draft:
    """Rename the model for one upstream. The repairs still go by the model that will answer."""
    asked = draft.body["model"]
    name = upstream_name(asked, names)
    if name == asked:
        return draft
    draft = draft.edit(model=name).with_changes("upstream-model")
    if name in draft.profile.known_models:
        return draft
    return draft.replace(underlying_model=asked)


def _resolve(draft: Draft, target: JSON) -> Draft:
    body = draft.format.with_defaults(draft.body, target) | {"model": target["model"]}
    if body == draft.body:
        return draft
    return draft.replace(body=body)
