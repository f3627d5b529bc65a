"""Reports of fields that DeepSeek ignores. They are still sent, in case it starts to heed them."""

import dataclasses
from collections.abc import Callable
from typing import Any

from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.completions import COMPLETIONS
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.profiles import FLASH, PRO
from deepseek_asgi.repairs.rule import ALL_FORMATS, ASK, DIALECTS, Rule, a_tool, rule
from deepseek_asgi.repairs.web_search import has_only_server_tools

_COMPARISON = "comparison_response_id"


def _ignored(
    path: str,
    sample: object,
    formats: tuple[Format, ...],
    matters: Callable[[Any, Draft], object] = lambda value, draft: value,
    condition: str = "",
) -> Rule:
    """Make the rule for a field, or for one inside it, as in `text.verbosity`."""
    field, _, inner = path.partition(".")

    def report(draft: Draft) -> Draft:
        value = draft.body[field]
        if inner:
            value = value.get(inner)
        return draft.report_if(matters(value, draft))

    description = f"Reports that `{path}` has no effect{condition}."
    example = {field: {inner: sample} if inner else sample}
    as_rule = rule(f"ignored-{path}", description, formats=formats, when=field, example=example)
    return as_rule(report)


def _top_p_is_ignored(top_p: float, draft: Draft) -> bool:
    if draft.model == PRO:
        return top_p != 1 and draft.thinks
    return draft.model == FLASH and top_p != 1 and (not draft.thinks or top_p < 0.95)


def _include_is_ignored(include: object, draft: Draft) -> bool:
    if include == ["web_search_call.action.sources"]:
        # DeepSeek's search gives these unasked.
        return not has_only_server_tools(draft)
    return bool(include)


def _cache_options_are_ignored(options: Any, draft: Draft) -> bool:
    # A response may have been translated to chat by now, so this goes by the field alone.
    return bool(options) and not (isinstance(options, dict) and {*options} == {_COMPARISON})


def _ignored_summary(field: str) -> Rule:
    """Make the rule for a field that asks for a summary. It has no example, as it seldom acts."""
    ignored = _ignored(
        f"reasoning.{field}",
        "auto",
        (RESPONSES,),
        lambda value, draft: value and not draft.tool_view.reasoning_as_summary,
        ", if `reasoning-as-summary` is switched off",
    )
    return dataclasses.replace(ignored, example=None)


def _ignored_in_messages(field: str, sample: object) -> Rule:
    """Make the rule for a field of a chat message that holds something for the model."""

    def report(draft: Draft) -> Draft:
        return draft.report_if(any(message.get(field) for message in draft.history))

    as_rule = rule(
        f"ignored-messages.{field}",
        f"Reports that the model doesn't see a message's `{field}`.",
        formats=(CHAT,),
        when=f".{field}",
        example={"messages": [{**ASK, field: sample}]},
    )
    return as_rule(report)


@rule(
    "ignored-name",
    "Reports that the model doesn't see the `name` of a message's author.",
    formats=(CHAT,),
    when=".name",
    example={"messages": [{**ASK, "name": "first"}]},
)
def _name(draft: Draft) -> Draft:
    is_named = any(item.get("name") and item["role"] != "tool" for item in draft.history)
    return draft.report_if(is_named)


RULES = (
    _ignored("logit_bias", {"1": 5}, (CHAT, COMPLETIONS)),
    _ignored("presence_penalty", 1, (CHAT,)),
    _ignored("frequency_penalty", 1, (CHAT,)),
    _ignored(
        "temperature", 0, DIALECTS, lambda value, draft: value != 1 and draft.thinks, " in thinking"
    ),
    _ignored("top_p", 0.5, DIALECTS, _top_p_is_ignored, " in this mode, or is raised to 0.95"),
    _ignored("prediction", {"type": "content", "content": "Noon."}, (CHAT,)),
    _ignored("verbosity", "low", (CHAT,)),
    _ignored("web_search_options", {}, (CHAT,), lambda value, draft: True),
    _ignored("metadata", {"run": "1"}, (CHAT,)),
    _ignored("best_of", 2, (COMPLETIONS,), lambda value, draft: value != 1),
    _ignored("moderation", {"model": "omni-moderation-latest"}, DIALECTS),
    _ignored(
        "service_tier", "flex", ALL_FORMATS, lambda value, draft: value not in ("auto", "default")
    ),
    _ignored("prompt_cache_key", "a", DIALECTS),
    _ignored("prompt_cache_retention", "24h", DIALECTS),
    _ignored(
        "prompt_cache_options",
        {"mode": "explicit"},
        DIALECTS,
        _cache_options_are_ignored,
        ", but for a response's `comparison_response_id`",
    ),
    _ignored("safety_identifier", "a", (RESPONSES,)),
    _ignored("include", ["reasoning.encrypted_content"], (RESPONSES,), _include_is_ignored),
    _ignored(
        "truncation",
        "sometimes",
        (RESPONSES,),
        lambda value, draft: value not in ("auto", "disabled"),
        ", if it is neither `auto` nor `disabled`",
    ),
    _ignored(
        "context_management",
        [{"type": "telescope"}],
        (RESPONSES,),
        condition=", in an entry other than `compaction`",
    ),
    _ignored("max_tool_calls", 1, (RESPONSES,)),
    _ignored_summary("summary"),
    _ignored_summary("generate_summary"),
    _ignored("reasoning.context", "all_turns", (RESPONSES,)),
    _ignored("reasoning.mode", "pro", (RESPONSES,)),
    _ignored("text.verbosity", "low", (RESPONSES,)),
    _name,
    _ignored_in_messages("audio", {"id": "audio_1"}),
    _ignored_in_messages("tools", [a_tool()]),
)
