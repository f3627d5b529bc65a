"""The coding agents that `launch` starts: how each edits a file, and what it shows of its set-up.

Each is asked to move Ada to Oslo, to look at a picture, and to print its environment.
"""

import json
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from deepseek_asgi.testing import Reply, ToolCall
from tests.clients.installation import AIDER_VENV, NODE_MODULES

TASK = "Move Ada to Oslo."
DONE = "She has moved."
_ARCHITECTURE = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())


class Outcome(NamedTuple):
    """What a run has left behind."""

    model: str
    output: str
    home: Path
    # Launches the tool again with other arguments, and returns its output.
    launch: Callable[..., str]


class Agent(NamedTuple):
    name: str
    api: str
    # Its name on the PATH, and the installed program that this stands for.
    command: str
    program: Sequence[str | Path]
    arguments: Sequence[str]
    # The user's own files, all of which name the provider at $ELSEWHERE. `~` is the home folder.
    users_files: Mapping[str, str]
    # The name of a tool, or words of the prompt, by which the model knows how to edit.
    edit_tool: str
    replies: Sequence[Reply]
    output_cap: int | None
    read_context: Callable[[Outcome], int]
    # Its own figure for the cost, if it has one.
    read_cost: Callable[[Outcome], float] | None
    # Whether it can be told that a model has no vision.
    heeds_vision: bool = True


def _calls(*calls: ToolCall) -> list[Reply]:
    return [*(Reply(tool_calls=[call]) for call in calls), Reply(DONE)]


def _custom_call(name: str, text: str) -> Reply:
    """A Responses stream with a call of a custom tool. The simulator writes only function calls."""
    call = {"type": "custom_tool_call", "id": "item", "call_id": "call_00_a", "name": name}
    done = call | {"input": text, "status": "completed"}
    response = {"id": "response", "object": "response", "status": "in_progress", "output": []}
    usage = {"input_tokens": 1000, "output_tokens": 10, "total_tokens": 1010}
    events = {
        "created": {"response": response},
        "output_item.added": {"output_index": 0, "item": call | {"input": ""}},
        "custom_tool_call_input.delta": {"output_index": 0, "item_id": "item", "delta": text},
        "custom_tool_call_input.done": {"output_index": 0, "item_id": "item", "input": text},
        "output_item.done": {"output_index": 0, "item": done},
        "completed": {
            "response": response | {"status": "completed", "output": [done], "usage": usage}
        },
    }
    frames = [
        f"data: {json.dumps({'type': f'response.{kind}', 'sequence_number': number, **fields})}\n\n"
        for number, (kind, fields) in enumerate(events.items())
    ]
    return Reply(body="".join(frames).encode())


def _json_lines(text: str) -> list[dict]:
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def _number_after(pattern: str, text: str) -> float:
    found = re.search(rf"{pattern}\s*([\d,.]*\d)", text)
    return float(found[1].replace(",", "")) if found else 0


def _codex_context(outcome: Outcome) -> int:
    [transcript] = outcome.home.glob(".codex/sessions/**/*.jsonl")
    # Codex keeps a twentieth in reserve.
    return round(_number_after('"model_context_window":', transcript.read_text()) / 0.95)


def _opencode_context(outcome: Outcome) -> int:
    listing = outcome.launch("models", "--verbose")
    return int(_number_after(rf'(?s)/{outcome.model}\n.*?"context":', listing))


def _opencode_cost(outcome: Outcome) -> float:
    events = _json_lines(outcome.output)
    return sum(event["part"]["cost"] for event in events if event["type"] == "step_finish")


def _aider_context(outcome: Outcome) -> int:
    found = re.search(r"([\d,]+) tokens max context window", outcome.output)
    return int(found[1].replace(",", "")) if found else 0


