"""An earlier commit of the gateway as a subject, so that a change's cost shows in the same run."""

import shutil
import subprocess
from pathlib import Path

from benchmarks.speed import ROOT, BenchmarkError

LAST_RELEASE = "3c1993a"
# The most that a workload may cost, as a multiple of what it costs the earlier commit.
MOST = 1.10


def resolve(revision: str) -> str:
    """Return the short hash of the commit that a hash, a tag or a branch names."""
    command = ["git", "rev-parse", "--verify", "--short", "--end-of-options"]
    try:
        found = subprocess.check_output(
            [*command, f"{revision}^{{commit}}"], cwd=ROOT, text=True, stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.SubprocessError):
        raise BenchmarkError(f"git knows no commit {revision!r}.") from None
    return found.strip()


def home(commit: str) -> Path:
    """Where the commit is imported from, with the dependencies that the working tree has."""
    return ROOT / ".venv-peers" / f"released-{commit}"


def install(commit: str) -> None:
    folder = home(commit)
    if (folder / "installed").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        archive = subprocess.check_output(["git", "archive", commit, "deepseek_asgi"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        raise BenchmarkError(f"Can't take commit {commit} out of git: {error}") from None
    (folder / "installed").touch()
