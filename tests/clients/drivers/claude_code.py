import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from ..installation import NODE_MODULES
from . import task
from .task import NEXT_QUESTION, QUESTION, Forecast

# Install scripts are off, so `.bin/claude` is a stub. This finds the platform's binary.
CLAUDE = ["node", NODE_MODULES / "@anthropic-ai" / "claude-code" / "cli-wrapper.cjs"]
PICTURE = Path(__file__).with_name("snow.png")

environment = {
    "PATH": os.environ["PATH"],
    "HOME": os.environ["HOME"],
    "CLAUDE_CODE_TMPDIR": os.environ["HOME"],
    "ANTHROPIC_BASE_URL": task.BASE_URL.removesuffix("/v1"),
    "ANTHROPIC_AUTH_TOKEN": task.API_KEY,
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
}
# Left to itself it asks for a `claude-*` model, which means Flash. The reply must then have
# another name than the upstream's, or the thinking is dropped on resume.
if task.MODEL != "deepseek-flash":
    environment["ANTHROPIC_MODEL"] = task.MODEL


def run_claude(*options, prompt=QUESTION):
    """The events that Claude Code printed. The last has the turn's result."""
    command = [*CLAUDE, "--output-format", "stream-json", "--verbose", *options, "-p", prompt]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE)
    events = [json.loads(line) for line in done.stdout.splitlines()]
    if not events or events[-1]["type"] != "result":
        # Claude Code itself went wrong, and has said why on stderr.
        sys.exit(done.stdout.decode() or done.returncode)
    if events[-1]["is_error"]:
        raise RuntimeError(events[-1]["result"])
    return events


def ask(*options, prompt=QUESTION):
    return run_claude(*options, prompt=prompt)[-1]["result"]


def stream():
    events = run_claude("--include-partial-messages")
    deltas = [each["event"].get("delta", {}) for each in events if each["type"] == "stream_event"]
    return [delta["text"] for delta in deltas if "text" in delta]


def answer():
    return ask()


def two_retries():
    """Its usual ten take three minutes."""
    environment["CLAUDE_CODE_MAX_RETRIES"] = "2"
    return ask()


def tools():
    for name, text in (task.CITIES | task.WEATHER).items():
        Path(f"{name}.txt").write_text(text, "utf-8")
    return ask("--permission-mode", "acceptEdits")


def edit():
    return {"answer": tools(), "file": Path("Ada.txt").read_text("utf-8")}


def resume():
    first = tools()
    return [first, ask("--permission-mode", "acceptEdits", "--continue", prompt=NEXT_QUESTION)]


def image():
    shutil.copy(PICTURE, ".")
    return ask()


def search():
    return ask("--allowedTools", "WebSearch")


def structured():
    events = run_claude("--json-schema", json.dumps(Forecast.model_json_schema()))
    return events[-1]["structured_output"]


task.run(stream, answer, two_retries, tools, edit, resume, image, search, structured)
