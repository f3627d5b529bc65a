"""Codex CLI, on the Responses API.

Codex gives a model that its catalogue lacks no `apply_patch`, and a quarter of DeepSeek's context.
So it gets a catalogue of ours. An entry must hold a system prompt, which is taken from Codex's own.
"""

import json
import re
import subprocess
from tempfile import TemporaryDirectory

import msgspec
from msgspec import Struct

from deepseek_asgi.cli.launch.models import DEFAULT_EFFORT, EFFORTS, Model
from deepseek_asgi.cli.launch.tools.base import (
    KEY_VARIABLE,
    PROVIDER,
    Setup,
    Target,
    Tool,
    one_line_json,
)
from deepseek_asgi.formats.codec import JSON

CATALOGUE = "codex-models.json"
COMMAND_SECONDS = 10

# The model's name, and the advice to use a tool that only OpenAI's servers have.
_ONLY_FOR_GPT = re.compile(r" based on GPT-[\d.]*\d|^.*multi_tool_use.*\n", re.MULTILINE)
_FALLBACK_PROMPT = (
    "You are a coding agent in the user's terminal. Read the code before you change it, edit "
    "files with apply_patch, and check your work by running it. Leave unrelated changes alone. "
    "Go on until the task is done, and then say briefly what you did."
)


class _Entry(Struct):
    base_instructions: str = ""
    # Set for models that call tools by writing code. Their prompts are of no use here.
    tool_mode: str | None = None


class _Catalogue(Struct):
    models: list[_Entry]


def _set_up(target: Target) -> Setup:
    prompt = _installed_prompt(target)
    entries = [
        _entry(model, priority, prompt or _FALLBACK_PROMPT)
        for priority, model in enumerate(target.models)
    ]
    provider = f"model_providers.{PROVIDER}"
    settings = {
        "model": target.model.name,
        "model_provider": PROVIDER,
        "model_catalog_json": str(target.folder / CATALOGUE),
        # The user's own config may have these for another model.
        "review_model": target.model.name,
        "model_context_window": target.model.context,
        f"{provider}.name": PROVIDER,
        f"{provider}.base_url": target.base_url,
        f"{provider}.env_key": KEY_VARIABLE,
        f"{provider}.wire_api": "responses",
    }
    arguments = []
    for name, value in settings.items():
        # A JSON string or number is also one in TOML.
        arguments += ["-c", f"{name}={one_line_json(value)}"]
    warning = "`codex debug models` gave no system prompt to reuse, so Codex gets a brief one."
    return Setup(
        arguments=arguments,
        files={CATALOGUE: json.dumps({"models": entries}, indent=2)},
        warning=None if prompt else warning,
    )


def _entry(model: Model, priority: int, prompt: str) -> JSON:
    return {
        "slug": model.name,
        "display_name": model.name,
        "priority": priority,
        "visibility": "list",
        "supported_in_api": True,
        "base_instructions": prompt,
        "context_window": model.context,
        "input_modalities": ["text", "image"] if model.sees_images else ["text"],
        "apply_patch_tool_type": "freeform",
        "shell_type": "unified_exec",
        "default_reasoning_level": DEFAULT_EFFORT,
        "supported_reasoning_levels": [
            {"effort": effort, "description": f"Thinks at {effort} effort"} for effort in EFFORTS
        ],
        "include_skills_usage_instructions": True,
        "support_verbosity": False,
        "truncation_policy": {"mode": "tokens", "limit": 10_000},
        "experimental_supported_tools": [],
    }


def _installed_prompt(target: Target) -> str | None:
    """Return the installed Codex's system prompt for a model that calls tools as DeepSeek does."""
    try:
        # With a home of its own, it neither reads nor changes the user's.
        with TemporaryDirectory() as home:
            done = subprocess.run(
                [TOOL.command, "debug", "models", "--bundled"],
                env={**target.inherited, "CODEX_HOME": home},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=COMMAND_SECONDS,
            )
        entries = msgspec.json.decode(done.stdout, type=_Catalogue).models
    except (OSError, subprocess.TimeoutExpired, msgspec.DecodeError):
        return None
    for entry in entries:
        if entry.base_instructions and not entry.tool_mode:
            return _ONLY_FOR_GPT.sub("", entry.base_instructions)
    return None


TOOL = Tool("codex", "Codex CLI", install="npm install -g @openai/codex", set_up=_set_up)
