"""The simulator as a process. It does what each prompt says, and writes its port to a file."""

import signal
import sys
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.soak.questions import Script
from benchmarks.soak.replies import with_fault
from deepseek_asgi.testing import Reply, Simulator
from deepseek_asgi.testing.script import Received


class Performer:
    def __init__(self) -> None:
        self._already_hit: set[int] = set()

    def __call__(self, request: Received) -> Reply:
        history = _history(request.body)
        script = msgspec.json.decode(history[-1], type=Script)
        choice = request.body.get("seed", 0)
        fault = script.fault if choice == script.choices - 1 else None
        if fault and script.once:
            fault = None if script.ticket in self._already_hit else fault
            self._already_hit.add(script.ticket)
        reply = Reply(
            script.text(history, choice),
            reasoning=script.reasoning(),
            pace=script.pace,
            delay=0 if request.body.get("stream") else script.pace * script.words,
        )
        return with_fault(reply, fault, script, request)


def _history(body: dict[str, Any]) -> list[str]:
    items = body.get("messages") or body["input"]
    contents = [items] if isinstance(items, str) else [i["content"] for i in items if "role" in i]
    return [
        content if isinstance(content, str) else "".join(part["text"] for part in content)
        for content in contents
    ]


if __name__ == "__main__":
    with Simulator(answer=Performer(), keep=0) as simulator:
        Path(sys.argv[1]).write_text(simulator.url.rpartition(":")[2])
        signal.pause()
