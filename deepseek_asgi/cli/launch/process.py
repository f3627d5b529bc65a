"""Runs the tool as if the shell had started it: with its terminal, signals and exit status.

With a terminal, the tool stays in our process group. The shell then treats both as one job, and
the terminal signals the tool itself. Without one, the tool gets a group of its own, so that a
signal reaches it exactly once, whether it was sent to us or to our group.

Signals are blocked and waited for. So none can stop the gateway, and we learn who sent each.
"""

import os
import signal
import termios
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from signal import (
    SIGCHLD,
    SIGCONT,
    SIGHUP,
    SIGINT,
    SIGQUIT,
    SIGTERM,
    SIGTSTP,
    SIGUSR1,
    SIGUSR2,
    SIGWINCH,
)

_ENDING = frozenset({SIGINT, SIGQUIT, SIGTERM, SIGHUP})
# A terminal sends these to the whole job. Its SIGHUP goes only to the session's leader.
_FROM_TERMINAL = frozenset({SIGINT, SIGQUIT, SIGTSTP, SIGWINCH})
_HELD = _ENDING | _FROM_TERMINAL | {SIGUSR1, SIGUSR2, SIGCONT, SIGCHLD}
# Python ignores these, and a child would inherit that.
_RESTORED = (signal.SIGPIPE, signal.SIGXFSZ)


@contextmanager
def holding_signals() -> Iterator[None]:
    """Block the signals. Enter this before any thread starts, so that each inherits it."""
    # Without a handler, macOS discards this signal even while it is blocked.
    previous_handler = signal.signal(SIGCHLD, lambda number, frame: None)
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _HELD)
    try:
        yield
    finally:
        # These were meant for the tool, as is the last of several Ctrl-Cs.
        for number in signal.sigpending() & _HELD:
            signal.sigwait([number])
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        signal.signal(SIGCHLD, previous_handler)


def run(command: list[str], variables: Mapping[str, str]) -> int:
    """Run a program within `holding_signals`, and return its status, or -n if signal n ended it."""
    for number in signal.sigpending() & _ENDING:
        if signal.getsignal(number) != signal.SIG_IGN:
            # The user gave up while the gateway was starting.
            return -int(number)
    spawn = partial(
        os.posix_spawn, command[0], command, variables, setsigmask=(), setsigdef=_RESTORED
    )
    with _controlling_terminal() as terminal:
        if terminal is None:
            status = _wait(spawn(setpgroup=0), has_terminal=False)
        else:
            modes = termios.tcgetattr(terminal)
            status = _wait(spawn(), has_terminal=True)
            # A shell resets the terminal after a killed program, but it will see us exit normally.
            with suppress(OSError, termios.error):
                if os.WIFSIGNALED(status) and os.tcgetpgrp(terminal) == os.getpgrp():
                    termios.tcsetattr(terminal, termios.TCSANOW, modes)
    return os.waitstatus_to_exitcode(status)


def pass_on(status: int) -> int:
    """Return the status of `run` as a shell would. If SIGINT ended the tool, die of that too."""
    if status == -SIGINT:
        # A shell takes any exit status to mean that Ctrl-C was handled, and goes on with its loop.
        signal.signal(SIGINT, signal.SIG_DFL)
        signal.raise_signal(SIGINT)
    return 128 - status if status < 0 else status


@contextmanager
def _controlling_terminal() -> Iterator[int | None]:
    try:
        terminal = os.open(os.ctermid(), os.O_RDWR)
    except OSError:
        terminal = None
    try:
        yield terminal
    finally:
        if terminal is not None:
            os.close(terminal)


def _wait(pid: int, has_terminal: bool) -> int:
    """Pass signals on until the tool ends, and return its wait status."""
    send = os.kill if has_terminal else os.killpg
    while True:
        number, is_from_terminal = _next_signal()
        if number != SIGCHLD:
            if not (has_terminal and is_from_terminal):
                with suppress(ProcessLookupError, PermissionError):
                    send(pid, number)
            continue
        changed, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
        if changed and not os.WIFSTOPPED(status):
            return status
        if changed and has_terminal:
            _suspend()


def _next_signal() -> tuple[int, bool]:
    """Wait for a signal. Return it, and whether a terminal would have sent it to the tool too."""
    if not hasattr(signal, "sigwaitinfo"):  # pragma: no cover (macOS only)
        # macOS doesn't tell the sender, and the terminal is by far the likeliest.
        number = signal.sigwait(_HELD)
        return number, number in _FROM_TERMINAL
    info = signal.sigwaitinfo(_HELD)
    is_from_kernel = info.si_code > 0
    return info.si_signo, is_from_kernel and info.si_signo in _FROM_TERMINAL


def _suspend() -> None:
    """Stop as the tool has, so that the shell takes the terminal back. `fg` continues both."""
    signal.raise_signal(SIGTSTP)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGTSTP])
    signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTSTP])
