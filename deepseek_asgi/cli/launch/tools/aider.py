"""aider, on the chat API."""

import json

from deepseek_asgi.cli.launch.models import Model
from deepseek_asgi.cli.launch.tools.base import KEY_VARIABLE, Setup, Target, Tool
from deepseek_asgi.formats.codec import JSON

# LiteLLM's provider for gateways. Unlike `openai`, it leaves the user's OPENAI_API_KEY alone.
_PROVIDER = "litellm_proxy"
_PROVIDERS_URL = "LITELLM_PROXY_API_BASE"
_PROVIDERS_KEY = "LITELLM_PROXY_API_KEY"
_URL_VARIABLE = "DEEPSEEK_GATEWAY_URL"
_OUR_VARIABLES = (_PROVIDERS_URL, _PROVIDERS_KEY, _URL_VARIABLE, KEY_VARIABLE)
SETTINGS = "aider-models.yml"
METADATA = "aider-metadata.json"
DOTENV = "aider.env"


def _set_up(target: Target) -> Setup:
    # aider lets each `.env` that it finds outrank its environment, and reads this one last.
    dotenv = [
        f"{_PROVIDERS_URL}=${{{_URL_VARIABLE}}}",
        f"{_PROVIDERS_KEY}=${{{KEY_VARIABLE}}}",
        *(f"{name}=" for name in target.secret_names if name not in _OUR_VARIABLES),
    ]
    metadata = {_name(each): _metadata(each) for each in target.models}
    settings = [_settings(each, target.base_url) for each in target.models]
    model = _name(target.model)
    return Setup(
        {
            _URL_VARIABLE: target.base_url,
            # The user's own --env-file replaces ours, and LiteLLM would then call OpenAI.
            _PROVIDERS_URL: target.base_url,
            # Otherwise LiteLLM downloads a table of prices at each start.
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        },
        key_variables=(KEY_VARIABLE, _PROVIDERS_KEY),
        arguments=[
            *("--model", model, "--weak-model", model, "--editor-model", model),
            *("--model-settings-file", str(target.folder / SETTINGS)),
            *("--model-metadata-file", str(target.folder / METADATA)),
            *("--env-file", str(target.folder / DOTENV)),
        ],
        files={
            # JSON is YAML too.
            SETTINGS: json.dumps(settings, indent=2),
            METADATA: json.dumps(metadata, indent=2),
            DOTENV: "\n".join(dotenv) + "\n",
        },
    )


def _name(model: Model) -> str:
    return f"{_PROVIDER}/{model.name}"


def _settings(model: Model, base_url: str) -> JSON:
    return {
        "name": _name(model),
        # For a model that it doesn't know, aider has whole files written anew.
        "edit_format": "diff",
        "editor_edit_format": "editor-diff",
        "use_repo_map": True,
        "use_temperature": False,
        "caches_by_default": True,
        "extra_params": {
            # This outranks any `.env`, even where ours is not the last to be read.
            "api_base": base_url,
            "max_tokens": model.output_cap,
            # Otherwise the gateway's totals would take it for OpenAI's SDK.
            "extra_headers": {"User-Agent": "aider"},
        },
    }


def _metadata(model: Model) -> JSON:
    metadata = {
        "litellm_provider": _PROVIDER,
        "mode": "chat",
        "max_input_tokens": model.context,
        "max_output_tokens": model.max_output,
        "supports_vision": model.sees_images,
    }
    if model.price:
        metadata |= {
            "input_cost_per_token": model.price.cache_miss / 1e6,
            "output_cost_per_token": model.price.output / 1e6,
            # aider and LiteLLM each have a name for this.
            "input_cost_per_token_cache_hit": model.price.cache_hit / 1e6,
            "cache_read_input_token_cost": model.price.cache_hit / 1e6,
        }
    return metadata


TOOL = Tool(
    "aider",
    "aider",
    install="python -m pip install aider-install && aider-install",
    set_up=_set_up,
)