CLAUDE_CODE = Agent(
    "claude-code",
    "messages",
    "claude",
    ["node", NODE_MODULES / "@anthropic-ai" / "claude-code" / "cli-wrapper.cjs"],
    ["-p", TASK, "--output-format", "json", "--allowedTools", "Edit,Bash"],
    {
        "~/.claude/settings.json": json.dumps(
            {
                "model": "sonnet",
                "apiKeyHelper": "echo another-key",
                "env": {
                    "ANTHROPIC_BASE_URL": "$ELSEWHERE",
                    "ANTHROPIC_AUTH_TOKEN": "another-key",
                    "ANTHROPIC_MODEL": "claude-sonnet-4-6",
                },
            }
        )
    },
    edit_tool='"name": "Edit"',
    replies=_calls(
        ToolCall("Read", {"file_path": "Ada.txt"}),
        ToolCall("Edit", {"file_path": "Ada.txt", "old_string": "Zürich", "new_string": "Oslo"}),
        ToolCall("Read", {"file_path": "snow.png"}),
        ToolCall("Bash", {"command": "env > environment.txt"}),
    ),
    output_cap=128_000,
    read_context=lambda outcome: int(_number_after('"contextWindow":', outcome.output)),
    read_cost=lambda outcome: _number_after('"total_cost_usd":', outcome.output),
    heeds_vision=False,
)

_PATCH = "*** Begin Patch\n*** Update File: Ada.txt\n@@\n-Zürich\n+Oslo\n*** End Patch\n"
CODEX = Agent(
    "codex",
    "responses",
    "codex",
    [NODE_MODULES / ".bin" / "codex"],
    [
        *("exec", TASK, "--strict-config", "--skip-git-repo-check"),
        *("--sandbox", "workspace-write", "--image", "snow.png"),
    ],
    {
        "~/.codex/config.toml": (
            'model = "gpt-6-sol"\nmodel_provider = "other"\nmodel_context_window = 100000\n'
            '[model_providers.other]\nname = "other"\nbase_url = "$ELSEWHERE"\n'
            "[analytics]\nenabled = false\n[features]\nplugins = false\n"
        ),
        "~/.codex/auth.json": '{"OPENAI_API_KEY": "another-key"}',
    },
    edit_tool='"name": "apply_patch"',
    replies=[
        _custom_call("apply_patch", _PATCH),
        *_calls(ToolCall("exec_command", {"cmd": "env > environment.txt"})),
    ],
    output_cap=None,
    read_context=_codex_context,
    read_cost=None,
)

OPENCODE = Agent(
    "opencode",
    "chat",
    "opencode",
    [NODE_MODULES / f"opencode-linux-{_ARCHITECTURE}" / "bin" / "opencode"],
    # With a title, it makes no request for one.
    ["run", TASK, "--title", "Ada", "--format", "json", "--file", "snow.png"],
    {
        "~/.config/opencode/opencode.json": json.dumps(
            {
                "$schema": "https://opencode.ai/config.json",
                "autoupdate": False,
                "model": "other/m",
                "agent": {"build": {"model": "other/m"}},
                "provider": {"other": {"options": {"baseURL": "$ELSEWHERE"}, "models": {"m": {}}}},
            }
        )
    },
    edit_tool='"name": "edit"',
    replies=_calls(
        ToolCall("read", {"filePath": "Ada.txt"}),
        ToolCall("edit", {"filePath": "Ada.txt", "oldString": "Zürich", "newString": "Oslo"}),
        ToolCall("bash", {"command": "env > environment.txt", "description": "Print it"}),
    ),
    output_cap=128_000,
    read_context=_opencode_context,
    read_cost=_opencode_cost,
)

AIDER = Agent(
    "aider",
    "chat",
    "aider",
    [AIDER_VENV / "bin" / "aider"],
    [
        *("--message", TASK, "--load", "commands", "--yes-always", "--no-git", "--no-pretty"),
        # It counts a streamed answer's tokens itself, and so differently.
        *("--no-stream", "Ada.txt", "snow.png"),
    ],
    {
        "~/.aider.conf.yml": (
            "model: gpt-4o\nweak-model: gpt-4o-mini\nopenai-api-base: $ELSEWHERE\n"
            "check-update: false\nanalytics: false\nshow-release-notes: false\n"
        ),
        "commands": "/tokens\n/run env > environment.txt\n",
    },
    edit_tool="<<<<<<< SEARCH",
    replies=[Reply("Ada.txt\n```\n<<<<<<< SEARCH\nZürich\n=======\nOslo\n>>>>>>> REPLACE\n```\n")],
    output_cap=128_000,
    read_context=_aider_context,
    read_cost=lambda outcome: _number_after(r"Cost: \$", outcome.output),
)

AGENTS = (CLAUDE_CODE, CODEX, OPENCODE, AIDER)
