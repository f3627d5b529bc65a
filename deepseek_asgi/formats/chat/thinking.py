"""The switches for thinking that other vendors' APIs have. Clients send them on either route."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from deepseek_asgi.formats.codec import JSON

# The words for on and off that stand in place of a boolean.
MODES: Mapping[str, bool] = MappingProxyType(
    {
        "enabled": True,
        "adaptive": True,
        "auto": True,
        "on": True,
        "true": True,
        "disabled": False,
        "off": False,
        "none": False,
        "false": False,
    }
)
_EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max", "ultra")

# By a request's field: the paths within it to a boolean, a mode, an effort or a token budget.
_SWITCHES: Mapping[str, tuple[str, ...]] = {
    # Chat's own, which are foreign to Responses.
    "thinking": ("", "type", "enabled"),
    "reasoning_effort": ("",),
    # Alibaba and SiliconFlow.
    "enable_thinking": ("",),
    "thinking_budget": ("",),
    # OpenRouter and Together. The effort is Responses' own.
    "reasoning": ("", "enabled", "effort", "max_tokens"),
    # vLLM, SGLang and llama.cpp; Baseten.
    "chat_template_kwargs": ("thinking", "enable_thinking", "reasoning_effort"),
    "chat_template_args": ("thinking", "enable_thinking"),
    # Ollama.
    "think": ("",),
    # Cerebras. It is the only one for which true means off.
    "disable_reasoning": ("",),
    # Gemini's, and those that were copied from examples for the Python SDK into another client.
    "extra_body": ("google.thinking_config.thinking_budget", "thinking.type", "enable_thinking"),
}
SWITCH_FIELDS = tuple(_SWITCHES)

OWN_IN_CHAT = ("thinking", "thinking.type", "reasoning_effort")
OWN_IN_RESPONSES = ("reasoning.effort",)


class Switch(NamedTuple):
    """What a request says of thinking."""

    is_on: bool
    effort: str | None = None


def foreign_switch(request: JSON, own_paths: tuple[str, ...]) -> Switch | None:
    """Return what other vendors' switches in a request say. If they disagree, off wins.

    `own_paths` are the switches of the request's own format, which are skipped.
    """
    if request.keys().isdisjoint(SWITCH_FIELDS):
        return None
    switches = list(_switches(request, own_paths))
    if not switches:
        return None
    if not all(switch.is_on for switch in switches):
        return Switch(False)
    efforts = (switch.effort for switch in switches if switch.effort)
    return Switch(True, next(efforts, None))


def _switches(request: JSON, own_paths: tuple[str, ...]) -> Iterator[Switch]:
    for field, paths in _SWITCHES.items():
        if field not in request:
            continue
        for path in paths:
            if f"{field}.{path}".rstrip(".") in own_paths:
                continue
            switch = _as_switch(_value_at(request[field], path))
            if switch is None:
                continue
            yield Switch(not switch.is_on) if field == "disable_reasoning" else switch


def _value_at(value: object, path: str) -> object:
    for step in filter(None, path.split(".")):
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _as_switch(value: object) -> Switch | None:
    if isinstance(value, int):
        # A boolean or a token budget. DeepSeek has no budgets, so any but 0 just means on.
        return Switch(bool(value))
    if not isinstance(value, str):
        return None
    if value in _EFFORTS:
        return Switch(True, value)
    return Switch(MODES[value]) if value in MODES else None
