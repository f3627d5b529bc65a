"""The command on each HTTP parser and event loop that uvicorn may find."""

import os
import re
import signal
from pathlib import Path

import psutil
import pytest

# The modules to hide, and the number of workers.
STACKS = [
    pytest.param(([], 1), id="httptools-uvloop-1"),
    pytest.param((["httptools", "uvloop"], 1), id="h11-asyncio-1"),
    pytest.param((["uvloop"], 2), id="httptools-asyncio-2"),
    pytest.param((["httptools"], 2), id="h11-uvloop-2"),
]


def start_up_code(folder, *, hidden=(), open_files=None, code=""):
    """Return a PYTHONPATH with which Python lacks modules, has limits, or first runs `code`."""
    lines = ["import resource, sys", f"sys.modules.update(dict.fromkeys({list(hidden)}))", code]
    if open_files:
        lines.append(f"resource.setrlimit(resource.RLIMIT_NOFILE, {open_files})")
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text("\n".join(lines))
    return os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))


def started_workers(pid):
    """Return how many of a process's children handle SIGTERM, as uvicorn does once it runs."""
    statuses = (
        Path(f"/proc/{each.pid}/status").read_text() for each in psutil.Process(pid).children()
    )
    masks = (int(re.search(r"SigCgt:\s*(\w+)", status)[1], 16) for status in statuses)
    return sum(mask >> (signal.SIGTERM - 1) & 1 for mask in masks)
