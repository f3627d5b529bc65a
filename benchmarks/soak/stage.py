"""What every proof is set on: a folder, servers that end with it, and a simulated upstream."""

import random
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp

from benchmarks.soak.processes import Server, reserve_port, until
from benchmarks.soak.questions import UPSTREAM_KEY, key_of
from benchmarks.soak.valve import Valve


class Stage:
    def __init__(self, folder: Path, stack: AsyncExitStack, seed: int, is_short: bool) -> None:
        folder.mkdir()
        self.folder = folder
        self.random = random.Random(seed)
        self.is_short = is_short
        self.stack = stack

    def port(self) -> int:
        return self.stack.enter_context(reserve_port()).getsockname()[1]

    async def server(
        self, name: str, port: int, command: Sequence[object], variables: Mapping[str, str] = {}
    ) -> Server:
        server = Server(self.folder / name, port, command, variables)
        self.stack.push_async_callback(server.stop)
        await server.start()
        return server

    async def upstream(self) -> Valve:
        """The simulator in a process of its own, and the valve through which it is reached."""
        address = self.folder / "upstream.port"
        command = [sys.executable, "-m", "benchmarks.soak.upstream", address]
        simulator = Server(self.folder / "upstream", 0, command, {})
        self.stack.push_async_callback(simulator.stop)
        await simulator.start(is_ready=lambda: address.exists() and address.read_text())
        return await self.stack.enter_async_context(Valve(int(address.read_text())))

    async def redis(self) -> Server:
        port = self.port()
        command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--appendonly", "yes"]
        redis = await self.server("redis", port, command)
        await loaded(redis)
        return redis

    async def gateway(
        self,
        name: str,
        valve: Valve,
        callers: Iterable[str],
        *flags: object,
        **variables: str,
    ) -> Server:
        """`deepseek-asgi serve`. Flags and variables outrank whatever a `--config` file says."""
        port = self.port()
        command = [sys.executable, "-m", "deepseek_asgi", "serve", "--host", "127.0.0.1"]
        variables |= {
            "DEEPSEEK_API_KEY": UPSTREAM_KEY,
            "DEEPSEEK_BASE_URL": valve.url,
            "DEEPSEEK_ASGI_UPSTREAMS": "[]",
            "DEEPSEEK_ASGI_KEYS": ",".join(f"{caller}:{key_of(caller)}" for caller in callers),
        }
        return await self.server(name, port, [*command, "--port", port, *flags], variables)

    def client(self, server: Server) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            server.url, connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
        )


async def loaded(redis: Server) -> None:
    # Redis listens before it has read its file.
    await until(lambda: "Ready to accept connections" in redis.log(), "Redis has loaded")
