"""Stands in for a coding agent. It does what each line of its input says, and prints the result."""

import io
import json
import os
import select
import signal
import sys
import termios
import time
import tty
import urllib.error
import urllib.request
from pathlib import Path

# Unbuffered, so that `select` sees every line that has not been read.
STDIN = io.FileIO(0, closefd=False)
# Waits are short, since Python runs no handler for a signal that comes just as one begins.
WAIT_SECONDS = 0.05
CATALOGUE = {
    "models": [
        {"base_instructions": "Write code to call tools.", "tool_mode": "code_mode_only"},
        {"base_instructions": "You are an agent based on GPT-5.5. Work.\n- Use multi_tool_use.\n"},
    ]
}


def say(*words):
    # One write, since a signal's handler may come in the midst of another.
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def report():
    paths = [Path(each.partition("=")[2].strip('"') or each) for each in sys.argv[1:]]
    files = {path.name: path.read_text() for path in paths if os.path.isfile(path)}
    seen = {"arguments": sys.argv[1:], "variables": dict(os.environ), "files": files}
    Path("report.json").write_text(json.dumps(seen))


def ask(key=None, route="messages"):
    body = {"model": os.environ["ANTHROPIC_MODEL"], "messages": [{"role": "user", "content": "Hi"}]}
    if route == "messages":
        body["max_tokens"] = 10
    request = urllib.request.Request(
        f"{os.environ['ANTHROPIC_BASE_URL']}/v1/{route}",
        json.dumps(body).encode(),
        {"authorization": f"Bearer {key or os.environ['ANTHROPIC_AUTH_TOKEN']}"},
    )
    try:
        say("status", urllib.request.urlopen(request).status)
    except urllib.error.HTTPError as error:
        say("status", error.code)


def count():
    ask(route="messages/count_tokens")


def catch(*names):
    for name in names:
        signal.signal(signal.Signals[name], lambda number, _, name=name: say("caught", name))
    say("catching")


def kill(name):
    os.kill(os.getpid(), signal.Signals[name])


def terminal():
    size = os.get_terminal_size()
    is_foreground = os.tcgetpgrp(0) == os.getpgrp()
    say("terminal", all(map(os.isatty, (0, 1, 2))), is_foreground, size.columns, size.lines)


def die_in_raw_mode():
    tty.setraw(0, termios.TCSANOW)
    kill("SIGKILL")


def blocked():
    say("blocked", len(signal.pthread_sigmask(signal.SIG_BLOCK, [])))


def wait():
    say("waiting")
    while True:
        time.sleep(WAIT_SECONDS)


def leave(status):
    sys.exit(int(status))


def read_line():
    while not select.select([STDIN], [], [], WAIT_SECONDS)[0]:
        pass
    return STDIN.readline().decode()


def main():
    if sys.argv[1:3] == ["debug", "models"]:
        say(os.environ.get("FAKE_CATALOGUE", json.dumps(CATALOGUE)))
        return
    report()
    say("ready")
    while line := read_line():
        action, *words = line.split()
        globals()[action](*words)


if __name__ == "__main__":
    main()
