"""A coding agent edits a file through `launch`, though all its user's settings point elsewhere."""

import base64
import json
import math
import os
import re
import shlex
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from deepseek_asgi.formats.content import UNREADABLE
from deepseek_asgi.testing import Simulator
from tests.clients.agents import Agent, Outcome
from tests.clients.checks import expect
from tests.clients.installation import HERE, ROOT
from tests.clients.processes import (
    CALLER_KEY,
    FLASH,
    PRO,
    TIMEOUT_SECONDS,
    UPSTREAM_KEY,
    Failure,
    empty_folders,
    gateway,
    process_in,
)
from tests.support.judge import judge, rendered_prompt

CONTEXT = 1_048_576
PICTURE = (HERE / "drivers" / "snow.png").read_bytes()
# No tool knows these prices, and they are the same at every hour.
PRICES = {
    FLASH: {"cache_hit": 70, "cache_miss": 700, "output": 9000},
    PRO: {"cache_hit": 300, "cache_miss": 3000, "output": 50_000},
}
_PRICE_TABLE = {"DEEPSEEK_ASGI_PRICES": json.dumps({"as_of": "2026-01-01", "models": PRICES})}
_LAUNCH = [sys.executable, "-m", "deepseek_asgi", "launch"]


class Desk:
    """A user's home, working folder and environment."""

    def __init__(self, agent: Agent, home: Path, folder: Path, upstream: str, elsewhere: str):
        self.home, self.folder = home, folder
        self.users_files = {}
        dotenv = f"DEEPSEEK_API_KEY={UPSTREAM_KEY}\nLITELLM_PROXY_API_BASE=$ELSEWHERE\n"
        for name, text in {**agent.users_files, ".env": dotenv}.items():
            path = folder / name.replace("~", str(home))
            self.users_files[path] = text.replace("$ELSEWHERE", elsewhere)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self.users_files[path])
        (folder / "Ada.txt").write_text("Zürich\n", "utf-8")
        (folder / "snow.png").write_bytes(PICTURE)

        program = home / "bin" / agent.command
        program.parent.mkdir()
        program.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, agent.program))} "$@"\n')
        program.chmod(0o755)
        self.variables = {
            "PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}",
            "CLAUDE_CODE_TMPDIR": str(home),
            "DEEPSEEK_BASE_URL": upstream,
            **dict.fromkeys(["DEEPSEEK_API_KEY", "COPY_OF_THE_KEY"], UPSTREAM_KEY),
            **dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY"], "another-key"),
            **dict.fromkeys(["OPENAI_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY"], elsewhere),
            # The gateway's own upstream is on loopback here, and must get past the proxy.
            "NO_PROXY": urlsplit(upstream).netloc,
            **_PRICE_TABLE,
        }

    def run(self, command: Sequence[str]) -> tuple[str, str]:
        """Return what a command prints on stdout and on stderr."""
        with process_in(self.home, self.folder, command, self.variables, subprocess.PIPE) as child:
            try:
                output, errors = child.communicate(timeout=TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                # `launch` passes this on to the tool, which has a process group of its own.
                child.terminate()
                output, errors = child.communicate(timeout=TIMEOUT_SECONDS)
        if child.returncode:
            raise Failure(f"It exited with {child.returncode}:\n{output[-2000:]}{errors[-2000:]}")
        return output, errors


@contextmanager
def _stage(agent: Agent) -> Iterator[tuple[Simulator, Desk]]:
    if agent.name == "opencode" and not os.path.exists(agent.program[0]):
        raise Failure("package.json has opencode only for Linux.")
    with Simulator(judge=judge) as upstream, empty_folders() as folders, socket.socket() as closed:
        # It doesn't listen, so whatever is sent to this address fails.
        closed.bind(("127.0.0.1", 0))
        upstream.script(*agent.replies)
        elsewhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield upstream, Desk(agent, *folders, upstream.url, elsewhere)


def play_launched(agent: Agent) -> None:
    """On Flash, with the gateway that `launch` starts."""
    with _stage(agent) as (upstream, desk):
        output, errors = desk.run([*_LAUNCH, agent.command, "--", *agent.arguments])
        summary = re.search(
            r"(\d+) requests?, ([\d,]+) prompt .* (\d+) output tokens, cost ([\d.]+) USD.\n$",
            errors,
        )
        if summary is None:
            raise Failure(f"There are no totals at the end of:\n{errors}")
        requests, prompt, completion, cost = (
            float(figure.replace(",", "")) for figure in summary.groups()
        )
        expect("The requests in the totals", requests, len(agent.replies))
        price = PRICES[FLASH]
        priced = (prompt * price["cache_miss"] + completion * price["output"]) / 1e6
        _expect_cost("The cost in the totals", cost, priced)
        _check(agent, FLASH, upstream, desk, output, cost)


def play_pasted(agent: Agent) -> None:
    """On Pro, with `serve` and the command that `--print` prints."""
    with (
        _stage(agent) as (upstream, desk),
        gateway(upstream.url, settings=_PRICE_TABLE) as base_url,
    ):
        options = ["--print", "--model", PRO, "--port", str(urlsplit(base_url).port)]
        printed, _ = desk.run([*_LAUNCH, agent.command, *options, "--", *agent.arguments])
        desk.variables["DEEPSEEK_GATEWAY_KEY"] = CALLER_KEY
        output, _ = desk.run(["sh", "-c", printed])
        _check(agent, PRO, upstream, desk, output, cost=None)


def play_documented(agent: Agent) -> None:
    """On Flash, with `serve` and Codex's `config.toml` from the docs."""
    page = (ROOT / "docs" / "clients.md").read_text("utf-8")
    config = re.search(r"(?s)## Codex CLI.*?```toml\n(.*?)```", page)[1]
    with _stage(agent) as (upstream, desk), gateway(upstream.url) as base_url:
        desk.run([*_LAUNCH, "codex", "--print"])
        path = desk.home / ".codex" / "config.toml"
        desk.users_files[path] = config.replace("http://127.0.0.1:8000/v1", base_url)
        path.write_text(desk.users_files[path])
        desk.variables = {"PATH": desk.variables["PATH"], "DEEPSEEK_GATEWAY_KEY": CALLER_KEY}
        output, _ = desk.run(["codex", *agent.arguments])
        _check(agent, FLASH, upstream, desk, output, cost=None)


def play_own_env_file(agent: Agent) -> None:
    """On Flash, with an `--env-file` of the user's in place of the one that `launch` gives."""
    with _stage(agent) as (upstream, desk):
        (desk.folder / "my.env").write_text("MINE=1\n")
        desk.run([*_LAUNCH, agent.command, "--", "--env-file", "my.env", *agent.arguments])
        expect("The upstream's requests", len(upstream.requests), len(agent.replies))
        expect("The edited file", (desk.folder / "Ada.txt").read_text("utf-8"), "Oslo\n")
        environment = (desk.folder / "environment.txt").read_text().splitlines()
        expect("Whether the user's file was read", "MINE=1" in environment, True)


def ways_of(agent: Agent) -> dict[str, Callable[[Agent], None]]:
    """Return the agent's scenarios by name."""
    ways = {"launch": play_launched, "launch --print": play_pasted}
    if agent.name == "codex":
        ways["documented"] = play_documented
    if agent.name == "aider":
        ways["own --env-file"] = play_own_env_file
    return ways


def _check(
    agent: Agent, model: str, upstream: Simulator, desk: Desk, output: str, cost: float | None
) -> None:
    requests = list(upstream.requests)
    expect("The judge's refusals", [each.text for each in map(judge, requests) if each], [])
    expect("The models", [each.body["model"] for each in requests], [model] * len(agent.replies))
    expect("The edited file", (desk.folder / "Ada.txt").read_text("utf-8"), "Oslo\n")
    first_prompt = rendered_prompt(requests[0].path, requests[0].body)
    expect(f"Whether the prompt has {agent.edit_tool}", agent.edit_tool in first_prompt, True)
    caps = {each.body.get("max_tokens") or each.body.get("max_output_tokens") for each in requests}
    expect("The output caps", caps, {agent.output_cap})

    last = json.dumps(requests[-1].body, ensure_ascii=False)
    has_picture = base64.b64encode(PICTURE).decode() in last
    expect("Whether the model gets the picture", has_picture, model == FLASH)
    if agent.heeds_vision:
        expect("Whether the gateway had to take the picture out", UNREADABLE in last, False)

    environment = (desk.folder / "environment.txt").read_text()
    expect("Whether its commands see a PATH", "PATH=" in environment, True)
    expect("Whether its commands see DeepSeek's key", UPSTREAM_KEY in environment, False)
    files = {path: path.read_text() for path in desk.users_files}
    expect("The user's files", files, desk.users_files)

    outcome = Outcome(model, output, desk.home, partial(_launch_again, agent, model, desk))
    # Codex's figure has been rounded.
    expect("The context size", round(agent.read_context(outcome), -1), round(CONTEXT, -1))
    if agent.read_cost and cost is not None:
        _expect_cost("The tool's own figure for the cost", agent.read_cost(outcome), cost)


def _launch_again(agent: Agent, model: str, desk: Desk, *arguments: str) -> str:
    return desk.run([*_LAUNCH, agent.command, "--model", model, "--", *arguments])[0]


def _expect_cost(subject: str, actual: float, expected: float) -> None:
    if not math.isclose(actual, expected, rel_tol=0.01):
        expect(subject, actual, expected)
