"""`python -m benchmarks.stalls [WORD ...]`. The exit status is 1 if a target is missed."""

import argparse
import asyncio
import sys
from collections import Counter

from benchmarks.soak.processes import until
from benchmarks.stalls import bodies, schemas
from benchmarks.stalls.rig import Rig, Shape, build, started
from deepseek_asgi.formats.codec import decode, encode
from deepseek_asgi.settings import Settings

MAX_STALL_SECONDS = 0.5
MAX_ORDINARY_STALL_SECONDS = 0.1
# The memory that requests in flight may take, over `max_buffered_bytes`.
MAX_MEMORY_FACTOR = 4
BUFFERED_MIB = Settings().max_buffered_bytes >> 20
CROWD_CALLERS = 4
# More than any one request takes.
WARM_BYTES = 1 << 30
# One caller sends this many of each of these at once. All are small, so none is paced for its size.
BURST_LENGTH = 40
BURSTS = {
    "tool-patterns": schemas.SHAPES["tool-patterns"],
    "output-pattern-heavy": schemas.SHAPES["output-pattern-heavy"],
    "1 MB of {}": bodies.SERVED["1 MB of {}"],
    "1 MB of large floats": bodies.REFUSED["1 MB of large floats"],
}

# Each shape goes through each of these gateways.
SETUPS = {
    "native": {},
    "via chat": {"DEEPSEEK_ASGI_RESPONSES_VIA_CHAT": "true"},
    "prompt": {"DEEPSEEK_ASGI_BACKEND": "prompt"},
}


def warm_memory() -> None:
    """Touch memory and free it, so that a virtual machine's host has backed it.

    A host may take back a guest's free pages, and the guest counts its wait for them as CPU time.
    """
    _ = b"x" * WARM_BYTES


async def use(rig: Rig, path: str, body: bytes) -> int:
    """Send a request, and then resume and read whatever it stored. Return its status."""
    status, text = await rig.post(path, body)
    reply = decode(text) if text.startswith(b"{") else {}
    if reply.get("conversation_id"):
        _, again, _ = bodies.chat(conversation_id=reply["conversation_id"])
        await rig.post(path, encode(again))
    elif reply.get("store"):
        _, again, _ = bodies.responses(previous_response_id=reply["id"])
        await rig.post(path, encode(again))
        for route in ("", "/input_items"):
            async with rig.session.get(f"/v1/responses/{reply['id']}{route}") as stored:
                await stored.read()
    return status


async def measure_one(name: str, shape: Shape, limit: float) -> bool:
    path, encoded, answer = build(shape)
    statuses, stalls, peaks = [], [], []
    for setup in ("native", "via chat" if path == "/responses" else "prompt"):
        async with started(SETUPS[setup]) as rig:
            rig.upstream.answer = answer
            warm_memory()
            idle = await rig.gauge()
            statuses.append(await use(rig, path, encoded))
            figures = await rig.gauge()
        stalls.append(figures["stall"])
        peaks.append(figures["peak_mib"] - idle["peak_mib"])
    holds = max(stalls) <= limit and 500 not in statuses
    row = [name, f"{len(encoded) / bodies.MIB:.2f}", statuses[0], f"{max(stalls):.2f}"]
    print_row(*row, f"{max(peaks):.0f}", "holds" if holds else "**missed**")
    return holds


async def measure_burst(name: str, shape: Shape) -> bool:
    path, encoded, answer = build(shape)
    async with started({}) as rig:
        rig.upstream.answer = answer
        await rig.gauge()
        replies = await asyncio.gather(*(rig.post(path, encoded) for _ in range(BURST_LENGTH)))
        stall = (await rig.gauge())["stall"]
    holds = stall <= MAX_STALL_SECONDS and all(status != 500 for status, _ in replies)
    print_row(name, f"{stall:.2f}", "holds" if holds else "**missed**")
    return holds


async def measure_crowd(name: str, shape: Shape) -> bool:
    """Fill the gateway with requests that the upstream holds, until each caller is refused."""
    path, encoded, _ = build(shape)
    # What a store keeps has a bound of its own.
    async with started({"DEEPSEEK_ASGI_CONVERSATIONS": "false"}) as rig:
        idle = await rig.gauge()
        rig.upstream.is_open.clear()
        posts: list[asyncio.Task[tuple[int, bytes]]] = []

        def refused() -> int:
            return sum(post.done() for post in posts)

        def is_settled() -> bool:
            return rig.upstream.waiting + refused() == len(posts)

        while refused() < CROWD_CALLERS:
            callers = map(str, range(CROWD_CALLERS))
            posts += [asyncio.create_task(rig.post(path, encoded, each)) for each in callers]
            await until(is_settled, "each request is held or refused")
        rig.upstream.is_open.set()
        statuses = Counter(status for status, _ in await asyncio.gather(*posts))
        peak = (await rig.gauge())["peak_mib"] - idle["peak_mib"]
    holds = peak <= MAX_MEMORY_FACTOR * BUFFERED_MIB and statuses.keys() == {200, 503}
    factor = f"{peak / BUFFERED_MIB:.1f}"
    print_row(name, statuses[200], f"{peak:.0f}", factor, "holds" if holds else "**missed**")
    return holds


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


async def measure_all(words: list[str]) -> bool:
    def chosen(shapes: dict[str, Shape], kind: str) -> dict[str, Shape]:
        return {
            name: shape
            for name, shape in shapes.items()
            if not words or any(word in f"{kind} {name}" for word in words)
        }

    verdicts = []
    print_row("Request", "MiB", "Status", "Longest stall, s", "Peak over idle, MiB", "Verdict")
    for name, shape in chosen(bodies.ORDINARY, "ordinary").items():
        verdicts.append(await measure_one(name, shape, MAX_ORDINARY_STALL_SECONDS))
    shapes = chosen(bodies.REFUSED | bodies.SERVED, "bodies") | chosen(schemas.SHAPES, "schemas")
    for name, shape in shapes.items():
        verdicts.append(await measure_one(name, shape, MAX_STALL_SECONDS))
    print()
    print_row(f"{BURST_LENGTH} at once of", "Longest stall, s", "Verdict")
    for name, shape in chosen(BURSTS, "bursts").items():
        verdicts.append(await measure_burst(name, shape))
    print()
    print_row("A crowd of", "Held", "Peak over idle, MiB", "Over max_buffered_bytes", "Verdict")
    for name, shape in chosen(bodies.CROWDS, "crowds").items():
        verdicts.append(await measure_crowd(name, shape))
    return all(verdicts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stalls", description=__doc__)
    parser.add_argument(
        "words", nargs="*", help="ordinary, bodies, schemas, bursts, crowds, or of a name"
    )
    sys.exit(not asyncio.run(measure_all(parser.parse_args().words)))
