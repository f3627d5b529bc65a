"""Background responses on two replicas: streams are cut, runs cancelled, and servers killed."""

from benchmarks.soak.background import cancels, cuts, kill, outages
from benchmarks.soak.background.cluster import Cluster
from benchmarks.soak.databases import Database
from benchmarks.soak.report import Report
from benchmarks.soak.stage import Stage


async def prove(kind: type[Database], stage: Stage, report: Report) -> None:
    cluster = await Cluster.start(stage, await kind.create(stage))
    # The kill is last, since it leaves one replica.
    for part in (cuts, cancels, outages, kill):
        await part.prove(stage, cluster, report)
    crashes = (line for replica in cluster.replicas for line in replica.server.crashes())
    report.forbid("the replicas log no crash", crashes)
