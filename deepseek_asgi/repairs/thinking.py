"""Repairs of the ways in which a request turns thinking on or off."""

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.chat.thinking import (
    MODES,
    OWN_IN_CHAT,
    OWN_IN_RESPONSES,
    SWITCH_FIELDS,
    Switch,
    foreign_switch,
)
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.rule import rule

_DEEPSEEK_MODES = ("enabled", "adaptive", "disabled")
# From other vendors' efforts to DeepSeek's. None leaves it to the default.
_EFFORTS = {"off": "none", "disabled": "none", "auto": None, "default": None}


def switch_of(draft: Draft) -> Switch | None:
    """Return what the request says of thinking in other words than its format's own."""
    own_paths = OWN_IN_CHAT if draft.format is CHAT else OWN_IN_RESPONSES
    return foreign_switch(draft.body, own_paths)


@rule(
    "thinking-switch",
    "Heeds other vendors' switches for thinking, such as `enable_thinking`.",
    when=" ".join(SWITCH_FIELDS),
    example={"enable_thinking": False},
    understood=lambda reply: not reply["choices"][0]["message"].get("reasoning_content"),
)
def thinking_switch(draft: Draft) -> Draft:
    if draft.format is CHAT:
        return _switch_chat(_respell_chat(draft))
    return _switch_responses(_respell_responses(draft))


def _respell_chat(draft: Draft) -> Draft:
    effort = draft.body.get("reasoning_effort")
    if effort in _EFFORTS:
        draft = draft.edit(reasoning_effort=_EFFORTS[effort])
    thinking = draft.body.get("thinking")
    if isinstance(thinking, str):
        return draft.edit(thinking={"type": _mode(MODES[thinking])})
    if isinstance(thinking, dict):
        mode = thinking.get("type")
        if isinstance(mode, str) and mode in MODES and mode not in _DEEPSEEK_MODES:
            return draft.edit(thinking={**thinking, "type": _mode(MODES[mode])})
    return draft


def _switch_chat(draft: Draft) -> Draft:
    switch = switch_of(draft) if draft.thinks else None
    if switch is None:
        return draft
    if draft.body.get("thinking") is None:
        draft = draft.edit(thinking={"type": _mode(switch.is_on)})
    if switch.effort and draft.body.get("reasoning_effort") is None:
        draft = draft.edit(reasoning_effort=switch.effort)
    return draft


def _respell_responses(draft: Draft) -> Draft:
    reasoning = draft.body.get("reasoning") or {}
    effort = reasoning.get("effort")
    if effort in _EFFORTS:
        return draft.edit(reasoning={**reasoning, "effort": _EFFORTS[effort]})
    return draft


def _switch_responses(draft: Draft) -> Draft:
    switch = switch_of(draft) if draft.thinks else None
    if switch is None:
        return draft
    if not switch.is_on:
        return draft.replace(body=RESPONSES.without_thinking(draft.body))
    reasoning = draft.body.get("reasoning") or {}
    if switch.effort and reasoning.get("effort") is None:
        return draft.edit(reasoning={**reasoning, "effort": switch.effort})
    return draft


@rule(
    "thinking-boolean",
    "Turns `thinking: true` or `false` into DeepSeek's object.",
    formats=(CHAT,),
    when="thinking",
    example={"thinking": False},
    refusal="invalid type: boolean",
)
def thinking_boolean(draft: Draft) -> Draft:
    thinking = draft.body["thinking"]
    if isinstance(thinking, dict) and "type" in thinking:
        return draft
    other_fields = thinking if isinstance(thinking, dict) else {}
    return draft.edit(thinking={**other_fields, "type": _mode(draft.thinks)})


def _mode(is_on: bool) -> str:
    return "enabled" if is_on else "disabled"


@rule(
    "thinking-off",
    "With the generic profile only: says that thinking is off in the words that such servers know.",
    when="thinking reasoning_effort reasoning",
)
def thinking_off(draft: Draft) -> Draft:
    # vLLM, SGLang and llama.cpp pass these to the chat template. DeepSeek's reads the first.
    switches = {"thinking": False, "enable_thinking": False}
    given = draft.body.get("chat_template_kwargs") or {}
    if draft.thinks or not isinstance(given, dict) or given.keys() & switches:
        return draft
    draft = draft.edit(chat_template_kwargs=given | switches)
    if draft.format is CHAT and draft.body.get("reasoning") is None:
        # OpenRouter's switch.
        return draft.edit(reasoning={"enabled": False})
    return draft
