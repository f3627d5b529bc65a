"""Starts programs. Most of the command's start is imports, so it is forked where that is the same.

With EXHAUSTIVE=1 and under coverage, it is always a new interpreter.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from tests.support.effort import IS_EXHAUSTIVE

COMMAND = [sys.executable, "-m", "deepseek_asgi"]
# Runs the command that follows in a session of its own. Not every system has `setsid`.
IN_NEW_SESSION = [
    *(sys.executable, "-S", "-c"),
    "import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])",
]
MAY_FORK = sys.platform == "linux" and not (IS_EXHAUSTIVE or os.getenv("COVERAGE_PROCESS_CONFIG"))


def _interpreter_settings(environment):
    """The variables that Python reads as it starts, less those that every test sets alike."""
    names = environment.keys() - {"PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE"}
    return {name: environment[name] for name in names if name.startswith("PYTHON")}


_USUAL_SETTINGS = _interpreter_settings(os.environ)


def start(command, files, cwd=None, environment=os.environ):
    """Return a `Popen` or its like. `files` are the paths of its input, output and errors."""
    command = list(map(str, command))
    for output in files[1:]:
        Path(output).write_bytes(b"")
    is_usual = _interpreter_settings(environment) == _USUAL_SETTINGS
    if MAY_FORK and is_usual and command[: len(COMMAND)] == COMMAND:
        request = {
            "arguments": command[len(COMMAND) :],
            "files": list(map(os.path.abspath, files)),
            "cwd": os.path.abspath(cwd or "."),
            "environment": dict(environment),
        }
        return _Fork(_fork_server(), request)
    with ExitStack() as stack:
        stdin = stack.enter_context(open(files[0], "rb"))
        stdout, stderr = (stack.enter_context(open(path, "ab")) for path in files[1:])
        return subprocess.Popen(
            command, stdin=stdin, stdout=stdout, stderr=stderr, cwd=cwd, env=environment
        )


def stop_fork_server():
    if _fork_server.cache_info().currsize:
        _fork_server().close()
        _fork_server.cache_clear()


class _ForkServer:
    """Our end of `fork_server.py`."""

    def __init__(self):
        self._lock = threading.Lock()
        self._popen = subprocess.Popen(
            [sys.executable, "-m", "tests.support.fork_server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parents[2],
        )

    def ask(self, request):
        with self._lock:
            print(json.dumps(request), file=self._popen.stdin, flush=True)
            return json.loads(self._popen.stdout.readline())

    def close(self):
        self._popen.communicate()


_fork_server = cache(_ForkServer)


class _Fork:
    """As much of `Popen` as the tests use, for a child of the fork server."""

    def __init__(self, server, request):
        self._server = server
        self.args = request["arguments"]
        self.pid = server.ask(request)
        self.returncode = None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._server.ask(self.pid)
        return self.returncode

    def wait(self, timeout):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.02)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
