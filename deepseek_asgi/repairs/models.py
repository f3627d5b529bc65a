"""Repairs of the model's name."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.repairs.draft import Draft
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
    aliases = draft.policy.aliases
    name = draft.body["model"]
    if name in aliases:
        return _resolve(draft, aliases[name])
    for pattern, target in aliases.items():
        if fnmatchcase(name, pattern):
            return _resolve(draft, target)
    return draft


@rule(
    "claude-model",
    "Serves a `claude-*` model that has no alias as Flash.",
    is_for_messages=True,
)
def claude_model(draft: Draft) -> Draft:
    is_claude = draft.body["model"].startswith("claude-")
    return draft.edit(model=FLASH) if is_claude and alias.name not in draft.changes else draft


@rule(
    "search-on-flash",
    "Has Flash make a web search that is asked of Pro, which has none.",
    is_for_messages=True,
)
def search_on_flash(draft: Draft) -> Draft:
    # Claude Code asks its main model for a search, in a request of its own.
    is_search = "web_search_options" in draft.body
    return draft.edit(model=FLASH) if is_search and draft.body["model"] == PRO else draft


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
