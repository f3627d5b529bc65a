"""The pinned clients, installed apart from the package's own dependencies."""

import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
VENV = ROOT / ".venv-clients"
PYTHON = VENV / "bin" / "python"
NODE_MODULES = HERE / "node_modules"


def install() -> None:
    if not (shutil.which("node") and shutil.which("npm")):
        sys.exit("Four of the clients need Node.js: put node and npm on the PATH.")
    requirements = HERE / "requirements.txt"
    _install(
        requirements,
        VENV,
        [sys.executable, "-m", "venv", "--clear", VENV],
        [PYTHON, "-m", "pip", "install", "--no-deps", "-r", requirements],
    )
    _install(HERE / "package-lock.json", NODE_MODULES, ["npm", "ci"])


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
