"""Counts the Python calls of one small request, by part: `python -m benchmarks.calls`.

Unlike a time, a count is the same on any machine. The floor and the gateway are called directly,
with no server in front, and the speed benchmark's mock is their upstream.
"""

import asyncio
import logging
import os
import sys
from collections import Counter

import uvloop

from benchmarks.speed import KEY, floor, rig, sandbox
from benchmarks.speed.prompts import Delivery, Order, request_body
from deepseek_asgi import api_keys, create_app

PATH = "/v1/chat/completions"
WARM_UP, REQUESTS = 20, 100
ORDERS = {"Small request": Order("whole"), "Opening a stream": Order("burst", events=1)}
# A file belongs to the first part that names a piece of its path.
PARTS = {
    "Routing, keys and the connection": (
        "deepseek_asgi/asgi/",
        "deepseek_asgi/auth",
        "/middleware.py",
    ),
    "Log line, metrics and totals": ("/usage/", "/totals/", "prometheus", "/logging/"),
    "Storing the conversation": ("/state/", "/history/"),
    "Checking and repairing the answer": ("/repairs/answers/",),
    "Repairing the request": ("/repairs/",),
    "Decoding, limits and the reply's shape": ("/formats/",),
    "Run, attempts and transport": ("deepseek_asgi/",),
    "aiohttp": ("/aiohttp/", "/yarl/"),
    "sse-starlette, anyio and the standard library": ("",),
}


async def ask(app, order: Order) -> None:
    body = request_body(PATH, order, "0", Delivery(order.is_stream, is_background=False))
    headers = [(b"authorization", f"Bearer {KEY}".encode())]
    scope = {"type": "http", "method": "POST", "path": PATH, "headers": headers}
    received, sent = asyncio.Queue(), []
    received.put_nowait({"type": "http.request", "body": body})

    async def send(message) -> None:
        sent.append(message)

    await app(scope, received.get, send)
    if sent[0]["status"] != 200 or sent[-1].get("more_body"):
        sys.exit(f"The reply is wrong: {sent}")


async def count(app, order: Order) -> Counter:
    """Return the calls of one request. Resuming a coroutine counts as one."""
    by_file = Counter()

    def note(frame, event, argument) -> None:
        if event == "call":
            by_file[frame.f_code.co_filename] += 1

    for _ in range(WARM_UP):
        await ask(app, order)
    sys.setprofile(note)
    for _ in range(REQUESTS):
        await ask(app, order)
    sys.setprofile(None)
    by_part = Counter()
    for file, calls in by_file.items():
        part = next(name for name, pieces in PARTS.items() if any(each in file for each in pieces))
        by_part[part] += calls / REQUESTS
    return by_part


async def main() -> None:
    logging.basicConfig(filename=os.devnull, level=logging.INFO)
    async with rig.running_upstream(sandbox.take_cores()) as url:
        relay = floor.Relay(url + "/chat/completions")
        gateway = create_app(
            auth=api_keys({"bench": KEY}),
            api_key=KEY,
            base_url=url,
            metrics=True,
            usage_totals=True,
        )
        async with relay.lifespan(None):
            bare = floor.FloorMiddleware(None, relay)
            floors = [await count(bare, order) for order in ORDERS.values()]
        ours = [await count(gateway, order) for order in ORDERS.values()]
        await gateway.aclose()
    rows = {part: [calls[part] for calls in ours] for part in PARTS}
    rows["**All**"] = [calls.total() for calls in ours]
    rows["The floor"] = [calls.total() for calls in floors]
    print("| Python calls |", " | ".join(ORDERS), "|\n|---|--:|--:|")
    for name, figures in rows.items():
        print(f"| {name} |", " | ".join(f"{each:.0f}" for each in figures), "|")


if __name__ == "__main__":
    uvloop.run(main())
