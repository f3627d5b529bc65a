"""One replica gets SIGKILL, while both have runs and readers."""

import asyncio
import time
from contextlib import suppress

import aiohttp

from benchmarks.soak.background.cluster import Cluster, held_script
from benchmarks.soak.background.follower import Cut, Follower, all_faults, until_text
from benchmarks.soak.report import Report
from benchmarks.soak.stage import Stage

# As documented. It is not imported, so that a change of the gateway's shows here.
LEASE_SECONDS = 10
# A write that was on its way at the kill renews the lease a little after it.
LAST_WRITE_SECONDS = 0.5
# For the survivor to end all of the lost runs' logs, and tell their readers.
NOTICE_SECONDS = 2
POLL_SECONDS = 0.25


async def prove(stage: Stage, cluster: Cluster, report: Report) -> None:
    total = 32 if stage.is_short else 200
    killed, survivor = cluster.replicas
    followers = cluster.followers([held_script(stage.random) for _ in range(total)])
    lost = [each for each in followers if each.home is killed.session]
    spared = [each for each in followers if each.home is survivor.session]
    # A lost run must be found by a poll alone, and by a reader alone.
    polled, streamed = lost[::2], lost[1::2]
    sessions = [killed.session, survivor.session]

    def read(followers: list[Follower]) -> asyncio.Future[list[float]]:
        return asyncio.gather(
            *(_read(each, stage.random.choice(sessions), survivor.session) for each in followers)
        )

    with cluster.valve.closed():
        await asyncio.gather(*(each.start(Cut(events=1)) for each in followers))
        reading_lost, reading_spared = read(streamed), read(spared)
        await until_text(streamed + spared)
        killed.server.process.kill()
        killed_at = time.monotonic()
        polls = await asyncio.gather(*(_poll(each, killed_at) for each in polled))
        await asyncio.wait([reading_lost], timeout=NOTICE_SECONDS)
    last_ending = max(await reading_lost) - killed_at
    await reading_spared
    await asyncio.gather(*(each.resume(each.away) for each in polled))

    last_running = max(seconds for seconds, _ in polls)
    report.check(
        f"a killed replica's runs read as failed once their {LEASE_SECONDS} s are over",
        last_running <= LEASE_SECONDS + LAST_WRITE_SECONDS
        and all(status == "failed" for _, status in polls),
        f"last seen running {last_running:.1f} s after the kill",
    )
    report.check(
        "their readers are told by then",
        last_ending <= LEASE_SECONDS + NOTICE_SECONDS,
        f"the last after {last_ending:.1f} s",
    )
    report.forbid(
        f"all {len(lost)} end in response_lost",
        (each for each in lost if (each.status, each.error_code) != ("failed", "response_lost")),
    )
    report.forbid("their events are right, and GET agrees", await all_faults(lost))
    report.forbid(
        "none is sent to the upstream again",
        (each for each in lost if cluster.valve.calls[each.script.ticket] > 1),
    )
    report.forbid(
        f"the other replica's {len(spared)} runs complete, with the right events",
        [each for each in spared if await each.faults(each.home) or each.status != "completed"],
    )
    await cluster.check_books(spared, report)


async def _read(
    follower: Follower, first: aiohttp.ClientSession, survivor: aiohttp.ClientSession
) -> float:
    """Read to the end, on the survivor if the connection breaks. Return when that was."""
    with suppress(aiohttp.ClientError):
        await follower.resume(first)
    if first is not survivor:
        await follower.resume(survivor)
    return time.monotonic()


async def _poll(follower: Follower, killed_at: float) -> tuple[float, str | None]:
    """Return when the last GET was sent that found the run going, and the status after it."""
    last_running = 0.0
    while True:
        seconds = time.monotonic() - killed_at
        status = (await follower.retrieve(follower.away)).get("status")
        if status not in ("queued", "in_progress") or last_running > 2 * LEASE_SECONDS:
            return last_running, status
        last_running = seconds
        await asyncio.sleep(POLL_SECONDS)
