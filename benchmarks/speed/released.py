"""The last release of the gateway as a subject, so that a change's cost shows in the same run."""

import shutil
import subprocess

from benchmarks.speed import ROOT, BenchmarkError

COMMIT = "3c1993a"
# The most that a workload may cost, as a multiple of what it costs the last release.
MOST = 1.10
# It is imported from here, with the dependencies that the working tree has.
HOME = ROOT / ".venv-peers" / f"released-{COMMIT}"


def install() -> None:
    if (HOME / "installed").exists():
        return
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir(parents=True)
    try:
        archive = subprocess.check_output(["git", "archive", COMMIT, "deepseek_asgi"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=HOME, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        raise BenchmarkError(f"Can't take commit {COMMIT} out of git: {error}") from None
    (HOME / "installed").touch()
