"""LiteLLM and Portkey: how each is installed, apart from our dependencies, and started."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.speed import KEEP_ALIVE_SECONDS, KEY, MODEL, ROOT, BenchmarkError
from benchmarks.speed.process import Command, Site

VERSIONS = {"litellm": "1.108.22", "portkey": "1.15.2"}
# With 1.19, Portkey answers every stream with a 500.
HONO_SERVER_VERSION = "1.13.8"
INSTALL_SECONDS = 1200

# LiteLLM fetches each of these at start unless it is told to use its own copy.
_LITELLM_DOWNLOADS = (
    *("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS"),
    *("BLOG_POSTS", "POLICY_TEMPLATES"),
)


def home_of(name: str) -> Path:
    return ROOT / ".venv-peers" / f"{name}-{VERSIONS[name]}"


def install(name: str) -> None:
    home = home_of(name)
    if (home / "installed").exists():
        return
    print(f"Installing {name} in {home.relative_to(ROOT)}", file=sys.stderr)
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    try:
        {"litellm": _install_litellm, "portkey": _install_portkey}[name](home)
    except (OSError, subprocess.SubprocessError) as error:
        raise BenchmarkError(f"Can't install {name}: {error}") from None
    (home / "installed").touch()


def _install_litellm(home: Path) -> None:
    _run(home, sys.executable, "-m", "venv", ".")
    _run(home, "bin/pip", "install", "--quiet", f"litellm[proxy]=={VERSIONS['litellm']}")


def _install_portkey(home: Path) -> None:
    package = {
        "private": True,
        "dependencies": {"@portkey-ai/gateway": VERSIONS["portkey"]},
        "overrides": {"@hono/node-server": HONO_SERVER_VERSION},
    }
    (home / "package.json").write_text(json.dumps(package))
    _run(home, "npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error")


def _run(folder: Path, *arguments: str) -> None:
    subprocess.run(arguments, cwd=folder, stdout=sys.stderr, check=True, timeout=INSTALL_SECONDS)


def litellm(site: Site) -> Command:
    route = {"model": f"deepseek/{MODEL}", "api_base": site.upstream_url, "api_key": KEY}
    settings = {
        "model_list": [{"model_name": MODEL, "litellm_params": route}],
        "litellm_settings": {"num_retries": 0},
        "general_settings": {"master_key": KEY},
    }
    config = site.folder / "litellm.yaml"
    config.write_text(json.dumps(settings))
    return Command(
        [
            *(home_of("litellm") / "bin/litellm", "--config", config),
            *("--host", "127.0.0.1", "--port", site.port, "--num_workers", 1),
            *("--keepalive_timeout", KEEP_ALIVE_SECONDS),
        ],
        variables={
            "LITELLM_TELEMETRY_DISABLED": "true",
            "LITELLM_LOG": "ERROR",
            "LITELLM_MODE": "PRODUCTION",
            **{f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_DOWNLOADS},
        },
    )


def portkey(site: Site) -> Command:
    script = home_of("portkey") / "node_modules/@portkey-ai/gateway/build/start-server.js"
    return Command(
        ["node", script, f"--port={site.port}", "--headless"],
        headers={
            # Its `deepseek` provider drops tools.
            "x-portkey-provider": "openai",
            "x-portkey-custom-host": site.upstream_url,
            "x-portkey-strict-open-ai-compliance": "false",
        },
    )
