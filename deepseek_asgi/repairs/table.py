"""The table of request repairs, in the order in which they act."""

from deepseek_asgi.repairs import (
    cache,
    content,
    items,
    models,
    no_effect,
    output,
    pairing,
    parameters,
    reasoning,
    tool_choice,
    tool_forms,
    tool_groups,
    tool_schemas,
)

# These act first, since a caller's allowed models are checked on their result.
MODEL_RULES = (models.alias, models.retired_model)

REQUEST_RULES = (
    content.lone_surrogate,
    parameters.thinking_boolean,
    parameters.thinking_off,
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
    cache.tool_order,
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
    items.message_type,
    # Their order. Reasoning is remembered by call id, so it goes back before any id changes.
    items.interleaved_calls,
    items.separated_calls,
    reasoning.reasoning_field,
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
    # After the rules that go by the last user message, since on Responses it makes one.
    cache.late_system,
    *no_effect.RULES,
)

TABLE = MODEL_RULES + REQUEST_RULES

# A recording may have been made before these did what they do. A request that matches none as it is
# gets compared again, with these applied to both sides. So each must be fit to run on a request
# that is repaired, and change nothing the second time.
RULES_FOR_RECORDINGS = (
    parameters.thinking_off,
    parameters.user_id,
    items.message_type,
    reasoning.reasoning_field,
    cache.late_system,
)
