"""The rules in the order in which they act, and the code that applies them."""

from collections.abc import Iterable

from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.codec import replace_lone_surrogates
from deepseek_asgi.formats.requests import read_request
from deepseek_asgi.repairs import (
    content,
    items,
    models,
    no_effect,
    output,
    pairing,
    parameters,
    reasoning,
    schemas,
    tool_choice,
    tool_forms,
    tool_groups,
    tool_schemas,
)
from deepseek_asgi.repairs.draft import Draft, Policy
from deepseek_asgi.repairs.profiles import DEEPSEEK, GENERIC, PROMPT, Profile
from deepseek_asgi.repairs.refusals import check_allowed
from deepseek_asgi.repairs.rule import ALL_FORMATS, Rule

# These act first, since a caller's allowed models are checked on their result.
MODEL_RULES = (models.alias, models.retired_model)

REQUEST_RULES = (
    content.lone_surrogate,
    parameters.thinking_boolean,
    parameters.max_completion_tokens,
    parameters.token_cap,
    parameters.top_p_zero,
    parameters.seed_range,
    parameters.empty_stop,
    parameters.top_logprobs,
    parameters.stream_options,
    parameters.ask_for_usage,
    parameters.user_id,
    parameters.several_prompts,
    parameters.several_choices,
    parameters.prefix_beta,
    # Tools come before the history, since a forced call decides whether there is thinking.
    tool_forms.legacy_functions,
    content.call_shape,
    tool_groups.loaded_tools,
    tool_choice.allowed_tools,
    tool_groups.tool_namespaces,
    items.hosted_tools,
    tool_forms.repeated_tool,
    tool_forms.custom_tools,
    tool_forms.tool_names,
    tool_choice.forced_tool,
    tool_choice.forced_tool_over_thinking,
    tool_choice.one_call,
    tool_schemas.parameters_root,
    tool_schemas.strict_schema,
    tool_schemas.strict_mixed,
    # Single items.
    content.developer_role,
    content.old_prefix,
    content.refusal_text,
    content.empty_message,
    content.part_shape,
    content.unreadable_part,
    items.hosted_items,
    items.empty_input,
    # Their order. Reasoning is remembered by call id, so it goes back before any id changes.
    items.interleaved_calls,
    items.separated_calls,
    reasoning.reasoning_restored,
    pairing.repeated_call_id,
    pairing.stray_result,
    pairing.late_result,
    pairing.missing_result,
    reasoning.reasoning_summary,
    reasoning.reasoning_missing,
    # The output format, and what it leaves of `strict`.
    output.json_schema,
    output.strict_output,
    output.sloppy_output_schema,
    output.json_with_prefix,
    output.json_word,
    tool_schemas.strict_with_format,
    tool_schemas.sloppy_schema,
    tool_schemas.strict_beta,
    *no_effect.RULES,
)

TABLE = MODEL_RULES + REQUEST_RULES


def applies(rule: Rule, profile: Profile) -> bool:
    if profile.is_deepseek:
        return rule is not parameters.ask_for_usage
    return rule.name in profile.rules


class Repairs:
    """The table, less the rules that the owner has switched off."""

    def __init__(self, policy: Policy) -> None:
        if unknown := policy.disabled - {rule.name for rule in TABLE}:
            raise ConfigurationError(
                f"disabled_repairs names no repair called {min(unknown)!r}. "
                "Use the names in the x-deepseek-asgi-changes header."
            )
        self._policy = policy
        self._schema_checker = schemas.Checker()
        cases = [(fmt, profile) for fmt in ALL_FORMATS for profile in (DEEPSEEK, GENERIC, PROMPT)]
        self._naming = {case: self._select(MODEL_RULES, *case) for case in cases}
        # Naming was for the first upstream, so a spare DeepSeek may still meet a retired name.
        mending = (models.retired_model, *REQUEST_RULES)
        self._mending = {case: self._select(mending, *case) for case in cases}

    def read(self, format: Format, body: bytes) -> Draft:
        """Decode and check the client's request."""
        changes: tuple[str, ...] = ()
        try:
            request = read_request(body, format.shape)
        except GatewayError as error:
            if error.code != "invalid_json" or content.lone_surrogate.name in self._policy.disabled:
                raise
            request = read_request(replace_lone_surrogates(body), format.shape)
            changes = (content.lone_surrogate.name,)
        return Draft(format, request, self._policy, self._schema_checker, changes=changes)

    def resolve_model(self, draft: Draft, profile: Profile) -> Draft:
        return _apply(self._naming[draft.format, profile], draft)

    def repair(self, draft: Draft, profile: Profile) -> Draft:
        if profile is not PROMPT:
            check_allowed(draft, profile)
        return _apply(self._mending[draft.format, profile], draft)

    def _select(self, rules: Iterable[Rule], format: Format, profile: Profile) -> list[Rule]:
        enabled = (rule for rule in rules if rule.name not in self._policy.disabled)
        return [rule for rule in enabled if format in rule.formats and applies(rule, profile)]


def _apply(rules: list[Rule], draft: Draft) -> Draft:
    for rule in rules:
        if rule.when and rule.when.isdisjoint(draft.traits):
            continue
        repaired = rule.repair(draft)
        if repaired is not draft:
            draft = repaired.replace(changes=(*draft.changes, rule.name))
    return draft
