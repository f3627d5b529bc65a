"""A gateway in a process of its own, with its upstream and a client."""

import io
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from benchmarks.soak.processes import Server, reserve_port
from benchmarks.stalls.upstream import Upstream
from deepseek_asgi.formats.codec import encode

Shape = Callable[[], tuple[str, object, str]]


def build(shape: Shape) -> tuple[str, bytes, str]:
    """Return a shape's path, its body encoded, and the answer for it."""
    path, body, answer = shape()
    return path, body if isinstance(body, bytes) else encode(body), answer


class Rig:
    """A gateway that has just been started, its upstream, and a client."""

    def __init__(self, session: aiohttp.ClientSession, upstream: Upstream) -> None:
        self.session = session
        self.upstream = upstream

    async def post(self, path: str, body: bytes, caller: str = "one") -> tuple[int, bytes]:
        headers = {"x-caller": caller}
        async with self.session.post(f"/v1{path}", data=io.BytesIO(body), headers=headers) as reply:
            return reply.status, await reply.read()

    async def gauge(self) -> dict[str, float]:
        async with self.session.get("/gauge") as reply:
            return await reply.json()


@asynccontextmanager
async def started(variables: dict[str, str]) -> AsyncIterator[Rig]:
    with tempfile.TemporaryDirectory() as folder, reserve_port() as holder:
        port = holder.getsockname()[1]
        async with Upstream() as upstream:
            own = {"DEEPSEEK_API_KEY": "unused", "DEEPSEEK_BASE_URL": upstream.url, **variables}
            command = [sys.executable, "-m", "benchmarks.stalls.gateway", port]
            server = Server(Path(folder, "gateway"), port, command, own)
            await server.start()
            connector = aiohttp.TCPConnector(limit=0)
            try:
                async with aiohttp.ClientSession(server.url, connector=connector) as session:
                    yield Rig(session, upstream)
            finally:
                await server.stop()
            if server.crashes():
                raise RuntimeError(server.log())
