"""What a request costs this gateway, beside a featureless floor and two peers. Linux only.

A mock upstream (`upstream`) and a verifying driver (`client`, `workloads`, `memory`, `delay`)
share one core. The servers under test (`subjects`) share the other, and take turns under load.
The figure is the server's own CPU time, which suffers less from a busy machine than latency does.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KEY = "sk-bench"
MODEL = "deepseek-chat"
# As in the command. Connections must last from one turn to the next: one that a server closes as
# its turn begins would count as a failure.
KEEP_ALIVE_SECONDS = 75


class BenchmarkError(Exception):
    """A server did not start, or a reply was wrong."""
