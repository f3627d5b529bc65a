"""The pinned clients, installed apart from the package's own dependencies."""

import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
VENV = ROOT / ".venv-clients"
PYTHON = VENV / "bin" / "python"
AIDER_VENV = ROOT / ".venv-aider"
NODE_MODULES = HERE / "node_modules"


def install(with_aider: bool) -> None:
    if not (shutil.which("node") and shutil.which("npm")):
        sys.exit("Five of the clients need Node.js: put node and npm on the PATH.")
    _install_venv(HERE / "requirements.txt", VENV)
    if with_aider:
        # It imports few of its many modules, so compiling them all would be a waste of time.
        _install_venv(HERE / "aider.txt", AIDER_VENV, "--no-compile")
    _install(HERE / "package-lock.json", NODE_MODULES, ["npm", "ci"])


def _install_venv(lock: Path, venv: Path, *options: str) -> None:
    _install(
        lock,
        venv,
        [sys.executable, "-m", "venv", "--clear", venv],
        [venv / "bin" / "python", "-m", "pip", "install", "--no-deps", *options, "-r", lock],
    )


def _install(lock: Path, target: Path, *commands: list[str | Path]) -> None:
    """Run the commands, unless `target` was made from this very lock file."""
    stamp = target / ".installed"
    if stamp.exists() and stamp.read_bytes() == lock.read_bytes():
        return
    print(f"Installing {lock.relative_to(ROOT)}", flush=True)
    for command in commands:
        done = subprocess.run(command, cwd=HERE, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{done.stdout}{done.stderr}Couldn't install {lock.name}.")
    shutil.copyfile(lock, stamp)
