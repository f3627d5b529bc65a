"""The gateway's log, which goes to a file since the terminal is the tool's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import TextIO

from platformdirs import user_log_path

# A launch that finds a larger log rotates it. One old log is kept.
MAX_BYTES = 4 << 20


@contextmanager
def capturing_output() -> Iterator[TextIO]:
    """Send all that Python prints to the log, a hook's prints too. A child is not affected."""
    file = _open()
    try:
        with redirect_stdout(file), redirect_stderr(file):
            yield file
    finally:
        # A full disk must not cost the tool's exit status.
        with suppress(OSError):
            file.close()


def _open() -> TextIO:
    """Open the log to append lines. Without a place for it, the tool runs all the same."""
    path = user_log_path("deepseek-asgi", appauthor=False) / "launch.log"
    with suppress(OSError):
        if path.stat().st_size > MAX_BYTES:
            path.replace(path.with_suffix(".old.log"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        return open(path, "a", buffering=1, encoding="utf-8", errors="backslashreplace")
    except OSError:
        return open(os.devnull, "w", encoding="utf-8", errors="ignore")
