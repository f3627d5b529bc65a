"""Claude Code, on the Messages API."""

from deepseek_asgi.cli.launch.tools.base import PROVIDER, Setup, Target, Tool, one_line_json
from deepseek_asgi.errors import ConfigurationError

# Subagents, background work and the user's own settings name models by these families.
_FAMILIES = ("FABLE", "OPUS", "SONNET", "HAIKU")


def _set_up(target: Target) -> Setup:
    if not target.base_url.endswith("/v1"):
        raise ConfigurationError("Claude Code adds /v1 itself, so the prefix must end in /v1.")
    model = target.model
    variables = {
        "ANTHROPIC_BASE_URL": target.base_url.removesuffix("/v1"),
        "ANTHROPIC_MODEL": model.name,
        **{f"ANTHROPIC_DEFAULT_{family}_MODEL": model.name for family in _FAMILIES},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(model.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(model.output_cap),
        # Otherwise a provider, address or key in a settings file outranks these variables.
        "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    prices = {
        each.name: {
            "input": each.price.cache_miss,
            "output": each.price.output,
            "cacheRead": each.price.cache_hit,
            "cacheWrite": each.price.cache_miss,
        }
        for each in target.models
        if each.price
    }
    settings = {
        "modelPricing": {"overrides": prices},
        "modelPicker": {
            "options": [{"model": each.name, "description": PROVIDER} for each in target.models],
            "replaceBuiltInOptions": True,
        },
        # Auto mode relies on a check that only Anthropic's servers run.
        "permissions": {"disableAutoMode": "disable"},
    }
    return Setup(
        variables,
        key_variables=["ANTHROPIC_AUTH_TOKEN"],
        # `--settings` can't set prices, and so stays free for the user.
        arguments=["--managed-settings", one_line_json(settings)],
    )


TOOL = Tool(
    "claude",
    "Claude Code",
    install="npm install -g @anthropic-ai/claude-code",
    set_up=_set_up,
    diverting_variables=(
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_CUSTOM_HEADERS",
        "ANTHROPIC_UNIX_SOCKET",
        "ANTHROPIC_SMALL_FAST_MODEL",
        "CLAUDE_CODE_OAUTH_TOKEN",
        "CLAUDE_CODE_USE_ANTHROPIC_*",
        "CLAUDE_CODE_USE_BEDROCK",
        "CLAUDE_CODE_USE_FOUNDRY",
        "CLAUDE_CODE_USE_GATEWAY",
        "CLAUDE_CODE_USE_MANTLE",
        "CLAUDE_CODE_USE_VERTEX",
    ),
)
