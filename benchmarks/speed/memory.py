"""Resident memory: when idle, for an open stream, and for a client that has stopped reading."""

import asyncio

from benchmarks.speed.prompts import Order
from benchmarks.speed.rig import Server

OPEN_STREAMS = 200
STALLED_CLIENTS = 4
STALL_SECONDS = 4


async def measure(server: Server) -> dict[str, float]:
    """The server must be fresh, since memory that it had freed would hide growth."""
    with server.clients(1) as [client]:
        for _ in range(10):
            await client.call(Order("whole"))
            await client.call(Order("burst", events=5))
    idle = await _resident_kib(server)
    with server.clients(OPEN_STREAMS) as waiting, server.clients(STALLED_CLIENTS) as stalled:
        for client in waiting:
            await client.open_stream(Order("hold", events=2))
        busy = await _resident_kib(server)
        figures = {"idle": idle / 1024, "stream": (busy - idle) / OPEN_STREAMS}

        for client in stalled:
            await client.open_stream(Order("flood", events=100))
            client.stop_reading()
        await asyncio.sleep(0.5)
        # A server that is still relaying has not filled the sockets yet, so there is no figure.
        if await server.process.wait_for_rest(STALL_SECONDS):
            figures["stalled"] = (await _resident_kib(server) - busy) / STALLED_CLIENTS
        for client in waiting + stalled:
            client.check_open()
    return figures


async def _resident_kib(server: Server) -> int:
    await asyncio.sleep(0.3)
    return server.process.resident_kib()
