"""The gateway and the drivers as processes. Neither sees the user's keys, proxies or settings."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

from tests.clients.installation import ROOT, VENV

FLASH, PRO = "deepseek-flash", "deepseek-v4-pro"
CALLER_KEY = "key-of-the-caller"
UPSTREAM_KEY = "key-of-the-gateway"
TIMEOUT_SECONDS = 120

# Codex and Claude Code have their switches in drivers/. The others have nothing to turn off.
_NO_CALLING_HOME = {
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class Failure(Exception):
    """Why a scenario did not pass."""


class Raised(NamedTuple):
    """The error that a client gave its user: the names of its classes, and its text."""

    classes: list[str]
    message: str


@contextmanager
def gateway(upstream_url: str, *flags: str, settings: Mapping[str, str] = {}) -> Iterator[str]:
    """Run `deepseek-asgi serve` and give its base URL."""
    command = [sys.executable, "-m", "deepseek_asgi", "serve", "--store", "memory", "--port", "0"]
    variables = {
        "DEEPSEEK_API_KEY": UPSTREAM_KEY,
        "DEEPSEEK_BASE_URL": upstream_url,
        "DEEPSEEK_ASGI_KEYS": f"clients:{CALLER_KEY}",
        "DEEPSEEK_ASGI_ALIASES": json.dumps({f"gpt-{model}": model for model in (FLASH, PRO)}),
        **settings,
    }
    with TemporaryFile("a+") as log, _process([*command, *flags], variables, stderr=log) as server:
        watchdog = threading.Timer(TIMEOUT_SECONDS, server.kill)
        watchdog.daemon = True
        watchdog.start()
        banner = next((line for line in server.stdout if line.startswith("Base URL")), None)
        watchdog.cancel()
        if banner is None:
            log.seek(0)
            sys.exit(f"{log.read()}The gateway did not start.")
        yield banner.split()[-1]
        log.seek(0)
        if "Traceback" in (text := log.read()):
            sys.exit(f"{text}The gateway logged an exception.")


def run_driver(command: Sequence[str | Path], base_url: str, model: str = FLASH) -> object:
    """What the client gave the driver: a result, or `Raised`."""
    variables = {"BASE_URL": base_url, "API_KEY": CALLER_KEY, "MODEL": model, **_NO_CALLING_HOME}
    with _process(command, variables, stderr=subprocess.PIPE) as driver:
        try:
            output, errors = driver.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise Failure(f"The client did not finish in {TIMEOUT_SECONDS} seconds.") from None
    if driver.returncode:
        raise Failure(f"The client exited with {driver.returncode}:\n{errors[-3000:].rstrip()}")
    try:
        printed = json.loads(output)
    except ValueError:
        raise Failure(f"The client printed something other than JSON: {output!r}") from None
    return Raised(**printed["raised"]) if "raised" in printed else printed["result"]


@contextmanager
def _process(
    command: Sequence[str | Path], variables: dict[str, str], *, stderr: object
) -> Iterator[subprocess.Popen[str]]:
    """A process with an empty home and working folder."""
    with (
        empty_folders() as (home, folder),
        process_in(home, folder, command, variables, stderr) as process,
    ):
        yield process


@contextmanager
def empty_folders() -> Iterator[tuple[Path, Path]]:
    """Give a home and a working folder."""
    # Codex won't set up its helpers in a home under the system's temporary folder.
    with TemporaryDirectory(dir=VENV) as home, TemporaryDirectory() as folder:
        yield Path(home), Path(folder)


@contextmanager
def process_in(
    home: Path,
    folder: Path,
    command: Sequence[str | Path],
    variables: dict[str, str],
    stderr: object,
) -> Iterator[subprocess.Popen[str]]:
    """A process with almost no other variables. It ends with the block, children too."""
    inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") & os.environ.keys()}
    with subprocess.Popen(
        command,
        cwd=folder,
        env={**inherited, "HOME": str(home), "PYTHONPATH": str(ROOT), **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=stderr,
        encoding="utf-8",
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
