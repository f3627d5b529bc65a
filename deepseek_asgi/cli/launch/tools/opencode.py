"""opencode, on the chat API."""

import json

from deepseek_asgi.cli.launch.models import EFFORTS, Model
from deepseek_asgi.cli.launch.tools.base import (
    KEY_VARIABLE,
    PROVIDER,
    Setup,
    Target,
    Tool,
    one_line_json,
)
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.formats.codec import JSON

# It is merged over the user's and the project's config files.
CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"
# The user's config may give each of these a model that outranks the general one.
_BUILT_IN_AGENTS = ("build", "plan", "general", "explore", "compaction", "title", "summary")


def _set_up(target: Target) -> Setup:
    model = f"{PROVIDER}/{target.model.name}"
    provider = {
        "name": PROVIDER,
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": target.base_url, "apiKey": f"{{env:{KEY_VARIABLE}}}"},
        "models": {each.name: _entry(each) for each in target.models},
    }
    config = {
        "model": model,
        "small_model": model,
        "agent": {name: {"model": model} for name in _BUILT_IN_AGENTS},
        "enabled_providers": [PROVIDER],
        "provider": {PROVIDER: provider},
    }
    return Setup(
        {
            CONFIG_VARIABLE: one_line_json(_merge(_users_config(target), config)),
            # Otherwise it asks for 32,000 at most.
            "OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX": str(target.model.output_cap),
        }
    )


def _entry(model: Model) -> JSON:
    entry = {
        "limit": {"context": model.context, "output": model.max_output},
        "attachment": model.sees_images,
        "modalities": {
            "input": ["text", "image"] if model.sees_images else ["text"],
            "output": ["text"],
        },
        "tool_call": True,
        "reasoning": True,
        "interleaved": {"field": "reasoning_content"},
        "variants": {effort: {"reasoningEffort": effort} for effort in EFFORTS},
    }
    if model.price:
        entry["cost"] = {
            "input": model.price.cache_miss,
            "output": model.price.output,
            "cache_read": model.price.cache_hit,
        }
    return entry


def _users_config(target: Target) -> JSON:
    try:
        config = json.loads(target.inherited.get(CONFIG_VARIABLE) or "{}")
    except ValueError:
        config = None
    if not isinstance(config, dict):
        raise ConfigurationError(f"{CONFIG_VARIABLE} must be a JSON object, without comments.")
    # No other provider will be used, and their keys must not be printed.
    config.pop("provider", None)
    return config


def _merge(lower: JSON, upper: JSON) -> JSON:
    merged = lower | upper
    for name, value in upper.items():
        if isinstance(value, dict) and isinstance(lower.get(name), dict):
            merged[name] = _merge(lower[name], value)
    return merged


TOOL = Tool("opencode", "opencode", install="npm install -g opencode-ai", set_up=_set_up)
