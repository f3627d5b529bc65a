import json
import os
import subprocess
import sys
from pathlib import Path
from string import Template

from ..installation import NODE_MODULES
from . import task
from .task import NEXT_QUESTION, QUESTION, Forecast

# Its built-in provider uses WebSocket and compacts remotely. One of the user's own does neither.
settings = "codex_built_in.toml" if task.API == "websocket" else "codex.toml"
template = Template(Path(__file__).with_name(settings).read_text())
if task.API == "websocket":
    os.environ["CODEX_API_KEY"] = task.API_KEY
config = Path.home() / ".codex" / "config.toml"
config.parent.mkdir()
config.write_text(template.substitute(MODEL=task.MODEL, BASE_URL=task.BASE_URL))


def run_codex(*options, prompt=QUESTION):
    """The events that Codex printed."""
    command = [NODE_MODULES / ".bin" / "codex", "exec", "--strict-config", "--skip-git-repo-check"]
    done = subprocess.run([*command, "--json", *options, prompt], stdout=subprocess.PIPE)
    events = [json.loads(line) for line in done.stdout.splitlines()]
    if done.returncode:
        reasons = [event["error"]["message"] for event in events if event["type"] == "turn.failed"]
        if reasons:
            raise RuntimeError(reasons[0])
        # Without a failed turn, Codex itself went wrong, and has said why on stderr.
        sys.exit(done.stdout.decode())
    return events


def codex_exec(*options, prompt=QUESTION):
    return messages_in(run_codex(*options, prompt=prompt))


def messages_in(events):
    items = [event["item"] for event in events if event["type"] == "item.completed"]
    return [item["text"] for item in items if item["type"] == "agent_message"]


def stream():
    return codex_exec()


def tools():
    for name, text in (task.CITIES | task.WEATHER).items():
        Path(f"{name}.txt").write_text(text, "utf-8")
    [answer] = codex_exec()
    return answer


def follow_up():
    first = tools()
    sandbox = ("-c", "sandbox_mode=workspace-write")
    [second] = codex_exec("resume", "--last", *sandbox, prompt=NEXT_QUESTION)
    return [first, second]


def compaction():
    first = tools()
    # Codex's own prompt is over this, so it compacts before it asks.
    limit = ("-c", "model_auto_compact_token_limit=3000")
    [second] = codex_exec(*limit, "resume", "--last", prompt=NEXT_QUESTION)
    return [first, second]


def write_file():
    events = run_codex("--sandbox", "workspace-write")
    return {
        "messages": [text.strip() for text in messages_in(events)],
        "files": {file.name: file.read_text() for file in Path().glob("*.txt")},
        "markup": [event for event in events if "DSML" in json.dumps(event)],
    }


def structured():
    schema = Forecast.model_json_schema() | {"additionalProperties": False}
    Path("schema.json").write_text(json.dumps(schema))
    [answer] = codex_exec("--output-schema", "schema.json")
    return json.loads(answer)


task.run(stream, tools, follow_up, compaction, write_file, structured)
