"""`launch` passes on its terminal, signals and exit status. The tool is a fake one."""

import os
import pty
import re
import select
import shlex
import signal
import subprocess
import sys
import termios
from contextlib import suppress

import psutil
import pytest

from deepseek_asgi.testing import Reply
from tests.support.servers import COMMAND, TIMEOUT, eventually, need_program

pytestmark = pytest.mark.usefixtures("fake_tools", "upstream")

LAUNCH = [*COMMAND, "launch", "claude", "--store", "memory"]
CTRL_C, CTRL_Z, CTRL_BACKSLASH = "\x03", "\x1a", "\x1c"
# Makes its input the controlling terminal, and then becomes the command.
_LOGIN = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


class Session:
    """A command in a session of its own, with a terminal or with pipes."""

    def __init__(self, command, has_terminal):
        if has_terminal:
            self.terminal, theirs = pty.openpty()
            self._input = self._output = self.terminal
            self.popen = subprocess.Popen([sys.executable, "-c", _LOGIN, *command], stdin=theirs)
            os.close(theirs)
        else:
            self.terminal = None
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.popen = subprocess.Popen(
                command, **pipes, stderr=subprocess.STDOUT, start_new_session=True
            )
            self._input, self._output = self.popen.stdin.fileno(), self.popen.stdout.fileno()
        self._unread = ""

    def type(self, text):
        os.write(self._input, text.encode())

    def expect(self, pattern):
        """Return the output up to the end of the next match."""
        while not (match := re.search(pattern, self._unread)):
            assert select.select([self._output], [], [], TIMEOUT)[0], self._unread
            more = os.read(self._output, 65536)
            assert more, self._unread
            self._unread += more.decode()
        read, self._unread = self._unread[: match.end()], self._unread[match.end() :]
        return read

    def hang_up(self):
        os.close(self.terminal)
        self.terminal = None

    def close(self):
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.popen.pid).children(recursive=True):
                child.kill()
        with self.popen:
            self.popen.kill()
        if self.terminal is not None:
            self.hang_up()


@pytest.fixture
def start(stack):
    def start_session(command=LAUNCH, has_terminal=True):
        session = Session(command, has_terminal)
        stack.callback(session.close)
        if command is LAUNCH:
            session.expect("ready")
        return session

    return start_session


@pytest.fixture
def shell(start):
    """An interactive shell, in which the tool has been launched."""
    bash = need_program("bash")
    session = start(["env", "HISTFILE=", "PS1=prompt>", bash, "--norc", "--noediting", "-i"])
    session.type(f"{shlex.join(LAUNCH)}\n")
    session.expect("ready")
    return session


def times_caught(session, name):
    """Count a signal, which must have come once and must have left the gateway running."""
    output = session.expect(f"caught {name}")
    session.type("ask\n")
    output += session.expect("status 200")
    return output.count(f"caught {name}")


def test_the_tool_has_the_terminal_and_learns_of_its_size(start):
    session = start()
    session.type("blocked\ncatch SIGWINCH\n")
    session.expect(r"blocked 0\s+catching")
    termios.tcsetwinsize(session.terminal, (33, 111))
    assert times_caught(session, "SIGWINCH") == 1
    session.type("terminal\n")
    assert session.expect(r"terminal \w.*\r").endswith("terminal True True 111 33\r")


@pytest.mark.parametrize(("key", "name"), [(CTRL_C, "SIGINT"), (CTRL_BACKSLASH, "SIGQUIT")])
def test_a_key_signals_the_tool_once_and_leaves_the_gateway_running(key, name, start):
    session = start()
    session.type(f"catch {name}\n")
    session.expect("catching")
    for _ in range(3):
        session.type(key)
        assert times_caught(session, name) == 1
    session.type("leave 3\n")
    session.expect("3 requests")
    assert session.popen.wait(TIMEOUT) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who sent a signal")
@pytest.mark.parametrize(
    ("has_terminal", "send"), [(True, os.kill), (False, os.kill), (False, os.killpg)]
)
def test_a_signal_from_a_program_reaches_the_tool_once(has_terminal, send, start):
    names = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGWINCH", "SIGUSR1", "SIGTSTP"]
    session = start(has_terminal=has_terminal)
    session.type(f"catch {' '.join(names)}\n")
    session.expect("catching")
    for name in names:
        send(session.popen.pid, signal.Signals[name])
        assert times_caught(session, name) == 1


@pytest.mark.parametrize("has_terminal", [True, False])
def test_a_tool_that_a_signal_ends_gives_128_and_its_number(has_terminal, start):
    session = start(has_terminal=has_terminal)
    session.popen.terminate()
    session.expect("no requests")
    assert session.popen.wait(TIMEOUT) == 128 + signal.SIGTERM


def test_ctrl_c_that_kills_the_tool_stops_a_shells_loop(start):
    session = start([need_program("bash"), "-c", f"for run in 1 2; do {shlex.join(LAUNCH)}; done"])
    session.expect("ready")
    session.type("wait\n")
    session.expect("waiting")
    session.type(CTRL_C)
    session.expect("no requests")
    assert session.popen.wait(TIMEOUT) == -signal.SIGINT


def test_a_tool_that_exits_with_130_is_not_taken_for_a_killed_one(start):
    session = start()
    session.type("leave 130\n")
    session.expect("no requests")
    assert session.popen.wait(TIMEOUT) == 130


def test_closing_the_terminal_ends_the_tool(start):
    session = start()
    session.type("wait\n")
    session.expect("waiting")
    [tool] = psutil.Process(session.popen.pid).children()
    session.hang_up()
    assert session.popen.wait(TIMEOUT) == 128 + signal.SIGHUP
    assert not tool.is_running()


def test_the_terminal_is_mended_after_a_killed_tool(start):
    session = start()
    modes = termios.tcgetattr(session.terminal)
    session.type("die_in_raw_mode\n")
    session.expect("no requests")
    assert termios.tcgetattr(session.terminal) == modes
    assert session.popen.wait(TIMEOUT) == 128 + signal.SIGKILL


# A tool that reads keys itself gets no signal for Ctrl-Z, and stops itself.
@pytest.mark.parametrize("typed", [CTRL_Z, "kill SIGTSTP\n", "kill SIGSTOP\n"])
def test_a_stopped_tool_gives_the_shell_back_until_fg(typed, shell):
    [launcher] = psutil.Process(shell.popen.pid).children()
    [tool] = launcher.children()
    for _ in range(2):
        shell.type(typed)
        shell.expect(r"Stopped[\s\S]*prompt>")
        assert tool.status() == psutil.STATUS_STOPPED
        shell.type("fg\n")
        eventually(lambda: tool.status() != psutil.STATUS_STOPPED)
        shell.type("ask\n")
        shell.expect("status 200")
    shell.type("leave 5\n")
    shell.expect(r"2 requests[\s\S]*prompt>")
    shell.type("echo ended $?\n")
    assert shell.expect(r"ended \d+").endswith("ended 5")


def test_a_request_in_flight_does_not_outlast_the_tool_and_is_counted(start, upstream):
    upstream.script(Reply("Never ends", fault="stall"))
    session = start()
    session.type("ask\n")
    eventually(lambda: upstream.requests)
    session.popen.terminate()
    session.expect("1 request")
    assert session.popen.wait(TIMEOUT) == 128 + signal.SIGTERM
    eventually(lambda: upstream.requests[0].disconnected)
